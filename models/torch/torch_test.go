package torch

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/marsflow/marsflow/internal/safetensors"
	"github.com/marsflow/marsflow/internal/store"
	"github.com/marsflow/marsflow/models"
	"github.com/marsflow/marsflow/models/engine"
	"github.com/marsflow/marsflow/models/engine/enginetest"
)

var (
	python  = flag.String("python", "", "a Python with torch and transformers; without one, the tests that need ranks are skipped")
	tiny    = flag.String("models", "../testdata", "the folder of the tiny models")
	devices = flag.String("devices", "cpu:0", "the device of the tests that have one rank")
)

// xla is the reference, and knows the models' files.
var xla *models.Engine

func TestMain(m *testing.M) {
	flag.Parse()
	xla = models.NewEngine(models.Options{Models: 8, Devices: *devices})
	if *python != "" {
		os.Setenv(PythonVariable, *python)
	}
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// cpus lists so many ranks' devices.
func cpus(ranks int) string {
	var names []string
	for rank := range ranks {
		names = append(names, fmt.Sprint("cpu:", rank))
	}
	return strings.Join(names, ",")
}

// newTrainer returns a trainer whose ranks are not started.
func newTrainer(t *testing.T, options engine.DistributedOptions) *Trainer {
	t.Helper()
	if *python == "" {
		t.Skip("needs -python: run make test-torch")
	}
	options.Bases, options.Folder, options.Progress = xla, t.TempDir(), t.Output()
	trainer := must(New(t.Context(), options)).(*Trainer)
	t.Cleanup(func() {
		trainer.Close()
		if logs := must(filepath.Glob(filepath.Join(options.Folder, "logs", "*"))); t.Failed() && len(logs) > 0 {
			t.Logf("the last log: %.6000s", must(os.ReadFile(logs[len(logs)-1])))
		}
	})
	return trainer
}

func tinyModel(name string) string { return must(filepath.Abs(filepath.Join(*tiny, name))) }

// saved is an agent after some steps, as the store would hold it.
type saved struct {
	engine.Weights
	state              string
	weights, optimizer []byte
	report             engine.Report
}

func untrained(model string, rank int) saved {
	return saved{Weights: engine.Weights{Model: model, Agent: "policy", Rank: rank, Alpha: float64(2 * rank)}}
}

func openerOf(data []byte) opener {
	if data == nil {
		return nil
	}
	return func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
}

var states atomic.Int64

// tryStep fills in where an update starts from and where its files go.
func tryStep(ctx context.Context, trainer engine.Trainer, from saved, update engine.Update) (saved, error) {
	var weights, optimizer bytes.Buffer
	update.From, update.Optimizer, update.Seed = from.Weights, openerOf(from.optimizer), 7
	update.State, update.Next = from.state, fmt.Sprint("state ", states.Add(1))
	update.SaveWeights = func(write func(io.Writer) error) error { return write(&weights) }
	update.SaveOptimizer = func(write func(io.Writer) error) error { return write(&optimizer) }
	report, err := trainer.Train(ctx, update)
	next := saved{from.Weights, update.Next, weights.Bytes(), optimizer.Bytes(), report}
	next.Checksum, next.Open = store.Checksum(next.weights), openerOf(next.weights)
	return next, err
}

func takeStep(t *testing.T, trainer engine.Trainer, from saved, update engine.Update) saved {
	t.Helper()
	next, err := tryStep(t.Context(), trainer, from, update)
	if err != nil {
		t.Fatal(err)
	}
	return next
}

var plainLoss = engine.Loss{OldPolicy: "current", Ratio: "token", Normalize: "token", ClipLow: 0.2, ClipHigh: 0.28}

// madeUpUpdate has samples of many lengths, with untrained stretches, that need several packs.
func madeUpUpdate(seed int) engine.Update {
	random := rand.New(rand.NewPCG(uint64(seed), 1))
	tokens := func(count int) (ids []int32) {
		for range count {
			ids = append(ids, random.Int32N(250))
		}
		return ids
	}
	update := engine.Update{Loss: plainLoss, LearningRate: 3e-3, Minibatches: 1, MicroBatchTokens: 64}
	for g, part := range []string{"", "", "system1"} {
		group := engine.Group{Prompt: tokens(1 + 6*g), Temperature: []float64{1, 0.7, 1.3}[g], Part: part}
		for _, length := range []int{1, 9, 21} {
			sample := engine.Sample{Tokens: tokens(length), Reward: 1, Advantage: random.NormFloat64(), Weight: 0.5 + random.Float64()}
			for i := range length {
				sample.Mask, sample.Logprobs = append(sample.Mask, i%7 != 3), append(sample.Logprobs, float32(-6+random.NormFloat64()/2))
			}
			sample.OnPolicy = sample.Mask
			group.Samples = append(group.Samples, sample)
		}
		update.Groups = append(update.Groups, group)
	}
	return update
}

// valuesOf returns a file's tensors.
func valuesOf(file io.Reader) map[string][]float32 {
	reader, values := must(safetensors.NewReader(file)), map[string][]float32{}
	for _, name := range reader.Names() {
		values[name] = must(reader.Read(name, reader.Shape(name), nil))
	}
	return values
}

// masters returns a version's trained values, in float32.
func (s saved) masters() map[string][]float32 {
	if s.weights == nil {
		var file bytes.Buffer
		if s.Rank > 0 {
			must(0, xla.WriteNewAdapter(context.Background(), s.Weights, 7, &file))
			return valuesOf(&file)
		}
		return valuesOf(must(safetensors.ConcatFiles(must(xla.Base(context.Background(), s.Model)).Files)))
	}
	values, state := valuesOf(bytes.NewReader(s.weights)), valuesOf(bytes.NewReader(s.optimizer))
	for name := range values {
		if master := state[name+".master"]; master != nil {
			values[name] = master
		}
	}
	return values
}

// updateError is the distance between two versions, over the distance that the second has moved from a start.
func updateError(got, want, start saved) float64 {
	off, _ := updateErrors(got, want, start)
	return off
}

// updateErrors also gives that figure without the one weight that is farthest off.
func updateErrors(got, want, start saved) (all, butForOne float64) {
	gotten, begun := got.masters(), start.masters()
	var off, worst, moved float64
	for name, values := range want.masters() {
		for i, value := range values {
			square := math.Pow(float64(gotten[name][i]-value), 2)
			off, worst = off+square, max(worst, square)
			moved += math.Pow(float64(begun[name][i]-value), 2)
		}
	}
	return math.Sqrt(off / moved), math.Sqrt((off - worst) / moved)
}

func headerOf(file []byte) []safetensors.Tensor {
	return must(safetensors.ReadHeader(bytes.NewReader(file)))
}

func TestPassesTheEngineSuite(t *testing.T) {
	trainer := newTrainer(t, engine.DistributedOptions{Devices: cpus(2)})
	pair := enginetest.Pair{Sampler: xla, Trainer: trainer, Model: enginetest.Model(t)}
	pair.Run(t)
	t.Run("Truncation", func(t *testing.T) { pair.RunTruncation(t, 4) })
	t.Run("Optimizer", func(t *testing.T) { pair.RunOptimizer(t, 0) })
}

func TestOptionsThatCannotWorkAreRefused(t *testing.T) {
	for message, options := range map[string]engine.DistributedOptions{
		"must be below --nodes":                 {Nodes: 2, NodeRank: 2},
		"does not divide the trainer's 6 ranks": {Devices: cpus(3), Nodes: 2, SequenceSplit: 4},
		"--trainer-timeout must be at least":    {Timeout: 30},
		"is not a device":                       {Devices: "gpu"},
		"needs --rendezvous HOST:PORT":          {Nodes: 2, Rendezvous: "first"},
		"set " + PythonVariable:                 {},
	} {
		t.Setenv(PythonVariable, filepath.Join(t.TempDir(), "python"))
		trainer, err := New(t.Context(), options)
		if err == nil {
			err = trainer.Start(t.Context())
		}
		if !engine.IsPermanent(err) || !strings.Contains(err.Error(), message) {
			t.Errorf("%+v gave %v, and not %q", options, err, message)
		}
	}
}
