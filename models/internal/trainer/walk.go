package trainer

import (
	"context"
	"slices"

	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/models/internal/device"
	"github.com/marsflow/marsflow/models/internal/transformer"
)

// minChunkTokens is the smallest shape that is compiled, unless the budget is smaller still.
const minChunkTokens = 64

// walk takes a model through the chunks of some groups, depth first. It scores
// their samples on the way down and, given a gradient, goes backward on the way up.
type walk struct {
	model   *transformer.Model
	groups  []rl.Group
	budget  int           // of a chunk
	maxKept int           // how many chunks keep their activations at once
	scores  [][]rl.Scores // by group and sample

	derivatives transformer.Derivatives
	gradient    *transformer.Gradient
	term        func(group, sample int) rl.Term // called once the sample is scored whole
}

func newWalk(model *transformer.Model, groups []rl.Group, budget int) *walk {
	w := &walk{model: model, groups: groups, budget: model.ChunkTokens(budget)}
	w.maxKept = 2 * budget / w.budget
	for _, group := range groups {
		scores := make([]rl.Scores, len(group.Samples))
		for s, sample := range group.Samples {
			scores[s].Logprobs = make([]float32, len(sample.Tokens))
			scores[s].Entropies = make([]float32, len(sample.Tokens))
		}
		w.scores = append(w.scores, scores)
	}
	return w
}

func (w *walk) run(ctx context.Context) error {
	for _, tree := range plan(w.groups, w.budget) {
		if err := w.visit(ctx, tree, nil); err != nil {
			return err
		}
	}
	return nil
}

// visit runs a chunk and its descendants. One that is too far from the
// leaves to keep its activations meanwhile computes them again on the way up.
func (w *walk) visit(ctx context.Context, c *chunk, past []transformer.PastKV) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	input, targets, refs := w.layOut(c)
	input.Past = past
	input.KVOnly = len(refs) == 0
	input.KeepActivations = w.gradient != nil && c.depth <= w.maxKept
	pass := w.model.Forward(input)
	defer func() { pass.Free() }()
	scored := w.score(pass, targets, refs)
	defer scored.Free()
	if !input.KeepActivations {
		pass.FreeActivations()
	}

	own := transformer.PastKV{Cache: pass.KV, Count: c.pieces[0].length()}
	if w.gradient != nil && (len(c.children) > 0 || input.KVOnly) {
		own.Gradient = w.model.NewKVGradient(input.Size)
		defer own.Gradient.Free()
	}
	for _, child := range c.children {
		if err := w.visit(ctx, child, append(past, own)); err != nil {
			return err
		}
	}
	if w.gradient == nil {
		return nil
	} else if !input.KeepActivations {
		pass.Free()
		input.KeepActivations = true
		pass = w.model.Forward(input)
	}
	pass.Backward(w.hiddenGradient(scored, refs, input.Size), own.Gradient, w.gradient)
	return nil
}

// score stores the scores of a pass's targets, and returns nil if it has none.
func (w *walk) score(pass *transformer.Pass, targets transformer.Targets, refs []tokenRef) *transformer.Scored {
	if len(refs) == 0 {
		return nil
	}
	scored := pass.Score(targets)
	for i, p := range refs {
		scores := w.scores[p.group][p.sample]
		scores.Logprobs[p.token], scores.Entropies[p.token] = scored.Logprobs[i], scored.Entropies[i]
	}
	return scored
}

// tokenRef is one token of one sample.
type tokenRef struct{ group, sample, token int }

// layOut returns a chunk's columns, the trained tokens that they predict, and where those belong.
func (w *walk) layOut(c *chunk) (input transformer.Chunk, targets transformer.Targets, refs []tokenRef) {
	var owners []piece
	for _, p := range c.pieces {
		group := w.groups[p.group]
		tokens, start := group.Prompt, 0
		if p.sample != inPrompt {
			start = len(group.Prompt) - 1
			tokens = slices.Concat(group.Prompt[start:], group.Samples[p.sample].Tokens)
		}
		for i := p.from; i < p.to; i++ {
			if p.sample != inPrompt && group.Samples[p.sample].Mask[i] {
				targets.Columns = append(targets.Columns, int32(len(owners)))
				targets.Tokens = append(targets.Tokens, tokens[i+1])
				targets.Temperatures = append(targets.Temperatures, float32(group.Temperature))
				targets.Truncations = append(targets.Truncations, group.Truncation)
				refs = append(refs, tokenRef{p.group, p.sample, i})
			}
			input.Tokens = append(input.Tokens, tokens[i])
			input.Positions = append(input.Positions, int32(start+i))
			owners = append(owners, p)
		}
	}
	input.Size, targets.Size = w.padded(len(owners)), w.padded(len(refs))
	targets.Derivatives = w.derivatives
	input.Attends = func(token, earlier int) bool {
		a, b := owners[token], owners[earlier]
		return a.group == b.group && (b.sample == inPrompt || b.sample == a.sample)
	}
	return input, targets, refs
}

func (w *walk) padded(length int) int {
	return min(transformer.ChunkSize(max(length, minChunkTokens)), w.budget)
}

func (w *walk) hiddenGradient(scored *transformer.Scored, refs []tokenRef, size int) *device.Tensor {
	if scored == nil {
		return device.Zeros(w.model.Devices[0], w.model.Width, size)
	}
	dLogprob, dEntropy := make([]float32, len(refs)), make([]float32, len(refs))
	for i, p := range refs {
		term := w.term(p.group, p.sample)
		dLogprob[i], dEntropy[i] = term.ByLogprob[p.token], term.ByEntropy[p.token]
	}
	return scored.HiddenGradient(dLogprob, dEntropy, size, w.gradient)
}
