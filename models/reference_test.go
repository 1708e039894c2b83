package models

import (
	"bytes"
	"context"
	"encoding/json"
	"hash/crc32"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/store"
	"github.com/marsflow/marsflow/models/internal/trainer"
	"github.com/marsflow/marsflow/models/internal/transformer"
)

// One engine serves every test, so that each shape is compiled once.
var engine = NewEngine(Options{Models: 8})

// reference is what testdata/reference.py wrote for a model.
type reference struct {
	Model        string
	Rank, Stride int
	Alpha        float64
	Texts        []struct {
		Text string
		IDs  []int32
	}
	Messages []rl.Message
	Chat     string
	Groups   []rl.Group
	Logprobs [][][]float32
	Cases    []struct {
		Name     string
		Options  rl.Loss
		Loss     float64
		Gradient []float32
	}
	TRL struct {
		Loss     float64
		Gradient []float32
	}
	LearningRate float64
	Moved        []float32

	weights rl.Weights
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func loadReference(t *testing.T, name string) *reference {
	t.Helper()
	r := &reference{}
	if err := json.Unmarshal(must(os.ReadFile("testdata/"+name+".json")), r); err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(r.Model, "@") {
		r.Model = must(filepath.Abs("testdata/" + r.Model))
	} else if testing.Short() {
		t.Skip("needs a download from huggingface.co")
	}
	adapter := r.adapter()
	var file bytes.Buffer
	if err := adapter.Values.Write(&file, adapter.Shapes); err != nil {
		t.Fatal(err)
	}
	r.weights = r.weightsIn(file.Bytes())
	return r
}

func forEachModel(t *testing.T, test func(t *testing.T, r *reference)) {
	for _, name := range []string{"llama", "llama3", "qwen2", "qwen3", "smollm2"} {
		t.Run(name, func(t *testing.T) { test(t, loadReference(t, name)) })
	}
}

func (r *reference) description() *description {
	return must(engine.describe(context.Background(), r.Model))
}

// adapter repeats adapter_values of reference.py.
func (r *reference) adapter() *transformer.Adapter {
	adapter := r.description().config.NewAdapter(r.Rank, r.Alpha)
	adapter.Initialize(0)
	for name, values := range adapter.Values {
		offset := crc32.ChecksumIEEE([]byte(name))
		for i := range values {
			x := uint32(i+1)*2654435761 + offset
			x = (x ^ x>>15) * 2246822519
			values[i] = float32((float64(x)/(1<<32) - 0.5) * 0.1)
		}
	}
	return adapter
}

func opener(file []byte) func() (io.ReadCloser, error) {
	return func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(file)), nil }
}

func (r *reference) weightsIn(file []byte) rl.Weights {
	return rl.Weights{Model: r.Model, Rank: r.Rank, Alpha: r.Alpha, Checksum: store.Checksum(file), Open: opener(file)}
}

func (r *reference) trainer(t *testing.T) *trainer.Trainer {
	t.Helper()
	base, current, release, err := engine.version(t.Context(), r.weights)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(release)
	return &trainer.Trainer{Base: base, Current: current, Adapter: r.adapter()}
}

// gradient returns the loss and every Stride-th value of its gradient.
func (r *reference) gradient(t *testing.T, loss rl.Loss, groups []rl.Group, budget int) (float64, []float32) {
	t.Helper()
	values, sums, err := r.trainer(t).Gradient(t.Context(), rl.Update{Loss: loss, MicroBatchTokens: budget}, groups, false)
	if err != nil {
		t.Fatal(err)
	}
	return sums.Loss, r.thinned(values)
}

func (r *reference) thinned(values transformer.Values) (some []float32) {
	var all []float32
	for _, name := range slices.Sorted(maps.Keys(values)) {
		all = append(all, values[name]...)
	}
	for i := 0; i < len(all); i += r.Stride {
		some = append(some, all[i])
	}
	return some
}

// relativeError is |got − want| / |want|. It is infinite where the two cannot be compared.
func relativeError(got, want []float32) float64 {
	if len(got) != len(want) {
		return math.Inf(1)
	}
	var difference, size float64
	for i := range want {
		difference += math.Pow(float64(got[i]-want[i]), 2)
		size += math.Pow(float64(want[i]), 2)
	}
	if ratio := math.Sqrt(difference / size); !math.IsNaN(ratio) {
		return ratio
	}
	return math.Inf(1)
}

// largestGap compares the trained tokens of a sample. A NaN counts as infinite.
func largestGap(got, want []float32, mask []bool) (gap float64) {
	for i, trained := range mask {
		if trained {
			gap = max(gap, math.Abs(float64(got[i]-want[i])))
		}
	}
	if math.IsNaN(gap) {
		return math.Inf(1)
	}
	return gap
}
