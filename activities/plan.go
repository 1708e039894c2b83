package activities

import (
	"github.com/marsflow/marsflow/internal/config"
	"github.com/marsflow/marsflow/internal/queues"
	"github.com/marsflow/marsflow/internal/runs"
)

// Plan is the few settings that an episode's workflow decides by.
type Plan struct {
	Run       runs.Ref `json:"run"`
	Recipe    string   `json:"recipe"`
	Seed      uint64   `json:"seed"`
	GroupSize int      `json:"group_size"`

	SamplerQueues map[string]string `json:"sampler_queues"` // by role
	ScoreQueue    string            `json:"score_queue"`

	SolveVerifyCorrect *config.SolveVerifyCorrect `json:"solve_verify_correct,omitempty"`
}

func planOf(ref runs.Ref, s *config.Settings) Plan {
	plan := Plan{
		Run: ref, Recipe: s.Recipe, Seed: s.Seed, GroupSize: s.Sampling.GroupSize,
		SamplerQueues: map[string]string{}, ScoreQueue: queues.Tools, SolveVerifyCorrect: s.SolveVerifyCorrect,
	}
	if s.Reward.RunsUserCode() {
		plan.ScoreQueue = queues.UserCode
	}
	for name, role := range s.Roles {
		plan.SamplerQueues[name] = queues.Sampler(s.Agents[role.Agent].Queue)
	}
	return plan
}
