package runs

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/marsflow/marsflow/internal/rl"
)

// Status is what `status --json` prints.
type Status struct {
	Run           string                 `json:"run"`
	State         State                  `json:"state"`
	Reason        string                 `json:"reason,omitempty"`
	Recipe        string                 `json:"recipe"`
	Supervised    bool                   `json:"supervised,omitempty"` // its steps have a loss, and no reward
	Step          int                    `json:"step"`
	TargetSteps   int                    `json:"target_steps"`
	Agents        map[string]AgentStatus `json:"agents"`
	Episodes      int                    `json:"episodes"` // that have ended
	Groups        Counts                 `json:"groups"`
	GroupsByRole  map[string]*Counts     `json:"groups_by_role"`
	Steps         []Step                 `json:"steps"`
	Evals         []EvalResult           `json:"evals"`
	Warnings      []Warning              `json:"warnings"`
	RecipeMetrics map[string]float64     `json:"recipe_metrics,omitempty"` // over the whole run
	Habits
	// Pools covers the recent steps. Runs of earlier releases have none.
	Pools  []Pool  `json:"pools,omitempty"`
	Advice *Advice `json:"pool_advice,omitempty"`

	// These are known only while the run's Temporal server can be reached.
	WaitingFor []string `json:"waiting_for,omitempty"`
	Link       string   `json:"link,omitempty"`
}

// AgentStatus is how far an agent is.
type AgentStatus struct {
	Step int `json:"step"`
	// Unsaved counts its steps since the optimiser's state was saved. A trainer that starts now replays them.
	Unsaved int `json:"unsaved_steps,omitempty"`
}

// Counts says where the groups went. Sealed is the sum of the others.
type Counts struct {
	Sealed   int `json:"sealed"`
	Trained  int `json:"trained"`
	Uniform  int `json:"uniform"`
	Stale    int `json:"stale"`
	Failed   int `json:"failed"`
	Excluded int `json:"excluded"`
	Pending  int `json:"pending"`
}

// Add counts a sealed group.
func (c *Counts) Add(state GroupState) {
	c.Sealed++
	counts := map[GroupState]*int{
		Trained: &c.Trained, Uniform: &c.Uniform, Stale: &c.Stale, FailedGroup: &c.Failed, Excluded: &c.Excluded,
	}
	*cmp.Or(counts[state], &c.Pending)++
}

func (c Counts) String() string {
	return fmt.Sprintf("%d sealed: %d trained, %d uniform, %d stale, %d failed, %d excluded, %d pending",
		c.Sealed, c.Trained, c.Uniform, c.Stale, c.Failed, c.Excluded, c.Pending)
}

// Step is the summary of a commit. Its means cover every group since the step before, trained or not.
type Step struct {
	Agent            string             `json:"agent"`
	Step             int                `json:"step"`
	Time             time.Time          `json:"time"`
	Seconds          float64            `json:"seconds"`
	CompletionTokens int                `json:"completion_tokens"`
	Reward           map[string]float64 `json:"reward"` // by role, as are the next two
	Length           map[string]float64 `json:"length"`
	Truncated        map[string]float64 `json:"truncated"`
	Metrics          map[string]float64 `json:"metrics,omitempty"`
	Staleness        float64            `json:"staleness"`
	Replay           *Replay            `json:"replay,omitempty"`
	RecipeMetrics    map[string]float64 `json:"recipe_metrics,omitempty"`
	Team             Teamwork           `json:"teamwork,omitzero"`
	Habits
	rl.Report
}

// Summary returns the commit as a status shows it.
func (c Commit) Summary() Step {
	return Step{
		Agent: c.Agent, Step: c.Step, Time: c.Time, Seconds: c.Seconds, CompletionTokens: c.CompletionTokens,
		Reward: Means(c.Tally, RewardOf), Length: Means(c.Tally, LengthOf), Truncated: Means(c.Tally, TruncatedOf),
		Metrics: Means(c.Tally, MetricOf), Staleness: c.Staleness, Replay: c.Replay, Report: c.Report,
		RecipeMetrics: Means(OwnMetrics(c.Tally), ""), Team: teamworkOf(c.Tally), Habits: habitsOfStep(c.Tally),
	}
}

