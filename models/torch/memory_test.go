package torch

import (
	"encoding/json"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/marsflow/marsflow/internal/safetensors"
	"github.com/marsflow/marsflow/models/engine"
	"github.com/marsflow/marsflow/models/internal/transformer"
)

// resized writes the tiny Qwen3 with other sizes and random weights.
func resized(t *testing.T, sizes map[string]any) string {
	folder := t.TempDir()
	must(0, os.CopyFS(folder, os.DirFS(tinyModel("qwen3"))))
	config := map[string]any{}
	must(0, json.Unmarshal(must(os.ReadFile(filepath.Join(folder, "config.json"))), &config))
	delete(config, "layer_types")
	config["max_position_embeddings"] = 1 << 16
	for key, size := range sizes {
		config[key] = size
	}
	data := must(json.Marshal(config))
	must(0, os.WriteFile(filepath.Join(folder, "config.json"), data, 0o666))
	_ = os.Remove(filepath.Join(folder, "model.safetensors.index.json"))
	file, shapes := must(os.Create(filepath.Join(folder, "model.safetensors"))), must(transformer.ParseConfig(data)).Shapes()
	defer file.Close()
	must(0, safetensors.Layout{Shapes: shapes, Half: true}.Write(file, func(name string) ([]float32, error) {
		values := make([]float32, safetensors.Size(shapes[name]))
		for i := range values {
			values[i] = (rand.Float32() - 0.5) / 10
		}
		return values, nil
	}))
	return folder
}

// longUpdate has so many samples of one length, and drops its files.
func longUpdate(model string, samples, length, microBatchTokens int) engine.Update {
	sample := engine.Sample{
		Tokens: slices.Repeat([]int32{5}, length), Logprobs: make([]float32, length), Mask: slices.Repeat([]bool{true}, length), Advantage: 1, Weight: 1,
	}
	discard := func(write func(io.Writer) error) error { return write(io.Discard) }
	return engine.Update{
		From: untrained(model, 0).Weights, Loss: plainLoss, LearningRate: 1e-3, MicroBatchTokens: microBatchTokens, SaveWeights: discard, SaveOptimizer: discard,
		Groups: []engine.Group{{Prompt: []int32{1}, Temperature: 1, Samples: slices.Repeat([]engine.Sample{sample}, samples)}},
	}
}

// peakOf returns the megabytes of the largest rank, in a step that follows a tiny one, beyond what that took.
func peakOf(t *testing.T, options engine.DistributedOptions, update engine.Update) float64 {
	// With these a rank's size is that of its tensors.
	t.Setenv("MALLOC_MMAP_THRESHOLD_", "65536")
	t.Setenv("MALLOC_MMAP_MAX_", "65536")
	t.Setenv("MALLOC_TRIM_THRESHOLD_", "65536")
	trainer := newTrainer(t, options)
	defer trainer.Close()
	trainer.historyOf(update).recompute = true
	idle := must(trainer.Train(t.Context(), longUpdate(tinyModel("qwen3"), 1, 4, update.MicroBatchTokens))).PeakBytes
	return float64(must(trainer.Train(t.Context(), update)).PeakBytes-idle) / 1e6
}

