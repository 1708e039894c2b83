// Package trainer takes GRPO steps, on a LoRA adapter or on every weight. A group's
// prompt is computed once, and memory follows the micro-batch budget, not the batch.
package trainer

import (
	"cmp"
	"context"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/safetensors"
	"github.com/marsflow/marsflow/models/internal/device"
	"github.com/marsflow/marsflow/models/internal/transformer"
)

// Trainer holds what a step starts from, and is good for one step.
type Trainer struct {
	Base    transformer.Copies   // needed only with an adapter or a KL term
	Current transformer.Copies   // with the adapter, if there is one
	Adapter *transformer.Adapter // is changed in place; nil trains every weight
	// FrozenHead is Base.WithTransposedHead(), kept from step to step. It may be set if there is an adapter.
	FrozenHead transformer.Copies

	updated transformer.Copies // the weights after the minibatches so far
}

// Step makes one update for each minibatch in each epoch, and saves the optimiser's state and the weights.
func (t *Trainer) Step(ctx context.Context, update rl.Update) (report rl.Report, err error) {
	defer device.Catch(&err)
	var between spill
	defer func() {
		between.close()
		t.updated.Free()
	}()
	var total rl.Term
	var norms []float64
	minibatches, updates := update.CutGroups(), update.Updates()
	earlier := make([]copyScores, len(minibatches))
	for part := range updates {
		minibatch, last, index := update, part == updates-1, part%len(minibatches)
		minibatch.Groups = minibatches[index]
		if part > 0 {
			minibatch.Optimizer = between.open
		}
		if !last {
			minibatch.SaveOptimizer = between.save
		}
		sums, norm, err := t.optimize(ctx, minibatch, &earlier[index])
		if err != nil {
			return report, err
		}
		if t.Adapter != nil && !last {
			t.updated = t.Base.With(t.Adapter)
		}
		total.Add(sums)
		norms = append(norms, norm)
	}
	report = update.Summarize(total, norms)
	report.Extended = true
	if report.Mismatch, err = t.mismatch(ctx, update, total.Mismatch); err != nil {
		return report, err
	}
	if report.Probe, err = t.probe(ctx, update); err != nil {
		return report, err
	}
	p := t.parameters(nil)
	layout := safetensors.Layout{Shapes: p.shapes, Half: p.rounded}
	return report, save(update.SaveWeights, func(file io.Writer) error {
		return layout.Write(file, func(name string) ([]float32, error) { return p.get(name), nil })
	})
}

// optimize makes one update. It returns the sums of the loss's terms and the gradient's norm before clipping.
func (t *Trainer) optimize(ctx context.Context, update rl.Update, earlier *copyScores) (rl.Term, float64, error) {
	gradient, sums, err := t.gradient(ctx, update, earlier)
	if err != nil {
		return sums, 0, err
	}
	defer gradient.Free()
	next := t.Current.Empty() // is filled as the gradient's tensors are freed
	defer func() {
		t.updated.Free()
		t.updated = next
	}()
	o := adamW{
		parameters: t.parameters(next), AdamW: update.AdamW.OrDefault(),
		gradient: gradient, learningRate: update.LearningRate,
	}
	o.norm = gradientNorm(o.parameters, gradient)
	if err := rl.CheckFinite(sums.Loss, o.norm); err != nil {
		return sums, 0, err
	}
	return sums, o.norm, save(update.SaveOptimizer, func(to io.Writer) error {
		if update.Optimizer == nil {
			return o.run(ctx, nil, to)
		}
		run := func(from io.Reader) error { return o.run(ctx, from, to) }
		return safetensors.From("the optimiser's state", update.Optimizer, run)
	})
}

// parameters gets the newest values. If every weight is trained, it sets the updated ones in next.
func (t *Trainer) parameters(next transformer.Copies) parameters {
	if a := t.Adapter; a != nil {
		return parameters{
			shapes: a.Shapes,
			get:    func(name string) []float32 { return a.Values[name] },
			set:    func(name string, values []float32) { a.Values[name] = values },
		}
	}
	model := t.newest()[0]
	shapes := model.Shapes()
	set := func(name string, values []float32) { next.Set(name, shapes[name], values) }
	return parameters{shapes: shapes, rounded: model.Half, get: model.Weight, set: set}
}

func (t *Trainer) newest() transformer.Copies {
	if t.updated != nil {
		return t.updated
	}
	return t.Current
}

// save stores a file. The store may call write on a goroutine of its own, and may lose the kind of its error.
func save(store func(func(io.Writer) error) error, write func(io.Writer) error) error {
	var failure error
	err := store(func(file io.Writer) (err error) {
		defer func() { failure = err }()
		defer device.Catch(&err)
		return write(file)
	})
	if err == nil {
		return nil
	}
	return cmp.Or(failure, err)
}

// mismatch is the mean distance of the sampler's log-probabilities from the trainer's, on the batch's on-policy
// tokens, or if it has none on other on-policy replies.
func (t *Trainer) mismatch(ctx context.Context, update rl.Update, distance rl.Mean) (*float64, error) {
	if distance.Count == 0 && update.FindOnPolicy != nil {
		groups := update.FindOnPolicy()
		defer t.Current[0].LockDevices()()
		scores, err := Score(ctx, t.Current[0], groups, update.MicroBatchTokens)
		if err != nil {
			return nil, err
		}
		distance = rl.MeasureMismatch(groups, scores)
	}
	if distance.Count == 0 {
		return nil, nil
	}
	return new(distance.Value()), nil
}

// probe scores a short text under the step's new weights, and under those that a server would use if it ignored them.
func (t *Trainer) probe(ctx context.Context, update rl.Update) (*rl.Probe, error) {
	tokens := update.ProbeTokens()
	if tokens == nil {
		return nil, nil
	}
	probe := &rl.Probe{Tokens: tokens}
	var running errgroup.Group
	score := func(model *transformer.Model, into *[]float32) {
		running.Go(func() (err error) {
			defer device.Catch(&err)
			defer model.LockDevices()()
			scores, err := Score(ctx, model, probe.AsGroups(), update.MicroBatchTokens)
			*into = scores[0][0].Logprobs
			return err
		})
	}
	before, after := t.Current, t.updated
	if t.Adapter != nil {
		before, after = t.Base, t.Base[:1].Unmerged(t.Adapter)
		defer after.Free()
	}
	score(before[len(before)-1], &probe.Before) // on another copy's devices, if there is one
	score(after[0], &probe.Logprobs)
	if err := running.Wait(); err != nil {
		return nil, err
	}
	return probe, probe.CheckFinite()
}
