package runs

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/marsflow/marsflow/internal/config"
)

// Advice says what holds a run back, as far as the pools' figures show.
type Advice struct {
	Pool    string `json:"pool,omitempty"` // to add to, if that would help
	Message string `json:"message"`
}

const (
	fewestStepsToAdvise = 3
	// A pool is saturated from this share of the time, and its batches are full from the next.
	saturated, fullBatch = 0.9, 0.8
	// Waiting matters from this share of the samplers' tasks' own time, and so do stale groups among the trainable.
	notableShare = 0.2
)

// advise returns nil where the figures are too few, or show no one limit.
func advise(pools []Pool, settings *config.Settings, steps int, stale float64) *Advice {
	sampler, trainer := busiest(pools, "sampler"), busiest(pools, "trainer")
	if steps < fewestStepsToAdvise || trainer.Workers == 0 || sampler.Workers == 0 && !settings.Supervised() {
		return nil
	}
	say := func(pool, format string, args ...any) *Advice { return &Advice{pool, fmt.Sprintf(format, args...)} }
	waits := func(p Pool) bool { return p.Busy >= saturated && p.work.Waited > notableShare*sampler.work.Running }
	tools := busiest(pools, "tools", "user-code")
	// An agent takes one step at a time, so any further trainers only take turns.
	stepping := trainer.Busy * max(float64(trainer.Workers)/float64(len(settings.TrainedAgents())), 1)
	switch {
	case !settings.Supervised() && waits(tools) && tools.work.Waited > sampler.work.Waited && stepping < saturated:
		return say(tools.Name, "Add workers to the pool %s: rewards and tools wait for one.", tools.Name)
	case shareDevice(sampler, trainer):
		return say("", "The sampler and the trainer share a device, so these figures cannot say which needs more.")
	case settings.Training.Schedule == config.Lockstep && !settings.Supervised():
		return say("", "Under training.schedule: lockstep, the samplers and the trainer wait for each other. "+
			"With pipelined, they would work at the same time.")
	case stepping >= saturated:
		return say(trainer.Name, "Add devices to the pool %s: one step follows another with hardly a pause. "+
			"A second worker would not help an agent, which takes one step at a time.", trainer.Name)
	case settings.Supervised():
		return nil
	case stale > notableShare:
		return say("", "%.0f%% of the recent groups were dropped as stale, though the trainer has time to spare. "+
			"Raise training.max_staleness before you add to any pool.", 100*stale)
	case waits(sampler):
		return say(sampler.Name, "Add workers to the pool %s: groups wait for one.", sampler.Name)
	case sampler.Full >= fullBatch:
		return say(sampler.Name, "Add workers to the pool %s, whose batches are full, "+
			"and raise training.episodes in proportion.", sampler.Name)
	case sampler.Full > 0 && sampler.work.Waited <= notableShare*sampler.work.Running && stepping < fullBatch:
		return say("", "The samplers have room for more replies, and the trainer has time to spare. "+
			"Raise training.episodes before you add to any pool.")
	}
	return nil
}

// busiest chooses among the pools whose names start in one of some ways. It has no workers if there is none.
func busiest(pools []Pool, prefixes ...string) (found Pool) {
	for _, pool := range pools {
		named := slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(pool.Name, prefix) })
		if named && pool.Busy >= found.Busy {
			found = pool
		}
	}
	return found
}

// shareDevice takes auto to be every device of its machine.
func shareDevice(a, b Pool) bool {
	for _, one := range a.devices {
		for _, other := range b.devices {
			anyDevice := path.Base(one) == "auto" || path.Base(other) == "auto"
			if one == other || anyDevice && path.Dir(one) == path.Dir(other) {
				return true
			}
		}
	}
	return false
}

// staleShare is of the groups that some commits trained or dropped.
func staleShare(commits map[string][]Commit) float64 {
	var dropped, trained int
	for _, ofAgent := range commits {
		for _, commit := range ofAgent {
			dropped, trained = dropped+len(commit.Dropped), trained+len(commit.Trained)
		}
	}
	return float64(dropped) / float64(max(dropped+trained, 1))
}
