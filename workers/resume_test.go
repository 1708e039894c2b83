package workers

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"

	"github.com/marsflow/marsflow/activities"
	"github.com/marsflow/marsflow/internal/config"
	"github.com/marsflow/marsflow/internal/queues"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/runs"
	"github.com/marsflow/marsflow/internal/scripted"
	"github.com/marsflow/marsflow/workflows"
)

func problemOf(prompt string) (number int) {
	_, _ = fmt.Sscanf(strings.Split(prompt, "|")[1], "p%d", &number)
	return number
}

func (h *harness) trained(steps int) (ids []string) {
	for step := 1; step <= steps; step++ {
		ids = append(ids, h.commit(step).Trained...)
	}
	slices.Sort(ids)
	return ids
}

func solverGroups(episodes ...int) (ids []string) {
	for _, episode := range episodes {
		ids = append(ids, runs.GroupID(episode, "solver"))
	}
	return ids
}

// R1.
func TestSampledGroupsSurviveACrashAndAreTrainedOnce(t *testing.T) {
	h := newHarness(t, config.GRPO, 100, "training.steps=4", "training.episodes=8")
	h.holdDecoding(func(prompt string) bool { return problemOf(prompt) >= 8 })
	training := h.holdTraining(2)
	h.start()
	h.until("8 are sampled and 2 trained", func() bool { g := h.status().Groups; return g.Sealed == 8 && g.Trained == 2 })
	h.crash()
	training.open()
	h.finish(h.start())
	if got := h.trained(4); !slices.Equal(got, solverGroups(0, 1, 2, 3, 4, 5, 6, 7)) {
		t.Errorf("trained %v", got)
	}
	h.requireNoRepeats()
}

// R2.
func TestTheSolverIsNotSampledAgainAfterACrashBeforeItsVerifier(t *testing.T) {
	h := newHarness(t, config.MarsRL, 100, "training.steps=1", "training.episodes=1", "training.schedule=lockstep", "training.groups_per_step=1")
	verifiers := h.holdDecoding(func(prompt string) bool { return strings.HasPrefix(prompt, "verifier") })
	h.start()
	h.until("both Verifiers are due", func() bool { return verifiers.waiting.Load() == 2 })
	h.crash()
	verifiers.open()
	h.finish(h.start())
	if got := h.decoded(); !slices.Equal(got, []string{"solver|p0", "verifier|p0|0", "verifier|p0|1"}) {
		t.Errorf("decoded %v", got)
	}
}

// R3.
func TestARestartAtTheEndOfAnEpochRunsTheNext(t *testing.T) {
	h := newHarness(t, config.GRPO, 4, "training.steps=2", "training.schedule=lockstep", "data.shuffle=true")
	h.finish(h.start())
	h.revise("training.steps=4")
	h.finish(h.start())
	want := []string{"solver|p0", "solver|p0", "solver|p1", "solver|p1", "solver|p2", "solver|p2", "solver|p3", "solver|p3"}
	if got := h.decoded(); !slices.Equal(got, want) {
		t.Errorf("decoded %v", got)
	}
}

// R4.
func TestAStaleGroupIsCountedAndNotRepeatedAfterARestart(t *testing.T) {
	h := newHarness(t, config.GRPO, 1000, "training.steps=6", "training.groups_per_step=1", "training.max_staleness=1")
	slow := h.holdDecoding(func(prompt string) bool { return problemOf(prompt) == 0 })
	var hold atomic.Bool
	held := newGate(t)
	hold.Store(true)
	h.model.Training = func(ctx context.Context, step int, _ rl.Update) error {
		if step == 3 {
			slow.open()
			h.until("the slow episode ends", func() bool { _, err := h.run.Episode(ctx, 0); return err == nil })
		} else if step == 6 && hold.Load() {
			return held.wait(ctx)
		}
		return nil
	}
	h.start()
	h.until("step 6 is due", func() bool { return held.waiting.Load() == 1 })
	h.until("all that was decoded is sealed", func() bool { return h.status().Groups.Sealed == len(h.decoded()) })
	hold.Store(false)
	h.crash()
	status := h.finish(h.start())
	ledger := must(h.run.Ledger(t.Context()))
	if first := ledger.Groups[0]; first.ID != runs.GroupID(0, "solver") || first.State != runs.Stale || status.Groups.Stale == 0 {
		t.Errorf("got %+v and %+v", first, status.Groups)
	}
	h.requireNoRepeats()
}

// R5.
func TestARestartAdmitsNoMoreWorkThanBefore(t *testing.T) {
	h := newHarness(t, config.GRPO, 1000, "training.steps=60", "training.groups_per_step=1")
	training := h.holdTraining(51)
	settled := func() bool {
		var open []string
		answer, err := h.client.QueryWorkflow(t.Context(), h.id(), "", "children")
		return training.waiting.Load() == 1 && err == nil && answer.Get(&open) == nil && len(open) == 0
	}
	h.start()
	h.until("the run waits for step 51", settled)
	before := len(h.decoded())
	h.crash()
	h.start()
	h.until("the run waits for step 51 again", settled)
	if after := len(h.decoded()); after != before {
		t.Errorf("%d groups were sampled before the restart, and %d after it", before, after)
	}
	training.open()
}

