package torch

import (
	"cmp"
	"context"
	"slices"

	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/models/engine"
)

// This file holds the passes over a batch. The ranks give log-probabilities and entropies, the loss answers with its
// derivatives by those, and the ranks take them backward through the model.

// version is the weights that a pass uses. An agent of 0 stands for the model with no adapter.
type version struct {
	model *model
	agent int
}

func (a *agent) newest() version { return version{a.model, a.number} }
func (a *agent) base() version   { return version{a.frozen, 0} }

// scoredBatch is some groups, with what is known of their samples' tokens.
type scoredBatch struct {
	groups []engine.Group
	scores [][]engine.Scores // by group and sample
}

func newScoredBatch(groups []engine.Group) scoredBatch {
	batch := scoredBatch{groups, make([][]engine.Scores, len(groups))}
	for g, group := range groups {
		batch.scores[g] = make([]engine.Scores, len(group.Samples))
	}
	return batch
}

func (b scoredBatch) prepareNextEpoch() {
	for _, group := range b.scores {
		for s, scores := range group {
			group[s] = scores.ForNextEpoch()
		}
	}
}

func (s *step) plan(m *model, groups []engine.Group) []round {
	// Linear attention has a state in place of keys and values, which transformers gives no gradient.
	return planner{
		shape: m.shape, budget: s.MicroBatchTokens * s.split, sideBySide: s.ranks / s.split,
		separate: m.hybrid || s.separatePrompts,
	}.plan(groups)
}

// walk takes a batch forward, and fills in its samples' log-probabilities and entropies.
// If backward is set, it is called after each pass over samples, and the held prompts go backward after those.
func (s *step) walk(ctx context.Context, v version, batch scoredBatch, backward func(pass) error) error {
	argumentsOf := func(packs, held pass) arguments {
		var encoded []arguments
		for rank, p := range packs {
			encoded = append(encoded, p.encode(batch.groups, held[rank], s.split))
		}
		args := arguments{"model": v.model.number, "agent": v.agent, "packs": encoded, "gradient": backward != nil}
		if backward != nil {
			args["kept_layers"] = s.keptLayers(packs)
			args["entropy_gradient"] = s.Loss.Entropy != 0
		}
		return args
	}
	for _, r := range s.plan(v.model, batch.groups) {
		held := make(pass, s.ranks/s.split)
		if r.prompts != nil {
			s.heldPrompts = true
			if err := s.runCommand(ctx, "hold_prompts", argumentsOf(r.prompts, held), nil); err != nil {
				return err
			}
			held = r.prompts
		}
		for _, packs := range r.samples {
			err := s.forward(ctx, batch, packs, argumentsOf(packs, held))
			if err == nil && backward != nil {
				err = backward(packs)
			}
			if err != nil {
				return err
			}
		}
		if r.prompts != nil {
			if err := s.runCommand(ctx, "release_prompts", arguments{}, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

// samples returns the pieces of a pack that are scored.
func (p pack) samples() []piece {
	return slices.DeleteFunc(slices.Clone(p.pieces), func(q piece) bool { return q.sample == inPrompt })
}

func (s *step) forward(ctx context.Context, batch scoredBatch, packs pass, args arguments) error {
	var results []struct{ Logprobs, Entropies []byte } // by rank
	if err := s.runCommand(ctx, "score", args, &results); err != nil {
		return err
	}
	var logprobs, entropies []float32
	for _, result := range results {
		logprobs = append(logprobs, floats(result.Logprobs)...)
		entropies = append(entropies, floats(result.Entropies)...)
	}
	for _, q := range join(packs).samples() {
		scores, mask := &batch.scores[q.group][q.sample], batch.groups[q.group].Samples[q.sample].Mask
		scores.Logprobs, logprobs = unmask(mask, logprobs)
		scores.Entropies, entropies = unmask(mask, entropies)
	}
	return nil
}

// score returns the scores of some groups, by group and sample, and computes no gradient.
func (s *step) score(ctx context.Context, v version, groups []engine.Group) ([][]engine.Scores, error) {
	batch := newScoredBatch(groups)
	if err := s.walk(ctx, v, batch, nil); err != nil {
		return nil, err
	}
	return batch.scores, nil
}

// gradient leaves the gradient of a minibatch's loss on the ranks, and returns the sums of its terms.
func (s *step) gradient(ctx context.Context, batch scoredBatch) (sums rl.Term, err error) {
	denominators := s.Loss.Denominators(batch.groups)
	err = s.walk(ctx, s.agent.newest(), batch, func(packs pass) error {
		var derivatives []arguments
		for _, p := range packs {
			var byLogprob, byEntropy []float32
			for _, q := range p.samples() {
				group := batch.groups[q.group]
				sample := group.Samples[q.sample]
				term := s.Loss.Term(sample, batch.scores[q.group][q.sample], denominators[group.Part])
				byLogprob = appendMasked(byLogprob, sample.Mask, term.ByLogprob)
				byEntropy = appendMasked(byEntropy, sample.Mask, term.ByEntropy)
				sums.Add(term)
			}
			derivatives = append(derivatives, arguments{"by_logprob": raw(byLogprob), "by_entropy": raw(byEntropy)})
		}
		return s.runCommand(ctx, "backward", arguments{"derivatives": derivatives}, nil)
	})
	return sums, err
}

// measureSpareMemory finds what the fullest rank has free beside the gradient.
func (s *step) measureSpareMemory(ctx context.Context) error {
	var free []float64
	if err := s.runCommand(ctx, "free_bytes", arguments{}, &free); err != nil {
		return err
	}
	s.spareBytes = slices.Min(free)
	if s.From.Rank == 0 {
		s.spareBytes -= 4 * s.agent.model.shape.Weights() / float64(s.ranks)
	}
	return nil
}

// keptLayers is how many layers keep a pass's activations for the backward pass. The others are recomputed.
// A pass gets a quarter of the spare memory, since two may be held at once, and the rest of the step needs some.
func (s *step) keptLayers(packs pass) int {
	if s.recompute {
		return 0
	}
	largest := slices.MaxFunc(packs, func(a, b pack) int { return cmp.Compare(a.size, b.size) })
	shape, tokens := s.agent.model.shape, float64(largest.size)/float64(s.split)
	fitting := s.spareBytes / 4 / (tokens * shape.ActivationBytes(s.From.Half, s.split))
	layers := int(min(max(fitting, 0), float64(shape.Layers)))
	s.keptActivations = s.keptActivations || layers > 0
	return layers
}
