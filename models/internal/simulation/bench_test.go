//go:build unix

package simulation

import (
	"cmp"
	"flag"
	"testing"
)

var (
	samplers = flag.Int("samplers", 64, "how many samplers BenchmarkCluster has; the batch and the trainer grow with them")
	episodes = flag.Int("episodes", 0, "its training.episodes; by default groups_per_step, as in the paper's run file")
)

// BenchmarkCluster runs both schedules, with the same settings otherwise. So a lockstep step trains on all the groups
// of as many episodes as pipelined holds at once. That is several times the paper's batch, and suits lockstep better.
//
// Pipelined first takes about as many steps as an episode lasts, since all its episodes start at the same stage.
// Every wave of lockstep is like the first, which only lacks a load of the weights.
func BenchmarkCluster(b *testing.B) {
	for _, p := range []plan{{schedule: "pipelined", warming: 4, measured: 10}, {schedule: "lockstep", measured: 3}} {
		p.samplers, p.episodes = *samplers, cmp.Or(*episodes, groupsPerSampler**samplers)
		b.Run(p.schedule, func(b *testing.B) {
			for name, figure := range simulate(b, p).figures(b.Context()) {
				b.ReportMetric(figure, name)
			}
		})
	}
}

func TestASmallClusterSamplesEveryStageAndTrainsEachGroupOnce(t *testing.T) {
	c := simulate(t, plan{schedule: "pipelined", samplers: 2, episodes: 4, measured: 4})
	if audit := must(c.stored.Audit(t.Context())); !audit.OK || audit.Trained < 4*2*groupsPerSampler {
		t.Errorf("the audit: %+v", audit)
	}
	if roles := must(c.stored.Status(t.Context())).GroupsByRole; len(roles) != 3 {
		t.Errorf("the roles that acted: %v", roles)
	}
	figures := c.figures(t.Context())
	if trained := figures["trained_tokens_per_hour"]; trained <= 0 || trained > figures["sampled_tokens_per_hour"] {
		t.Errorf("the tokens that were trained are not among those that were sampled: %v", figures)
	}
}
