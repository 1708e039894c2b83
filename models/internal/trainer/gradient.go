package trainer

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/models/internal/device"
	"github.com/marsflow/marsflow/models/internal/transformer"
)

// Gradient returns the gradient of the loss on an update's groups, and the sums of its terms.
// Each copy of the model takes a shard of the samples.
func (t *Trainer) Gradient(ctx context.Context, update rl.Update) (*transformer.Gradient, rl.Term, error) {
	return t.gradient(ctx, update, new(copyScores))
}

// copyScores are a minibatch's scores by copy of the model, group and sample. They are nil before its first epoch.
type copyScores [][][]rl.Scores

// gradient reads the scores of the minibatch's last epoch, and replaces them with this one's.
func (t *Trainer) gradient(ctx context.Context, update rl.Update, scores *copyScores) (
	*transformer.Gradient, rl.Term, error,
) {
	earlier := *scores
	*scores = make(copyScores, len(t.Current))
	models := t.newest().ForBackward(t.FrozenHead)
	defer models.Free()
	denominators := update.Loss.Denominators(update.Groups)
	gradients, sums := make([]*transformer.Gradient, len(t.Current)), make([]rl.Term, len(t.Current))
	running, ctx := errgroup.WithContext(ctx)
	for i, groups := range shard(update.Groups, len(t.Current)) {
		running.Go(func() (err error) {
			defer device.Catch(&err)
			w := newWalk(models[i], groups, update.MicroBatchTokens)
			defer w.model.LockDevices()()
			(*scores)[i] = w.scores
			if earlier != nil {
				w.reuseReferences(earlier[i])
			} else if err := t.scoreReferences(ctx, w, i, update.Loss); err != nil {
				return err
			}
			gradients[i] = w.model.NewGradient(t.Adapter)
			w.gradient, w.derivatives = gradients[i], t.derivatives(update.Loss)
			w.term = w.terms(update.Loss, denominators, &sums[i])
			return w.run(ctx)
		})
	}
	if err := running.Wait(); err != nil {
		for _, gradient := range gradients {
			gradient.Free()
		}
		return nil, rl.Term{}, err
	}
	for i := 1; i < len(gradients); i++ {
		gradients[0].AddAndFree(gradients[i])
		sums[0].Add(sums[i])
	}
	return gradients[0], sums[0], nil
}

func (t *Trainer) derivatives(loss rl.Loss) transformer.Derivatives {
	switch {
	case t.Adapter == nil:
		return transformer.NoDerivatives
	case loss.Entropy != 0:
		return transformer.LogprobAndEntropyDerivatives
	}
	return transformer.LogprobDerivatives
}

// scoreReferences scores a walk's samples under the base and the step's first weights, where the loss needs those.
func (t *Trainer) scoreReferences(ctx context.Context, w *walk, index int, loss rl.Loss) error {
	with := func(other *transformer.Model, keep func(*rl.Scores, []float32)) error {
		scores, err := Score(ctx, other, w.groups, w.budget)
		for g := range scores {
			for s := range scores[g] {
				keep(&w.scores[g][s], scores[g][s].Logprobs)
			}
		}
		return err
	}
	if loss.KL != 0 {
		if err := with(t.Base[index], func(s *rl.Scores, logprobs []float32) { s.Base = logprobs }); err != nil {
			return err
		}
	}
	for _, group := range w.scores {
		for s := range group {
			group[s].Moved = t.updated != nil
		}
	}
	if t.updated != nil && loss.OldPolicy == rl.OldCurrent {
		return with(t.Current[index], func(s *rl.Scores, logprobs []float32) { s.Start = logprobs })
	}
	return nil
}

// reuseReferences takes the place of scoreReferences after the first epoch.
func (w *walk) reuseReferences(earlier [][]rl.Scores) {
	for g, group := range w.scores {
		for s, empty := range group {
			group[s] = earlier[g][s].ForNextEpoch()
			group[s].Logprobs, group[s].Entropies = empty.Logprobs, empty.Entropies
		}
	}
}

// terms evaluates the loss on each sample when it is first asked for, and adds it to some sums.
func (w *walk) terms(loss rl.Loss, denominators map[string]float64, sums *rl.Term) func(group, sample int) rl.Term {
	known := map[[2]int]rl.Term{}
	return func(g, s int) rl.Term {
		term, found := known[[2]int{g, s}]
		if !found {
			term = loss.Term(w.groups[g].Samples[s], w.scores[g][s], denominators[w.groups[g].Part])
			known[[2]int{g, s}] = term
			sums.Add(term)
		}
		return term
	}
}

// Score returns the log-probability and entropy of every trained token, by group and sample.
func Score(ctx context.Context, model *transformer.Model, groups []rl.Group, budget int) ([][]rl.Scores, error) {
	w := newWalk(model, groups, budget)
	return w.scores, w.run(ctx)
}
