package workers_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.temporal.io/api/enums/v1"

	"github.com/marsflow/marsflow/internal/queues"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/scripted"
	"github.com/marsflow/marsflow/recipes"
	"github.com/marsflow/marsflow/recipes/recipetest"
	"github.com/marsflow/marsflow/workers"
	"github.com/marsflow/marsflow/workflows"
)

// historyLimit is 1/200 of Temporal's own.
const historyLimit = 256

var lowLimits = map[string]any{"limit.historyCount.error": historyLimit, "limit.historyCount.suggestContinueAsNew": 40}

// runEvents counts the events in the Run's histories that have ended in continue-as-new.
func (h *harness) runEvents() (events int64) {
	for _, execution := range h.listWorkflows("WorkflowType = 'Run' AND ExecutionStatus = 'ContinuedAsNew'") {
		events += execution.HistoryLength
	}
	return events
}

// sampleThroughFirstStep makes every group after the first uniform, so episodes go on for as long as step 1 takes.
func (h *harness) sampleThroughFirstStep() (end func()) {
	var ended atomic.Bool
	h.ServerSettings = lowLimits
	h.Reply = func(prompt string, row int) string {
		if problemOf(prompt) > 0 && !ended.Load() {
			return "0"
		}
		return scripted.Mixed(prompt, row)
	}
	return func() {
		h.Until("the Run has had twice the events that a history may hold", func() bool { return h.runEvents() > 2*historyLimit })
		if step := h.Status().Step; step != 0 {
			h.t.Fatalf("it is at step %d already", step)
		}
		ended.Store(true)
	}
}

var twoSmallSteps = []string{"training.steps=2", "training.groups_per_step=1", "training.patience=10000"}

func TestAStepOutlastsTheHistoryLimit(t *testing.T) {
	h := newHarness(t, "grpo", 10000, twoSmallSteps...)
	end, gate := h.sampleThroughFirstStep(), recipetest.NewGate(t)
	var attempts atomic.Int32
	h.Training = func(ctx context.Context, _ int, _ rl.Update) error {
		attempts.Add(1)
		return gate.Wait(ctx)
	}
	h.Start()
	end()
	gate.Open()
	if status := h.Finish(); status.Step != 2 || attempts.Load() != 2 {
		t.Errorf("%d steps took %d attempts", status.Step, attempts.Load())
	}
	h.requireNoRepeats()
}

func TestAWaitForATrainerOutlastsTheHistoryLimit(t *testing.T) {
	h := newHarness(t, "grpo", 10000, twoSmallSteps...)
	end := h.sampleThroughFirstStep()
	var trainer workers.Options
	h.Configure = func(options *workers.Options) {
		trainer = *options
		options.Pools, trainer.Pools = []string{workers.Control, workers.Sampler, workers.Tools}, []string{workers.Trainer}
	}
	h.Start()
	end()
	defer must(workers.Start(h.Client, trainer)).Stop()
	h.Finish()
}

func TestTwoAgentsWhoseStepsAlwaysOverlapOutlastTheHistoryLimit(t *testing.T) {
	t.Parallel()
	const steps = 16
	pair := &recipes.Recipe{Name: "pair", Roles: []recipes.Role{{Name: "left"}, {Name: "right"}}, Episode: func(e recipes.Episode) error {
		return e.Parallel(2, func(e recipes.Episode, i int) error {
			role := []string{"left", "right"}[i]
			_, err := e.Sample(recipes.GroupRequest{Name: role, Role: role}, recipes.RunReward)
			return err
		})
	}}
	h := &harness{t: t, Run: recipetest.New(t, pair, 1000, fmt.Sprint("training.steps=", steps), "training.groups_per_step=1",
		"training.max_staleness=100", "agents.other.model=scripted/model", "agents.other.queue=other",
		"roles.left.agent=policy", "roles.right.agent=other")}
	h.ServerSettings = lowLimits
	h.Configure = func(options *workers.Options) { options.Queues = []string{"", "other"} }
	var begun atomic.Int32
	var over atomic.Bool
	h.Training = func(ctx context.Context, step int, _ rl.Update) error { // it ends only once a later one has begun
		over.CompareAndSwap(false, step == steps)
		for mine := begun.Add(1); begun.Load() == mine && !over.Load() && sleep(ctx, 5*time.Millisecond) == nil; {
		}
		return ctx.Err()
	}
	status := h.Train()
	if status.Step != steps || status.Agents["other"].Step < steps-1 || status.Agents["policy"].Step < steps-1 {
		t.Errorf("got %+v", status.Agents)
	}
	h.Until("the histories are listed, with twice the events that one may hold", func() bool { return h.runEvents() > 2*historyLimit })
}