// Status reads a run's progress from the store, with every step.
func (r *Run) Status(ctx context.Context) (Status, error) { return r.status(ctx, true) }

// BriefStatus is Status with only the recent steps. Its cost does not grow with the run.
func (r *Run) BriefStatus(ctx context.Context) (Status, error) { return r.status(ctx, false) }

func (r *Run) status(ctx context.Context, everyStep bool) (Status, error) {
	event, err := r.LastEvent(ctx)
	if err != nil {
		return Status{}, err
	}
	setup, _, err := r.LatestSetup(ctx)
	if err != nil {
		return Status{}, err
	}
	ledger, err := r.Ledger(ctx)
	if err != nil {
		return Status{}, err
	}
	if ledger.newRecords >= 5*summaryEvery { // no worker has kept its summary, as under an earlier release
		_ = r.SaveSummary(ctx, ledger) // this user may only be allowed to read
	}
	s := Status{
		Run: r.Name, State: event.State, Reason: event.Reason, Recipe: setup.Settings.Recipe,
		TargetSteps: setup.Settings.Training.Steps, Episodes: ledger.Ended,
		Agents: map[string]AgentStatus{}, Steps: []Step{}, Supervised: setup.Settings.Supervised(),
	}
	for _, agent := range setup.Settings.AgentNames() {
		history := ledger.Agents[agent]
		_, unsaved, err := r.LastSaved(ctx, agent, history.Step)
		if err != nil {
			return Status{}, err
		}
		s.Agents[agent] = AgentStatus{history.Step, len(unsaved)}
		s.Step = max(s.Step, history.Step)
		if everyStep {
			earlier, err := r.earlierSteps(ctx, agent, history)
			if err != nil {
				return Status{}, err
			}
			s.Steps = append(s.Steps, earlier...)
		}
		s.Steps = append(s.Steps, history.Steps...)
	}
	slices.SortStableFunc(s.Steps, func(a, b Step) int { return a.Step - b.Step })

	whole := ledger.Totals()
	s.Groups, s.GroupsByRole = whole.Groups, whole.ByRole
	s.RecipeMetrics, s.Habits = Means(OwnMetrics(whole.Tally), ""), habitsOf(whole.Tally)
	uncounted := slices.DeleteFunc(slices.Clone(ledger.Groups), func(g Group) bool { return ledger.IsNamed(g.ID) })
	s.Warnings = append([]Warning{}, RecentWarnings(r.Manifest, ledger.Recent, uncounted)...)
	s.Warnings = append(s.Warnings, r.FormatWarnings(setup.Settings)...)
	steps := stepsForPools(s.Steps)
	if s.Pools, err = r.pools(ctx, steps); err != nil {
		return Status{}, err
	}
	s.Advice = advise(s.Pools, setup.Settings, len(steps)-1, staleShare(ledger.Recent))
	s.Evals, err = r.ScheduledResults(ctx, nil)
	return s, err
}

// The names that every run's tallies have. Each is followed by a role's name, or by that of a reward's metric.
const (
	RewardOf    = "reward/"
	LengthOf    = "length/"
	TruncatedOf = "truncated/"
	UnscoredOf  = "unscored/"
	OutscoredOf = "outscored/" // finished replies that earned less than a cut-off one is given
	MetricOf    = "metric/"
)

// OwnMetrics returns the part of a tally that its recipe has added.
func OwnMetrics(tally rl.Tally) rl.Tally {
	own := maps.Clone(tally)
	for _, prefix := range []string{RewardOf, LengthOf, TruncatedOf, UnscoredOf, OutscoredOf, MetricOf} {
		maps.DeleteFunc(own, func(name string, _ rl.Mean) bool { return strings.HasPrefix(name, prefix) })
	}
	return own
}

// Means returns the means whose names start with a prefix, by the rest of their names.
func Means(tally rl.Tally, prefix string) map[string]float64 {
	means := map[string]float64{}
	for name, mean := range tally {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			means[rest] = mean.Value()
		}
	}
	return means
}
