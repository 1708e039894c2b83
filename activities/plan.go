package activities

import (
	"encoding/json"

	"github.com/marsflow/marsflow/internal/config"
	"github.com/marsflow/marsflow/internal/queues"
	"github.com/marsflow/marsflow/internal/runs"
)

func planOf(ref runs.Ref, s *config.Settings) Plan {
	plan := Plan{
		Run: ref, Recipe: s.Recipe, Seed: s.Seed, GroupSize: s.Sampling.GroupSize,
		SamplerQueues: map[string]string{}, AgentQueues: map[string]string{}, ScoreQueue: queues.Tools,
		HeartbeatTimeout: s.HeartbeatTimeout(), QuickRewards: hasQuickRewards(s),
	}
	if s.RewardsRunUserCode() {
		plan.ScoreQueue = queues.UserCode
	}
	samplerQueue := queues.Sampler
	if config.RecipeNamed(s.Recipe).Code != nil {
		samplerQueue = queues.UserCodeSampler
	}
	for name, role := range s.Roles {
		if role.Agent != "" {
			plan.SamplerQueues[name] = samplerQueue(s.Agents[role.Agent].Queue)
			continue
		}
		for _, agent := range s.AgentsOf(name) {
			plan.AgentQueues[agent] = samplerQueue(s.Agents[agent].Queue)
		}
	}
	if s.Own != nil && !plan.setReleasedSettings(s.Own) {
		plan.Settings, _ = json.Marshal(s.OwnWithoutOffers()) // it was read from JSON
	}
	return plan
}

// RecipeSettings returns a pointer to the recipe's own settings, or nil if it has none.
func (p Plan) RecipeSettings() (any, error) {
	data := []byte(p.Settings)
	if released := p.releasedSettings(); released != nil {
		data, _ = json.Marshal(released) // it was read from JSON
	}
	own := config.EmptyOwn(p.Recipe)
	if own == nil || data == nil {
		return own, nil
	}
	return own, json.Unmarshal(data, own)
}
