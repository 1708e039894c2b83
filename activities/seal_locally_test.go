package activities

import (
	"testing"

	"github.com/marsflow/marsflow/internal/config"
)

func TestOnlyRewardsThatCompareTextsAreQuick(t *testing.T) {
	weighted := func(kind string) config.Reward {
		return config.Reward{Kind: config.Weighted, Parts: []config.Part{{Kind: config.F1}, {Kind: kind}}}
	}
	for _, c := range []struct {
		run   config.Reward
		role  *config.Reward
		quick bool
	}{
		{run: config.Reward{Kind: config.Math}, quick: true},
		{run: weighted(config.Exact), quick: true},
		{run: weighted(config.HTTP)},
		{run: config.Reward{Kind: config.Code}},
		{run: config.Reward{Kind: config.Math, Requirements: []string{"sympy"}}},
		{run: config.Reward{Kind: config.Math}, role: &config.Reward{Kind: config.Judge}},
	} {
		settings := &config.Settings{Reward: c.run, Roles: map[string]*config.Role{"solver": {Reward: c.role}}}
		if hasQuickRewards(settings) != c.quick {
			t.Errorf("got the opposite of %+v", c)
		}
	}
}