func TestMemoryForEachRankFallsAsRanksAreAdded(t *testing.T) {
	newTrainer(t, engine.DistributedOptions{})
	model := resized(t, map[string]any{"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 16})
	var peaks []float64
	for ranks := 1; ranks <= 3; ranks++ {
		peaks = append(peaks, peakOf(t, engine.DistributedOptions{Devices: cpus(ranks)}, longUpdate(model, 3, 16, 16)))
	}
	if t.Logf("1, 2 and 3 ranks take %.0f MB each", peaks); peaks[1] > 0.65*peaks[0] || peaks[2] > 0.5*peaks[0] {
		t.Error("that is not in proportion")
	}
}

func TestMemoryDoesNotGrowWithVocabularyTimesLength(t *testing.T) {
	const vocabulary, short, long = 150_000, 256, 2048
	newTrainer(t, engine.DistributedOptions{})
	model := resized(t, map[string]any{"vocab_size": vocabulary})
	one := engine.DistributedOptions{Devices: cpus(1)}
	before, after := peakOf(t, one, longUpdate(model, 1, short, 64)), peakOf(t, one, longUpdate(model, 1, long, 64))
	logits := 4.0 * vocabulary * (long - short) / 1e6
	if t.Logf("%d tokens take %.0f MB and %d take %.0f MB; one copy of the further logits is %.0f MB", short, before, long, after, logits); after-before > logits/10 {
		t.Error("the logits are kept")
	}
}

func TestASplitSequenceTakesLessOfEachRank(t *testing.T) {
	newTrainer(t, engine.DistributedOptions{})
	update := longUpdate(resized(t, map[string]any{"intermediate_size": 4096}), 1, 4096, 64)
	whole, split := peakOf(t, engine.DistributedOptions{Devices: cpus(2)}, update), peakOf(t, engine.DistributedOptions{Devices: cpus(2), SequenceSplit: 2}, update)
	if t.Logf("whole, it takes %.0f MB of a rank, and split over two %.0f MB", whole, split); split > 0.65*whole {
		t.Error("that is not in proportion")
	}
}

func TestOutOfMemoryGetsSmallerMicroBatchesAndThenAMessage(t *testing.T) {
	trainer := newTrainer(t, engine.DistributedOptions{Devices: cpus(2), DeviceMemory: 2e9})
	model := resized(t, map[string]any{"intermediate_size": 16384, "num_hidden_layers": 1}) // a token's activations take about 400 kB
	update := longUpdate(model, 8, 1500, 6000)
	_, err := trainer.Train(t.Context(), update)
	if err == nil || engine.IsPermanent(err) || !strings.Contains(err.Error(), "the next try has micro-batches of 3000 tokens") {
		t.Fatalf("the first try gave %v", err)
	}
	for try := 2; err != nil; try++ {
		if _, err = trainer.Train(t.Context(), update); engine.IsPermanent(err) || err != nil && try == 3 {
			t.Fatalf("try %d gave %v", try, err)
		}
	}
	if _, err = trainer.Train(t.Context(), longUpdate(model, 1, 12000, 6000)); !engine.IsPermanent(err) || !strings.Contains(err.Error(), "--sequence-split") {
		t.Errorf("one sample that is too long gave %v", err)
	}
	t.Log(err)
}

func TestLayersKeepTheirActivationsAsFarAsMemoryIsSpare(t *testing.T) {
	layer := 1000 * qwen8B.ActivationBytes(true, 1)
	for spare, want := range map[float64]int{-layer: 0, 3 * layer: 0, 41 * layer: 10, 1000 * layer: 36} {
		s := &step{agent: &agent{model: &model{shape: qwen8B}}, split: 1, spareBytes: spare}
		s.From.Half = true
		if got := s.keptLayers(pass{{size: 10}, {size: 1000}}); got != want || s.keptActivations != (want > 0) {
			t.Errorf("with room for %.0f layers, %d are kept, and not %d", spare/layer, got, want)
		}
	}
}

func TestAStepThatRunsOutOfMemoryGivesUpEachUseOfItInTurn(t *testing.T) {
	trainer := &Trainer{options: engine.DistributedOptions{SequenceSplit: 1}, histories: map[string]*failureHistory{}}
	update := engine.Update{Groups: []engine.Group{groupOf(101, 100, 100, 100)}, Minibatches: 1, MicroBatchTokens: 512}
	for _, want := range []string{"recomputes every layer", "of 209 tokens", "its own prompt", "even on one sample of 200"} {
		history := trainer.historyOf(update)
		s := trainer.newStep(&group{ranks: 1}, update, history)
		s.loaded, s.keptActivations = &model{shape: qwen8B}, !s.recompute
		s.heldPrompts = s.plan(s.loaded, update.Groups)[0].prompts != nil
		if err := history.outOfMemory(s, io.EOF); !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, and not %q", err, want)
		}
	}
}

func TestTheHeapOfARankOnACPUReusesItsLogits(t *testing.T) {
	const vocabulary, short, long = 150_000, 256, 2048
	trainer := newTrainer(t, engine.DistributedOptions{Devices: cpus(1)})
	model := resized(t, map[string]any{"vocab_size": vocabulary})
	before := must(trainer.Train(t.Context(), longUpdate(model, 1, short, 64))).PeakBytes
	after := must(trainer.Train(t.Context(), longUpdate(model, 1, long, 64))).PeakBytes
	const logits = 4 * vocabulary * (long - short)
	if t.Logf("it grows by %d MB, and one copy of the further logits is %d MB", (after-before)/1e6, logits/1000_000); after-before > logits/3 {
		t.Fail()
	}
}
