package workflows

import (
	"go.temporal.io/sdk/workflow"

	"github.com/marsflow/marsflow/internal/config"
)

// GRPO is an episode of the plain recipe: one group of answers to a problem.
func GRPO(ctx workflow.Context, input EpisodeInput) error {
	return play(ctx, input, func(e *episode) error {
		_, err := e.group(ctx, solve("solver"))
		return err
	})
}

func solve(name string) turn { return turn{name: name, role: config.Solver, seal: do.SealAnswers} }