// R6.
func TestUniformGroupsDoNotFillOrStallABatch(t *testing.T) {
	for _, schedule := range []string{"pipelined", "lockstep"} {
		t.Run(schedule, func(t *testing.T) {
			h := newHarness(t, config.GRPO, 100, "training.steps=2", "training.schedule="+schedule)
			h.model.Reply = func(prompt string, row int) string { return scripted.Mixed(prompt, row*(problemOf(prompt)%2)) }
			status := h.finish(h.start())
			for _, id := range h.trained(2) {
				if runs.EpisodeOf(id)%2 == 0 {
					t.Errorf("the uniform group %s was trained", id)
				}
			}
			if status.Groups.Trained != 4 || status.Groups.Uniform < 3 || status.Steps[0].Reward["solver"] <= 0.5 {
				t.Errorf("got %+v and %+v", status.Groups, status.Steps)
			}
		})
	}
}

// R9.
func TestARunThatCannotLearnStopsWithADiagnosisAndResumes(t *testing.T) {
	h := newHarness(t, config.GRPO, 100, "training.steps=1", "training.patience=6")
	var able atomic.Bool
	h.model.Reply = func(prompt string, row int) string {
		if able.Load() {
			return scripted.Mixed(prompt, row)
		}
		return "0"
	}
	err := h.await(h.start())
	if status := h.status(); err == nil || status.State != runs.Failed || !strings.Contains(status.Reason, "same reward") || status.Groups.Sealed > 8 {
		t.Fatalf("got %v and %+v", err, status)
	}
	able.Store(true)
	h.finish(h.start())
}