func TestAnEpisodeThatOutgrowsAHistoryStopsTheRunWithTheCause(t *testing.T) {
	h := newRunOf(t, "tree-search", "tree_search.nodes=60")
	h.ServerSettings = lowLimits
	err := h.trainToError()
	if reason := h.Status().Reason; err == nil || !strings.Contains(reason, "episode-0 is too large for Temporal: Workflow history count exceeds limit") {
		t.Errorf("got %v, and the reason %q", err, reason)
	}
}

func TestAStepWhoseWorkflowDiesIsAskedForAgain(t *testing.T) {
	h := newHarness(t, "grpo", 100, "training.schedule=lockstep")
	gate := h.holdTraining(1)
	h.Start()
	h.Until("the step has begun", func() bool { return gate.Waiting.Load() == 1 })
	check(h.Client.TerminateWorkflow(t.Context(), queues.StepID(h.Stored.Ref(0), "policy", 1), "", "it dies"))
	h.Until("the trainer has given it up", func() bool { return gate.Waiting.Load() == 0 })
	gate.Open()
	if status := h.Finish(); status.Groups.Trained != 2 {
		t.Errorf("got %+v", status.Groups)
	}
}

func TestNewSettingsReachARunInTheMiddleOfAStep(t *testing.T) {
	h := newHarness(t, "grpo", 100, "training.steps=5", "training.schedule=lockstep")
	gate := h.holdTraining(2)
	first := h.Start().GetRunID()
	h.Until("step 2 has begun", func() bool { return gate.Waiting.Load() == 1 })
	h.revise("training.steps=1")
	check(workflows.NotifyRevision(t.Context(), h.Client, h.Stored.Ref(1)))
	h.Until("the Run has continued as new", func() bool {
		described := must(h.Client.DescribeWorkflowExecution(t.Context(), h.id(), first))
		return described.WorkflowExecutionInfo.Status == enums.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW
	})
	gate.Open()
	if status := h.Finish(); status.Step != 2 { // it does not end under a step, which would then commit after its end
		t.Errorf("it ended at step %d", status.Step)
	}
}

// docs/long-runs.md gives these figures.
func TestTheActionsThatAnEpisodeAndAStepCost(t *testing.T) {
	h := newHarness(t, "grpo", 100, "training.schedule=lockstep")
	h.Train()
	actions := func(id string) (count int) {
		events := h.Client.GetWorkflowHistory(t.Context(), id, "", true, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT)
		var locally []int64 // the workflow tasks with local activities, each of which is one action
		for events.HasNext() {
			event := must(events.Next())
			if marker := event.GetMarkerRecordedEventAttributes(); marker.GetMarkerName() == "LocalActivity" {
				locally = append(locally, marker.WorkflowTaskCompletedEventId)
				count += strings.Count(string(marker.Details["data"].Payloads[0].Data), `"signalRun"`)
			}
			count += map[enums.EventType]int{
				enums.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED: 2, // as a child
				enums.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED:    1, enums.EVENT_TYPE_TIMER_STARTED: 1,
				enums.EVENT_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED: 1,
			}[event.EventType]
		}
		return count + len(slices.Compact(locally))
	}
	episode, step := actions(queues.EpisodeID(h.Stored.Ref(0), 0)), actions(queues.StepID(h.Stored.Ref(0), "policy", 1))
	if episode != 5 || step != 5 {
		t.Errorf("an episode costs %d actions, and a step %d", episode, step)
	}
}

func sleep(ctx context.Context, length time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(length):
		return nil
	}
}
