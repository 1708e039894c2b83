package torch

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/marsflow/marsflow/models/engine"
)

var architectures = []string{"llama", "llama3", "qwen2", "qwen3", "qwen3_moe"}

// lossOptions change an update. Those that show only once the weights have moved have several minibatches.
var lossOptions = []struct {
	name   string
	change func(*engine.Update)
}{
	{"plain", func(*engine.Update) {}},
	{"minibatches", func(u *engine.Update) { u.Minibatches, u.Loss.ClipLow, u.Loss.ClipHigh = 3, 0.01, 0.02 }},
	{"old_policy", func(u *engine.Update) { u.Minibatches, u.Loss.OldPolicy = 2, "sampled" }},
	{"ratio", func(u *engine.Update) { u.Loss.OldPolicy, u.Loss.Ratio = "sampled", "sequence" }},
	{"importance_cap", func(u *engine.Update) { u.Loss.ImportanceCap = 1.5 }},
	{"correct_precision", func(u *engine.Update) { u.Groups[1].Samples[2].OtherPrecision = true }},
	{"normalize", func(u *engine.Update) { u.Loss.Normalize = "sequence" }},
	{"kl", func(u *engine.Update) { u.Loss.KL = 2 }},
	{"entropy", func(u *engine.Update) { u.Loss.Entropy = 0.5 }},
	{"sure", withSureReply},
	{"mask_mastered", func(u *engine.Update) { withSureReply(u); u.Loss.MaskMastered = true }},
	{"epochs", func(u *engine.Update) { u.Epochs, u.Minibatches, u.Loss.KL, u.Loss.DualClip = 2, 2, 0.5, 1.1 }},
	{"optimizer", func(u *engine.Update) {
		u.AdamW = engine.AdamW{Beta1: 0.5, Beta2: 0.999, Epsilon: 1e-4, WeightDecay: 5}
	}},
	{"top_p", withTruncation(engine.Truncation{TopP: 0.5}, engine.Truncation{TopP: 0.7}, engine.Truncation{})},
	{"top_k", withTruncation(engine.Truncation{TopK: 9999}, engine.Truncation{TopP: 0.8, TopK: 6}, engine.Truncation{TopK: 3})},
}

// withTruncation gives each group its own, and replies that the base model has drawn with it. Later steps leave some
// of their tokens outside. Few tokens are kept, since among many, rounding would move some across the threshold.
func withTruncation(byGroup ...engine.Truncation) func(*engine.Update) {
	return func(u *engine.Update) {
		u.Loss.Entropy = 0.1
		// With the usual epsilon, so would one weight whose gradient cancels: see checkSameStep.
		u.AdamW = u.AdamW.OrDefault()
		u.AdamW.Epsilon = 1e-6
		for g, truncation := range byGroup {
			group := &u.Groups[g]
			group.Truncation, group.Temperature = truncation, 0.2
			decoding := engine.Decoding{Prompt: group.Prompt, Temperature: 0.2, TopP: cmp.Or(truncation.TopP, 1), TopK: truncation.TopK, Text: func([]int32) string { return "" }}
			for s, sample := range group.Samples {
				decoding.Rows = append(decoding.Rows, engine.Row{Seed: uint64(s), Limit: len(sample.Tokens)})
			}
			for s, drawn := range must(xla.Sample(context.Background(), untrained(u.From.Model, 4).Weights, decoding)) {
				group.Samples[s].Tokens = drawn.Tokens
			}
		}
	}
}

// withSureReply gives a group the base model's likeliest reply, at a temperature at which it is sure of most of its tokens.
func withSureReply(u *engine.Update) {
	group := &u.Groups[2]
	sample := &group.Samples[2]
	decoding := engine.Decoding{Prompt: group.Prompt, TopP: 1, Rows: []engine.Row{{Limit: len(sample.Tokens)}}, Text: func([]int32) string { return "" }}
	sample.Tokens = must(xla.Sample(context.Background(), untrained(u.From.Model, 4).Weights, decoding))[0].Tokens
	group.Temperature, group.Samples = 0.03, group.Samples[2:]
}

func threeSteps(t *testing.T, trainer engine.Trainer, from saved, change func(*engine.Update)) saved {
	for seed := range 3 {
		update := madeUpUpdate(seed)
		update.From = from.Weights
		change(&update)
		from = takeStep(t, trainer, from, update)
	}
	return from
}

func figuresOf(r engine.Report) []float64 {
	figures := []float64{r.Loss, r.GradientNorm, r.Entropy, r.KL, r.Clipped, r.Drift, *r.Mismatch}
	for i := range r.Probe.Logprobs {
		figures = append(figures, float64(r.Probe.Logprobs[i]), float64(r.Probe.Before[i]))
	}
	return figures
}

