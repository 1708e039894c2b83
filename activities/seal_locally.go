package activities

import (
	"context"

	"github.com/marsflow/marsflow/internal/config"
)

// hasQuickRewards reports whether a run's rewards only compare texts, which takes less than handing a task to a worker.
func hasQuickRewards(s *config.Settings) bool {
	for _, reward := range s.Rewards() {
		for _, term := range reward.Terms() {
			if term.Kind != config.Math && term.Kind != config.Exact && term.Kind != config.F1 {
				return false
			}
		}
	}
	return !s.RewardsRunUserCode()
}

type toolsKey struct{}

// WithTools returns the context for the activities of a control worker whose process is in the tools pool too.
func WithTools(ctx context.Context, a *Activities) context.Context {
	return context.WithValue(ctx, toolsKey{}, a)
}

// SealLocally is SealAnswers as a local activity. Without [WithTools] it does nothing, and returns nil.
func SealLocally(ctx context.Context, request GroupRequest) (*Sealed, error) {
	a, hasTools := ctx.Value(toolsKey{}).(*Activities)
	if !hasTools {
		return nil, nil
	}
	sealed, err := a.SealAnswers(ctx, request)
	return &sealed, err
}
