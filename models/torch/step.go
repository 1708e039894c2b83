package torch

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/models/engine"
)

// step is one call of Train.
type step struct {
	engine.Update
	*group
	savings
	bases engine.Bases
	split int

	agent      *agent
	loaded     *model // once all that the step needs is on the ranks
	spareBytes float64
	peakBytes  int64

	keptActivations, heldPrompts bool // in any pass so far
}

// savings are the ways to trade time for memory that an agent's steps take once they have run out of it.
type savings struct {
	recompute       bool // every layer, whatever memory seems to be free
	separatePrompts bool // so that none is held
}

func (t *Trainer) newStep(g *group, update engine.Update, history *failureHistory) *step {
	update.MicroBatchTokens = history.microBatchTokens
	return &step{
		Update: update, group: g, savings: history.savings, bases: t.options.Bases, split: t.options.SequenceSplit,
	}
}

// Train implements engine.Trainer. An agent's state is named only after a step succeeds, so a failed one is not reused.
func (t *Trainer) Train(ctx context.Context, update engine.Update) (engine.Report, error) {
	t.stepping.Lock()
	defer t.stepping.Unlock()
	g, err := t.awaitForStep(ctx)
	if err != nil {
		return engine.Report{}, err
	}
	history := t.historyOf(update)
	s := t.newStep(g, update, history)
	report, err := s.run(ctx)
	if err != nil {
		return report, history.explain(s, err)
	}
	if update.SaveWeights != nil { // a long replay must not make the other agents look idle
		g.steps++
	}
	g.setState(s.agent, update.Next)
	return report, nil
}

func (s *step) run(ctx context.Context) (report engine.Report, err error) {
	if err := s.runCommand(ctx, "set_deterministic", arguments{"deterministic": s.Deterministic}, nil); err != nil {
		return report, err
	} else if err := s.prepare(ctx); err != nil {
		return report, err
	}
	s.loaded = s.agent.model
	if err := s.measureSpareMemory(ctx); err != nil {
		return report, err
	}
	probe, err := s.startProbe(ctx)
	if err != nil {
		return report, err
	}
	minibatches, err := s.minibatches(ctx)
	if err != nil {
		return report, err
	}
	if report, err = s.optimize(ctx, minibatches); err != nil {
		return report, err
	}
	if probe != nil {
		if probe.Logprobs, err = s.scoreProbe(ctx, s.agent.newest(), probe); err != nil {
			return report, err
		} else if err := probe.CheckFinite(); err != nil {
			return report, err
		}
	}
	report.Probe, report.PeakBytes, report.Extended = probe, s.peakBytes, true
	return report, s.save(ctx)
}

// minibatches cuts the batch, and scores it under the other weights that the loss needs, before any update.
func (s *step) minibatches(ctx context.Context) (minibatches []scoredBatch, err error) {
	for i, groups := range s.CutGroups() {
		batch := newScoredBatch(groups)
		base, start := batch.scores, batch.scores // with no log-probabilities, unless the loss needs them
		if s.Loss.KL != 0 {
			base, err = s.score(ctx, s.agent.base(), groups)
		}
		if i > 0 && s.Loss.OldPolicy == rl.OldCurrent && err == nil {
			start, err = s.score(ctx, s.agent.newest(), groups)
		}
		if err != nil {
			return nil, err
		}
		for g, group := range batch.scores {
			for j := range group {
				group[j] = engine.Scores{Base: base[g][j].Logprobs, Start: start[g][j].Logprobs, Moved: i > 0}
			}
		}
		minibatches = append(minibatches, batch)
	}
	return minibatches, nil
}

// optimize makes one update for each minibatch in each epoch.
func (s *step) optimize(ctx context.Context, minibatches []scoredBatch) (report engine.Report, err error) {
	var total rl.Term
	var norms []float64
	var onOthers rl.Mean
	for i := range s.Updates() {
		batch := minibatches[i%len(minibatches)]
		sums, err := s.gradient(ctx, batch)
		if err != nil {
			return report, err
		}
		batch.prepareNextEpoch()
		if i == 0 && sums.Mismatch.Count == 0 { // the ranks still hold the weights of the step's start
			if onOthers, err = s.mismatchOnOthers(ctx); err != nil {
				return report, err
			}
		}
		norm, err := s.update(ctx)
		if err != nil {
			return report, err
		} else if err := rl.CheckFinite(sums.Loss, norm); err != nil {
			return report, err
		}
		total.Add(sums)
		norms = append(norms, norm)
	}
	report = s.Summarize(total, norms)
	if total.Mismatch.Count > 0 {
		report.Mismatch = new(total.Mismatch.Value())
	} else if onOthers.Count > 0 {
		report.Mismatch = new(onOthers.Value())
	}
	return report, nil
}

func (s *step) mismatchOnOthers(ctx context.Context) (rl.Mean, error) {
	if s.FindOnPolicy == nil {
		return rl.Mean{}, nil
	}
	groups := s.FindOnPolicy()
	scores, err := s.score(ctx, s.agent.newest(), groups)
	if err != nil {
		return rl.Mean{}, err
	}
	return rl.MeasureMismatch(groups, scores), nil
}