// checkSameStep lets one weight be off. AdamW divides a gradient by its own size, so where one happens
// to cancel to within rounding, that weight moves by a large part of the learning rate in either direction.
func checkSameStep(t *testing.T, got, want, start saved) (off, butForOne float64) {
	t.Helper()
	if !reflect.DeepEqual(headerOf(got.weights), headerOf(want.weights)) || !reflect.DeepEqual(headerOf(got.optimizer), headerOf(want.optimizer)) {
		t.Fatal("the files are not laid out as XLA's are")
	}
	if off, butForOne = updateErrors(got, want, start); !(butForOne < 1e-3) {
		t.Errorf("the update is off by %.1e, and by %.1e without its worst weight", off, butForOne)
	}
	wanted := figuresOf(want.report)
	for i, figure := range figuresOf(got.report) {
		if !(math.Abs(figure-wanted[i]) < 1e-3*max(1, math.Abs(wanted[i]))) {
			t.Fatalf("figure %d of the report is %g, and under XLA %g", i, figure, wanted[i])
		}
	}
	return off, butForOne
}

// matchXLA takes three steps for each architecture, with LoRA and with every weight, under some loss options.
func matchXLA(t *testing.T, trainer *Trainer, options int, references map[string]saved) {
	var errors []float64
	var worstButForOne float64
	for _, architecture := range architectures {
		for _, rank := range []int{4, 0} {
			start := untrained(tinyModel(architecture), rank)
			var earlier []saved
			for _, option := range lossOptions[:options] {
				name := fmt.Sprintf("%s/rank=%d/%s", architecture, rank, option.name)
				t.Run(name, func(t *testing.T) {
					if _, known := references[name]; !known {
						references[name] = threeSteps(t, xla, start, option.change)
					}
					want := references[name]
					if slices.ContainsFunc(earlier, func(other saved) bool { return updateError(other, want, start) < 5e-3 }) {
						t.Error("this option changes too little to be checked")
					}
					off, butForOne := checkSameStep(t, threeSteps(t, trainer, start, option.change), want, start)
					earlier, errors, worstButForOne = append(earlier, want), append(errors, off), max(worstButForOne, butForOne)
				})
			}
		}
	}
	if slices.Sort(errors); len(errors) > 0 {
		under, _ := slices.BinarySearch(errors, 1e-3)
		t.Logf("%d of %d updates are within 1e-3. The median error is %.1e, and the largest %.1e, or %.1e without each one's worst weight",
			under, len(errors), errors[len(errors)/2], errors[len(errors)-1], worstButForOne)
	}
}

func TestThreeStepsMatchXLA(t *testing.T) {
	references := map[string]saved{}
	for _, layout := range []struct {
		name    string
		options engine.DistributedOptions
	}{
		{"1 rank", engine.DistributedOptions{Devices: *devices}},
		{"2 ranks", engine.DistributedOptions{Devices: cpus(2)}},
		{"3 ranks", engine.DistributedOptions{Devices: cpus(3)}},
		{"4 ranks in pairs", engine.DistributedOptions{Devices: cpus(4), SequenceSplit: 2}},
	} {
		options := len(lossOptions)
		if testing.Short() || layout.options.SequenceSplit > 1 {
			options = 2
		}
		t.Run(layout.name, func(t *testing.T) { matchXLA(t, newTrainer(t, layout.options), options, references) })
	}
}

func TestARunGoesOnUnderTheOtherTrainerAndOtherRanks(t *testing.T) {
	two, three := newTrainer(t, engine.DistributedOptions{Devices: cpus(2)}), newTrainer(t, engine.DistributedOptions{Devices: cpus(3)})
	for _, rank := range []int{4, 0} {
		start := untrained(tinyModel("qwen3_moe"), rank)
		mixed, alone := start, start
		for seed, trainer := range []engine.Trainer{xla, two, three, two, xla} {
			mixed, alone = takeStep(t, trainer, mixed, madeUpUpdate(seed)), takeStep(t, xla, alone, madeUpUpdate(seed))
		}
		off, _ := checkSameStep(t, mixed, alone, start)
		t.Logf("rank %d: off by %.1e", rank, off)
	}
}