func TestARunSaysWhyItStandsStillBeforeItGivesUp(t *testing.T) {
	h := newHarness(t, config.GRPO, 100, "training.steps=1", "training.groups_per_step=1", "training.episodes=1", "training.patience=12")
	h.model.Reply = func(string, int) string { return "0" }
	var groups atomic.Int32
	goOn := make(chan struct{})
	h.model.Decoding = func(ctx context.Context, _ string, _ rl.Decoding) error {
		if groups.Add(1) >= 3 {
			select {
			case <-goOn:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	}
	h.start()
	notice := func() (text string) {
		check(must(h.client.QueryWorkflow(t.Context(), h.id(), "", workflows.DroughtQuery)).Get(&text))
		return text
	}
	h.until("two groups are sealed", func() bool { return groups.Load() == 3 })
	if text := notice(); text != "" {
		t.Errorf("after 2 groups of 12, got %q", text)
	}
	goOn <- struct{}{}
	h.until("it names the cause", func() bool { return strings.Contains(notice(), "the same reward") })
}

func TestARunWhoseRewardKeepsFailingStopsWithTheCause(t *testing.T) {
	h := newHarness(t, config.GRPO, 100, "training.patience=4", "reward.kind=command", "reward.command=echo no licence >&2; exit 1")
	err := h.await(h.start())
	if status := h.status(); err == nil || !strings.Contains(status.Reason, "no licence") || status.Groups.Failed != status.Groups.Sealed {
		t.Fatalf("got %v and %+v", err, status)
	}
}

func TestRepeatedNaNStopsTheRunAndCommitsNothing(t *testing.T) {
	h := newHarness(t, config.GRPO, 100)
	h.model.Training = func(context.Context, int, rl.Update) error { return rl.ErrNotFinite }
	err := h.await(h.start())
	if status := h.status(); err == nil || status.State != runs.Failed || status.Step != 0 || !strings.Contains(status.Reason, "not finite") {
		t.Fatalf("got %v and %+v", err, status)
	}
}

// H1.
func TestGroupsThatAFrozenTrainerCommitsCountAsTrained(t *testing.T) {
	h := newHarness(t, config.GRPO, 100, "training.steps=2", "training.episodes=4")
	h.holdDecoding(func(prompt string) bool { return problemOf(prompt) >= 4 })
	training := h.holdTraining(1)
	h.start()
	h.until("4 groups are sealed", func() bool { return h.status().Groups.Sealed == 4 })
	h.crash()
	started := h.start() // it asks for step 1 with the groups 0 and 1
	h.until("the new step 1 is under way", func() bool { return training.waiting.Load() == 1 })

	frozen := &activities.Activities{Store: h.root, Trainer: &scripted.Model{}, Log: slog.New(slog.DiscardHandler)}
	late := must(h.run.Training().Groups(t.Context(), solverGroups(2, 3)))
	must(frozen.TrainStep(t.Context(), activities.StepRequest{Run: h.run.Ref(0), Agent: "policy", Step: 1, Train: late}))
	training.open()
	h.finish(started)
	if first, second := h.commit(1).Trained, h.commit(2).Trained; !slices.Equal(first, solverGroups(2, 3)) || !slices.Equal(second, solverGroups(0, 1)) {
		t.Errorf("trained %v and then %v", first, second)
	}
}

// H3.
func TestAGroupIsTrainedThoughItsEpisodeDiedBeforeTellingOfIt(t *testing.T) {
	h := newHarness(t, config.GRPO, 100, "training.steps=1", "training.schedule=lockstep")
	var killed atomic.Bool
	h.around = func(verb, key string, proceed func() error) error {
		err := proceed()
		if verb == "create" && strings.HasSuffix(key, "00000000/solver.parquet") && !killed.Swap(true) {
			return errors.Join(err, h.client.TerminateWorkflow(t.Context(), queues.EpisodeID(h.run.Ref(0), 0), "", "test"))
		}
		return err
	}
	h.boot()
	h.finish(h.start())
	if got := h.trained(1); !killed.Load() || !slices.Equal(got, solverGroups(0, 1)) {
		t.Errorf("trained %v", got)
	}
	h.requireNoRepeats()
}

// H6.
func TestAStepIsKeptWhileItsEvaluationWaitsAndIfItScoresBest(t *testing.T) {
	h := newHarness(t, config.GRPO, 1, "training.steps=8", "training.schedule=lockstep", "data.eval=/eval.jsonl", "eval.every=2", "checkpoints.keep=1", "checkpoints.keep_every=5")
	evals := newGate(t)
	h.model.Decoding = func(ctx context.Context, _ string, d rl.Decoding) error {
		if len(d.Rows) == 1 {
			return evals.wait(ctx)
		}
		return nil
	}
	kept := func() (steps []int) {
		for step := 1; step <= 8; step++ {
			if h.run.CheckKept(t.Context(), "policy", step) == nil {
				steps = append(steps, step)
			}
		}
		return steps
	}
	started := h.start()
	h.until("step 7 is pruned", func() bool { return h.run.CheckKept(t.Context(), "policy", 7) != nil })
	if got := kept(); !slices.Equal(got, []int{2, 4, 5, 6, 8}) {
		t.Errorf("while evaluations wait, %v are kept", got)
	}
	must(h.run.PutEvalResult(t.Context(), runs.EvalResult{ID: runs.ScheduledEval(4), Step: 4, Versions: map[string]int{"policy": 4}, Score: new(2.0)}))
	evals.open()
	if status := h.finish(started); len(status.Evals) != 5 || !slices.Equal(kept(), []int{4, 5, 8}) {
		t.Errorf("after %d evaluations, %v are kept", len(status.Evals), kept())
	}
	if audit := must(h.run.Audit(t.Context())); audit.Kept != 3 || audit.Pruned != 5 {
		t.Errorf("got %+v", audit)
	}
}

func TestContinueAsNewKeepsEpisodesInFlight(t *testing.T) {
	h := newHarness(t, config.GRPO, 1000, "training.steps=8", "training.episodes=3", "training.max_staleness=100")
	h.input.HistoryEvents = 50
	slow := h.holdDecoding(func(prompt string) bool { return problemOf(prompt) == 0 })
	training := h.holdTraining(6)
	started := h.start()
	first := started.GetRunID()
	h.until("step 6 is due", func() bool { return training.waiting.Load() == 1 })
	described := must(h.client.DescribeWorkflowExecution(t.Context(), h.id(), first))
	if state := described.WorkflowExecutionInfo.Status; state != enums.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW || slow.waiting.Load() != 1 {
		t.Fatalf("the first execution is %v, with %d slow episodes", state, slow.waiting.Load())
	}
	slow.open()
	h.until("the slow episode ends", func() bool { _, err := h.run.Episode(t.Context(), 0); return err == nil })
	training.open()
	if h.finish(started); !slices.Contains(h.trained(8), runs.GroupID(0, "solver")) {
		t.Errorf("trained %v", h.trained(8))
	}
	h.requireNoRepeats()
}

func TestACancelStopsTheRunAndItsEpisodesResumably(t *testing.T) {
	h := newHarness(t, config.GRPO, 100, "training.steps=2", "training.schedule=lockstep")
	second := h.holdDecoding(func(prompt string) bool { return problemOf(prompt) >= 2 })
	started := h.start()
	h.until("the second wave is decoding", func() bool { return second.waiting.Load() == 2 })
	check(h.client.CancelWorkflow(t.Context(), h.id(), ""))
	if err := h.await(started); !temporal.IsCanceledError(err) || h.status().State != runs.Stopped {
		t.Fatalf("got %v, and the run is %s", err, h.status().State)
	}
	h.until("the samplers are idle", func() bool { return second.waiting.Load() == 0 })
	second.open()
	h.finish(h.start())
	h.requireNoRepeats()
}

func TestARunningRunTakesUpNewSettings(t *testing.T) {
	h := newHarness(t, config.GRPO, 1000, "training.steps=1000")
	h.holdDecoding(func(prompt string) bool { return problemOf(prompt) >= 2 })
	started := h.start()
	h.until("step 1 is committed", func() bool { return h.status().Step == 1 })
	h.revise("training.steps=1")
	if status := h.finish(started); status.Step != 1 {
		t.Errorf("it ended at step %d", status.Step)
	}
}
