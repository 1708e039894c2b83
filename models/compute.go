package models

import (
	"context"
	"errors"
	"fmt"

	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/models/internal/device"
	"github.com/marsflow/marsflow/models/internal/sampler"
	"github.com/marsflow/marsflow/models/internal/trainer"
	"github.com/marsflow/marsflow/models/internal/transformer"
)

// minMicroBatch is where a step that runs out of memory stops trying smaller micro-batches.
const minMicroBatch = 16

func (e *Engine) placeSampler(ctx context.Context, weights rl.Weights) (placed, error) {
	return e.place(ctx, weights, func(c transformer.Config, p pools) layout {
		return e.arrange(c, p.sampler, samplerBytes(c, weights, len(p.sampler)))
	})
}

func (e *Engine) placeTrainer(ctx context.Context, update rl.Update) (placed, error) {
	return e.place(ctx, update.From, func(c transformer.Config, p pools) layout {
		return e.arrange(c, p.trainer, trainerBytes(c, update))
	})
}

func (e *Engine) place(ctx context.Context, w rl.Weights, on func(transformer.Config, pools) layout) (placed, error) {
	d, err := e.describe(ctx, w.Model)
	if err != nil {
		return placed{}, err
	} else if err := d.checkOnXLA(); err != nil {
		return placed{}, err
	}
	pools, err := e.open(ctx)
	if err != nil {
		return placed{}, err
	}
	c := d.config.Config
	c.Half = w.Half
	return placed{d, c, on(c, pools)}, nil
}

// Sample decodes one segment of several replies, in a batch with other callers' requests.
// A decoding that has no Text gets the model's own tokenizer and end tokens.
func (e *Engine) Sample(ctx context.Context, weights rl.Weights, decoding rl.Decoding) ([]rl.Decoded, error) {
	if decoding.Text == nil {
		d, err := e.describe(ctx, weights.Model)
		if err != nil {
			return nil, err
		}
		decoding.Ends, decoding.Text = d.ends, d.tokenizer.DecodePart
	}
	if e.otherSampler != nil {
		return e.otherSampler.Sample(ctx, weights, decoding)
	}
	p, err := e.placeSampler(ctx, weights)
	if err != nil {
		return nil, err
	}
	if decoding.Alone {
		p.layout[0][0].MakeDeterministic(e.options.Progress)
	}
	base := fmt.Sprintln(weights.Model, weights.Half, p.layout)
	version := base + versionKey(weights)
	if weights.Rank == 0 { // it is loaded whole, apart from any base model
		version += " of every weight"
		base = version
	}
	s, index, done := e.samplers.Pick(len(p.layout), version, decoding)
	defer done()
	decoded, err := s.Sample(ctx, sampler.Request{
		Decoding: decoding, Version: version, Base: base, Agent: weights.Agent, MaxAgents: p.maxAgents(),
		Slots: int(e.cacheBytes(p.layout[index]) / p.config.SlotBytes()),
		Load: func(ctx context.Context) (*transformer.Model, func(), error) {
			l, err := e.version(ctx, p, weights)
			if err != nil {
				return nil, nil, err
			}
			return l.current[index], l.release, nil
		},
	})
	for row := range decoded {
		decoded[row].Renormalized = decoding.Renormalize
	}
	if errors.Is(err, device.ErrOutOfMemory) {
		err = fault.Inputf("sampling from %s: %v; lower --cache-memory, %s", p.source.pinned, err, outOfMemoryAdvice)
	}
	return decoded, err
}

// Train takes one step and saves its files. It keeps nothing for the next step,
// so any trainer can take any step, and a failed one leaves no trace.
// A step that runs out of memory starts again, with micro-batches of half the size.
func (e *Engine) Train(ctx context.Context, update rl.Update) (rl.Report, error) {
	if e.otherTrainer != nil {
		return e.otherTrainer.Train(ctx, update)
	}
	p, err := e.placeTrainer(ctx, update)
	if err != nil {
		return rl.Report{}, err
	}
	if update.Deterministic {
		p.layout[0][0].MakeDeterministic(e.options.Progress)
	}
	e.training.Lock()
	defer e.training.Unlock()
	if e.samplesOn(p.layout[0][0]) { // the step needs the room, and outdates what is kept
		e.samplers.Forget(update.From.Agent)
	}
	device.ReturnFreedMemory()
	defer device.ReturnFreedMemory()
	for {
		report, err := e.step(ctx, p, update)
		if !errors.Is(err, device.ErrOutOfMemory) {
			return report, err
		}
		e.freeIdle()
		if update.MicroBatchTokens <= minMicroBatch {
			return report, fault.Inputf("training %s: %v, even with micro-batches of %d tokens; "+
				"lower the roles' max_tokens, %s", p.source.pinned, err, update.MicroBatchTokens, outOfMemoryAdvice)
		}
		update.MicroBatchTokens = max(update.MicroBatchTokens/2, minMicroBatch)
		fmt.Fprintf(e.options.Progress, "Out of device memory: trying the step again "+
			"with training.micro_batch_tokens at %d\n", update.MicroBatchTokens)
	}
}

func (e *Engine) step(ctx context.Context, p placed, update rl.Update) (rl.Report, error) {
	t, release, err := e.trainer(ctx, p, update)
	if err != nil {
		return rl.Report{}, err
	}
	defer release()
	return t.Step(ctx, update)
}

// trainer loads what a step starts from, and also returns the function that releases it.
func (e *Engine) trainer(ctx context.Context, p placed, update rl.Update) (*trainer.Trainer, func(), error) {
	from := update.From
	l, err := e.version(ctx, p, from)
	if err != nil {
		return nil, nil, err
	}
	t, release := &trainer.Trainer{Base: l.base, Current: l.current}, l.release
	if from.Rank > 0 {
		if l.frozenHead == nil {
			l.frozenHead = l.base.WithTransposedHead()
		}
		t.FrozenHead = l.frozenHead
	}
	switch {
	case from.Rank > 0 && from.Open == nil:
		t.Adapter = transformer.NewAdapter(p.config.Projections(), from.Rank, from.Alpha)
		t.Adapter.Initialize(update.Seed)
	case from.Rank > 0:
		t.Adapter, err = readAdapter(p.config.Projections(), from)
	case from.Open == nil:
		t.Base = l.current
	case update.Loss.KL != 0:
		var base loaded
		if base, err = e.version(ctx, p, rl.Weights{}); err == nil {
			t.Base, release = base.current, func() { base.release(); l.release() }
		}
	}
	if err != nil {
		release()
	}
	return t, release, err
}
