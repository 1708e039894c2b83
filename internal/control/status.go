package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"

	"github.com/marsflow/marsflow/internal/queues"
	"github.com/marsflow/marsflow/internal/runs"
	"github.com/marsflow/marsflow/internal/store"
	"github.com/marsflow/marsflow/workflows"
)

const (
	askTimeout = 3 * time.Second
	// Work that no worker has taken for so long is reported as waited for.
	patience = 5 * time.Second
	// So many of a run's workflows are looked at to see what it waits for.
	inspected = 24
)

// Status reads a run's progress from the store, and adds what its server knows if that can be reached.
func (e *Env) Status(ctx context.Context, name string) (runs.Status, error) {
	_, run, err := e.openRun(ctx, name)
	if err != nil {
		return runs.Status{}, err
	}
	s, err := e.observe(ctx, name)
	if err != nil {
		e.sayf("This is the store's record alone: %v", err)
	} else if s != nil {
		defer s.close()
	}
	return e.status(ctx, s, run)
}

// Statuses returns the status of every run in the store.
func (e *Env) Statuses(ctx context.Context) ([]runs.Status, error) {
	root, err := e.openStore(ctx)
	if err != nil {
		return nil, err
	}
	names, err := runs.Names(ctx, root)
	all := []runs.Status{}
	for _, name := range names {
		if _, err := runs.Open(ctx, root, name); errors.Is(err, store.ErrNotFound) { // its creation was cut short
			continue
		}
		status, err := e.Status(ctx, name)
		if err != nil {
			status = runs.Status{Run: name, State: "unreadable", Reason: err.Error()}
		}
		all = append(all, status)
	}
	return all, cmp.Or(err, ctx.Err())
}

// status asks whether the run is alive before it reads the store, so that one which ends meanwhile does not look interrupted.
func (e *Env) status(ctx context.Context, s *session, run *runs.Run) (runs.Status, error) {
	alive, known := e.alive(ctx, s, run)
	status, err := run.Status(ctx)
	switch {
	case err != nil || !known:
	case alive:
		status.State, status.Reason = runs.Running, ""
		status.Link, status.WaitingFor = s.link(workflowID(run)), s.waitingFor(ctx, workflowID(run))
	case status.State == runs.Running:
		status.State, status.Reason = runs.Interrupted, "nothing is running it; go on with: marsflow resume "+run.Name
	}
	return status, err
}

// alive reports whether a run's workflow is running, if there is a way to tell.
func (e *Env) alive(ctx context.Context, s *session, run *runs.Run) (alive, known bool) {
	if s != nil {
		running, err := s.running(ctx, workflowID(run))
		return running, err == nil
	}
	_, private := os.Stat(e.privateFolder(run.Name))
	_, served := os.Stat(e.serveFolder())
	return false, e.Temporal == "" && (private == nil || served == nil) // it was run in this home, where no server is left
}

func (s *session) running(ctx context.Context, workflowID string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	gone := func() bool { return s.private && !held(s.folder) }
	if gone() {
		return false, nil
	}
	described, err := s.DescribeWorkflowExecution(ctx, workflowID, "")
	if _, missing := errors.AsType[*serviceerror.NotFound](err); missing || err != nil && gone() {
		return false, nil
	}
	status := described.GetWorkflowExecutionInfo().GetStatus()
	return status == enums.WORKFLOW_EXECUTION_STATUS_RUNNING || status == enums.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW, err
}

// waitingFor names why a run has nothing to train on, the pools that leave its work lying, and the activities that keep failing.
func (s *session) waitingFor(ctx context.Context, root string) []string {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	idle, busy, failures := map[string]bool{}, map[string]bool{}, map[string]string{}
	var waits []string
	for ids, i := []string{root}, 0; i < min(len(ids), inspected); i++ {
		described, err := s.DescribeWorkflowExecution(ctx, ids[i], "")
		if err != nil {
			continue
		}
		if task := described.GetPendingWorkflowTask(); task != nil && time.Since(task.GetOriginalScheduledTime().AsTime()) > patience {
			idle[queues.Control] = true
		} else if described.GetWorkflowExecutionInfo().GetType().GetName() == "Run" {
			ids = append(ids, s.children(ctx, root)...)
			if drought := askRun[string](ctx, s, root, workflows.DroughtQuery); drought != "" {
				waits = append(waits, drought)
			}
		}
		for _, child := range described.GetPendingChildren() {
			if !slices.Contains(ids, child.GetWorkflowId()) {
				ids = append(ids, child.GetWorkflowId())
			}
		}
		for _, activity := range described.GetPendingActivities() {
			queue, failure := activity.GetActivityOptions().GetTaskQueue().GetName(), activity.GetLastFailure()
			if failure.GetApplicationFailureInfo() != nil && activity.GetAttempt() > 2 {
				failures[activity.GetActivityType().GetName()] = failure.GetMessage()
			}
			if activity.GetState() != enums.PENDING_ACTIVITY_STATE_SCHEDULED {
				busy[queue] = true
			} else if time.Since(activity.GetScheduledTime().AsTime()) > patience && failures[activity.GetActivityType().GetName()] == "" {
				idle[queue] = true
			}
		}
	}
	for _, queue := range slices.Sorted(maps.Keys(idle)) {
		if !busy[queue] && !s.private {
			waits = append(waits, fmt.Sprintf("a free worker on %s; start one with: %s", queue, queues.Worker(queue)))
		}
	}
	for _, activity := range slices.Sorted(maps.Keys(failures)) {
		waits = append(waits, fmt.Sprintf("%s, which keeps failing and is being retried: %s", activity, failures[activity]))
	}
	return waits
}

// children asks the Run for its open workflows, which after continue-as-new are no longer its children.
func (s *session) children(ctx context.Context, root string) []string {
	ids := askRun[[]string](ctx, s, root, workflows.ChildrenQuery)
	slices.Reverse(ids) // evaluations are last, and must not be left out
	return ids[:min(len(ids), inspected/2)]
}

// askRun returns the zero value if the Run gives no answer, which only leaves less to show.
func askRun[T any](ctx context.Context, s *session, root, query string) (value T) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout/3)
	defer cancel()
	if answer, err := s.QueryWorkflow(ctx, root, "", query); err == nil {
		_ = answer.Get(&value)
	}
	return value
}
