package torch

import (
	"context"

	"github.com/marsflow/marsflow/models/engine"
)

// Score implements engine.Scorer. Weights that the ranks do not hold are loaded beside what they do, and freed again.
func (t *Trainer) Score(ctx context.Context, update engine.Update) ([][]engine.Scores, error) {
	t.stepping.Lock()
	defer t.stepping.Unlock()
	g, err := t.awaitForStep(ctx)
	if err != nil {
		return nil, err
	}
	update.From.Agent += " as it is scored" // so that no state of the agent itself is evicted
	history := t.historyOf(update)
	s := t.newStep(g, update, history)
	scores, err := s.scoreOnly(ctx)
	if err != nil {
		return nil, history.explain(s, err)
	}
	return scores, nil
}

func (s *step) scoreOnly(ctx context.Context) ([][]engine.Scores, error) {
	if held := s.agentWithState(s.State); held != nil {
		s.loaded = held.model
		return s.score(ctx, held.newest(), s.Groups)
	}
	v, err := s.loadToScore(ctx)
	if err != nil {
		return nil, err
	}
	s.loaded = v.model
	scores, err := s.score(ctx, v, s.Groups)
	if err != nil {
		return nil, err
	}
	return scores, s.evictUnused(ctx, s.From)
}

// loadToScore puts the weights on the ranks. Where every weight is trained, it leaves out the optimiser's state.
func (s *step) loadToScore(ctx context.Context) (version, error) {
	if err := s.evictUnused(ctx, s.From); err != nil {
		return version{}, err
	}
	if s.From.Rank == 0 {
		m, err := s.loadModel(ctx, false, s.From.Open)
		if err != nil {
			return version{}, err
		}
		return version{model: m}, nil
	}
	a := &agent{number: s.newNumber(), weights: s.From}
	if err := s.loadAdapter(ctx, a); err != nil {
		return version{}, err
	}
	return a.newest(), nil
}