// update has the ranks take a step of AdamW, and returns the gradient's norm before clipping.
func (s *step) update(ctx context.Context) (float64, error) {
	var results []struct {
		Norm      string `json:"norm"`
		PeakBytes int64  `json:"peak_bytes"`
	}
	adamW := s.AdamW.OrDefault()
	err := s.runCommand(ctx, "update", arguments{
		"agent": s.agent.number, "learning_rate": s.LearningRate, "weight_decay": adamW.WeightDecay,
		"beta1": adamW.Beta1, "beta2": adamW.Beta2, "epsilon": adamW.Epsilon, "max_norm": adamW.MaxNorm,
	}, &results)
	if err != nil {
		return 0, err
	}
	for _, result := range results {
		s.peakBytes = max(s.peakBytes, result.PeakBytes)
	}
	return strconv.ParseFloat(results[0].Norm, 64)
}

// startProbe scores the probe's text under the weights that a server would use if it ignored the new ones.
func (s *step) startProbe(ctx context.Context) (probe *engine.Probe, err error) {
	tokens := s.ProbeTokens()
	if tokens == nil {
		return nil, nil
	}
	before := s.agent.newest()
	if s.From.Rank > 0 {
		before = s.agent.base()
	}
	probe = &engine.Probe{Tokens: tokens}
	probe.Before, err = s.scoreProbe(ctx, before, probe)
	return probe, err
}

func (s *step) scoreProbe(ctx context.Context, v version, probe *engine.Probe) ([]float32, error) {
	scores, err := s.score(ctx, v, probe.AsGroups())
	if err != nil {
		return nil, err
	}
	return scores[0][0].Logprobs, nil
}

func (s *step) save(ctx context.Context) error {
	a := s.agent
	if s.SaveOptimizer != nil {
		write := func(to io.Writer) error { return s.write(ctx, a.optimizerTensors(), nil, to) }
		if err := s.SaveOptimizer(write); err != nil {
			return err
		}
	}
	if s.SaveWeights == nil {
		return nil
	}
	untrained, err := a.untrainedTensors()
	if err != nil {
		return err
	}
	return s.SaveWeights(func(to io.Writer) error { return s.write(ctx, a.weightTensors(), untrained, to) })
}

// exceptionTries is how often a step may end in an exception before the run is stopped.
const exceptionTries = 3

const memoryAdvice = "give the trainer more devices or machines, train an adapter (lora.rank), " +
	"set the agent's dtype to bfloat16, or raise --device-memory"

// failureHistory records an agent's failed steps. It outlasts the groups that they ended.
type failureHistory struct {
	asked            int // training.micro_batch_tokens
	microBatchTokens int // which is less once a step has run out of memory
	savings

	// A replay comes before each retry of a step, so exceptions are counted by the weights that the step starts from.
	failingFrom string
	exceptions  int
}

func (t *Trainer) historyOf(update engine.Update) *failureHistory {
	agent, tokens := update.From.Agent, update.MicroBatchTokens
	if h := t.histories[agent]; h == nil || h.asked != tokens {
		t.histories[agent] = &failureHistory{asked: tokens, microBatchTokens: tokens}
	}
	return t.histories[agent]
}

// explain turns a step's error into one that says whether another try can help, and prepares that try.
func (h *failureHistory) explain(s *step, err error) error {
	if s.alive() {
		return err
	}
	name := s.From.Model
	switch cause := s.cause(); failureOf(cause).Kind {
	case refusal:
		return engine.Permanentf("the torch trainer cannot train %s: %v", name, cause)
	case outOfMemory:
		return h.outOfMemory(s, cause)
	case exception:
		if h.failingFrom != s.From.Checksum {
			h.failingFrom, h.exceptions = s.From.Checksum, 0
		}
		h.exceptions++
		if h.exceptions >= exceptionTries {
			h.exceptions = 0
			return engine.Permanentf("training %s has failed %d times: %v", name, exceptionTries, cause)
		}
	}
	return fmt.Errorf("training %s: %w", name, err)
}

func (h *failureHistory) outOfMemory(s *step, cause error) error {
	name, others := s.From.Model, len(s.agents)
	if s.agents[s.From.Agent] != nil {
		others--
	}
	switch sample, microBatch := s.longest(); {
	case s.keptActivations:
		h.recompute = true
		return fmt.Errorf("training %s ran out of memory, so the next try recomputes every layer: %v", name, cause)
	case microBatch > sample:
		h.microBatchTokens = max(microBatch/2, sample) / s.split
		return fmt.Errorf("training %s ran out of memory, so the next try has micro-batches of %d tokens: %v",
			name, h.microBatchTokens, cause)
	case others > 0:
		return fmt.Errorf("training %s ran out of memory beside %d other agents, so the next try is without them. "+
			"If that goes on, give each agent a queue and a trainer of its own: %v", name, others, cause)
	case s.heldPrompts:
		h.separatePrompts = true
		return fmt.Errorf("training %s ran out of memory, so the next try reads each sample with its own prompt: %v",
			name, cause)
	case s.loaded != nil:
		return engine.Permanentf("training %s ran out of memory, even on one sample of %d tokens at a time: "+
			"raise --sequence-split, lower the roles' max_tokens, %s (%v)", name, sample, memoryAdvice, cause)
	}
	return engine.Permanentf("the weights of %s and their optimiser's state do not fit on %d ranks: %s (%v)",
		name, s.ranks, memoryAdvice, cause)
}

// longest returns the tokens of a loaded step's longest sample, with its prompt, and of its longest micro-batch.
func (s *step) longest() (sample, microBatch int) {
	if s.loaded == nil {
		return 0, 0
	}
	for _, groups := range s.CutGroups() {
		for _, r := range s.plan(s.loaded, groups) {
			for _, p := range slices.Concat(r.passes()...) {
				microBatch = max(microBatch, p.size)
				for _, q := range p.pieces {
					sample = max(sample, q.to)
				}
			}
		}
	}
	return sample, microBatch
}