// An update of 1e-6 is lost in bfloat16, and must not be in the master weights.
func TestBfloat16KeepsMasterWeights(t *testing.T) {
	trainer := newTrainer(t, engine.DistributedOptions{Devices: *devices})
	small := func(u *engine.Update) { u.LearningRate = 1e-6 }
	for _, rank := range []int{4, 0} {
		exact := untrained(tinyModel("qwen3"), rank)
		half := exact
		half.Half = true
		want, got := threeSteps(t, xla, exact, small), threeSteps(t, trainer, half, small)
		off := updateError(got, want, exact)
		if t.Logf("rank %d: off by %.2f from float32", rank, off); !(off > 1e-3 && off < 0.3) {
			t.Errorf("with the rank %d, bfloat16's update is off by %.1e from float32's", rank, off)
		}
		update := madeUpUpdate(3)
		small(&update)
		resident := takeStep(t, trainer, got, update)
		reloaded, underXLA := takeStep(t, trainer, got, update), takeStep(t, xla, got, update)
		if off := updateError(reloaded, resident, got); !(off < 1e-3) {
			t.Errorf("with the rank %d, a step from the files is off by %.1e from one that needs none", rank, off)
		} else if off := updateError(underXLA, resident, got); !(off < 0.3) || !reflect.DeepEqual(headerOf(underXLA.weights), headerOf(resident.weights)) {
			t.Errorf("with the rank %d, XLA's step from the same files is off by %.1e, or laid out otherwise", rank, off)
		}
	}
}

func TestStateStaysOnTheRanksOnlyWhileItIsCertain(t *testing.T) {
	trainer := newTrainer(t, engine.DistributedOptions{Devices: cpus(2)})
	withoutFiles := func(s saved) saved {
		s.Open, s.optimizer = func() (io.ReadCloser, error) { return nil, io.ErrClosedPipe }, nil
		return s
	}
	unsaved := func(seed int) engine.Update {
		update := madeUpUpdate(seed)
		update.Unsaved = true
		return update
	}
	var starts, held, references []saved
	for i, rank := range []int{4, 2, 0} {
		start := untrained(tinyModel("qwen3"), rank)
		start.Agent = fmt.Sprint("agent", i)
		starts, held, references = append(starts, start), append(held, takeStep(t, trainer, start, madeUpUpdate(i))), append(references, takeStep(t, xla, start, madeUpUpdate(i)))
	}
	for i, first := range held {
		snapshot, abandoned := must(trainer.Snapshot(t.Context(), first.state)), must(trainer.Snapshot(t.Context(), first.state))
		abandoned.Close()
		held[i] = takeStep(t, trainer, withoutFiles(first), unsaved(9))
		checkSameStep(t, held[i], takeStep(t, xla, references[i], madeUpUpdate(9)), starts[i])
		if !bytes.Equal(must(io.ReadAll(snapshot)), first.optimizer) {
			t.Errorf("the snapshot of %s is not the state at which it was taken", first.Agent)
		}
		// This is what follows an attempt that lost its commit.
		if _, err := tryStep(t.Context(), trainer, withoutFiles(first), unsaved(9)); trainer.Holds(first.state) || err == nil || engine.IsPermanent(err) {
			t.Errorf("a step of %s from a state that has been left gave the error %v", first.Agent, err)
		}
	}
	broken := unsaved(1)
	broken.Groups[0].Samples[1].Advantage = math.Inf(1)
	if _, err := tryStep(t.Context(), trainer, held[2], broken); err == nil || trainer.Holds(held[2].state) || !trainer.Holds(held[0].state) {
		t.Errorf("after a step that failed with %v, its state is held: %t, and another agent's: %t", err, trainer.Holds(held[2].state), trainer.Holds(held[0].state))
	}
}

// A budget of 16 has the ranks hold prompts for several passes, and one of 512 puts each in the pack of its samples.
func TestSharingPromptsAndKeepingActivationsChangeNoStep(t *testing.T) {
	for name, options := range map[string]engine.DistributedOptions{
		"1 rank": {Devices: *devices}, "2 ranks": {Devices: cpus(2)}, "a pair": {Devices: cpus(2), SequenceSplit: 2},
	} {
		t.Run(name, func(t *testing.T) {
			trainer := newTrainer(t, options)
			for _, rank := range []int{4, 0} {
				start := untrained(tinyModel("qwen3"), rank)
				steps := func(budget int, s savings) saved {
					return threeSteps(t, trainer, start, func(u *engine.Update) {
						u.Groups, u.MicroBatchTokens = append(u.Groups, madeUpUpdate(7).Groups[1:]...), budget
						trainer.historyOf(*u).savings = s
					})
				}
				want := steps(64, savings{recompute: true, separatePrompts: true})
				for _, budget := range []int{16, 512} {
					checkSameStep(t, steps(budget, savings{}), want, start)
					checkSameStep(t, steps(budget, savings{recompute: true}), want, start)
				}
			}
		})
	}
}
