package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"

	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/queues"
	"github.com/marsflow/marsflow/internal/runs"
	"github.com/marsflow/marsflow/internal/store"
	"github.com/marsflow/marsflow/workflows"
)

const (
	queryTimeout = 3 * time.Second
	// Work that no worker has taken for so long is reported as waited for.
	slowAfter = 5 * time.Second
	// So many of a run's workflows are looked at to see what it waits for.
	maxInspected = 24
	// A command waits so long for a run to record that it has stopped.
	stopTimeout = 30 * time.Second
)

// Monitor reads, follows and stops runs.
type Monitor struct {
	Home     string
	Storage  Storage
	Temporal Temporal
	Progress io.Writer
	// Brief leaves all but the recent steps out of a status.
	Brief bool
}

// Status reads a run's progress from the store, and adds what its server knows if that can be reached.
func (m Monitor) Status(ctx context.Context, name string) (runs.Status, error) {
	run, s, err := m.open(ctx, name)
	if run == nil {
		return runs.Status{}, err
	} else if err != nil {
		sayf(m.Progress, "This is the store's record alone: %v", err)
	}
	defer s.close()
	return m.status(ctx, s, run)
}

// Statuses returns the status of every run in the store.
func (m Monitor) Statuses(ctx context.Context) ([]runs.Status, error) {
	root, err := m.Storage.open(ctx)
	if err != nil {
		return nil, err
	}
	names, err := runs.Names(ctx, root)
	all := []runs.Status{}
	for _, name := range names {
		if _, err := runs.Open(ctx, root, name); errors.Is(err, store.ErrNotFound) { // its creation was cut short
			continue
		}
		status, err := m.Status(ctx, name)
		if err != nil {
			status = runs.Status{Run: name, State: "unreadable", Reason: err.Error()}
		}
		all = append(all, status)
	}
	return all, cmp.Or(err, ctx.Err())
}

// status asks whether the run is alive before it reads the store, or one that ends meanwhile would look interrupted.
func (m Monitor) status(ctx context.Context, s *session, run *runs.Run) (runs.Status, error) {
	alive, known := m.Temporal.alive(ctx, s, run)
	read := run.Status
	if m.Brief {
		read = run.BriefStatus
	}
	status, err := read(ctx)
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
func (t Temporal) alive(ctx context.Context, s *session, run *runs.Run) (alive, known bool) {
	if s != nil {
		running, err := s.running(ctx, workflowID(run))
		return running, err == nil
	}
	_, private := os.Stat(t.privateFolder(run.Name))
	_, served := os.Stat(t.serveFolder())
	return false, t.Address == "" && (private == nil || served == nil) // it ran in this home, whose server is gone
}

func (s *session) running(ctx context.Context, workflowID string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	gone := func() bool { return s.private && !locked(s.folder) }
	if gone() {
		return false, nil
	}
	described, err := s.DescribeWorkflowExecution(ctx, workflowID, "")
	if _, missing := errors.AsType[*serviceerror.NotFound](err); missing || err != nil && gone() {
		return false, nil
	}
	status := described.GetWorkflowExecutionInfo().GetStatus()
	return status == enums.WORKFLOW_EXECUTION_STATUS_RUNNING ||
		status == enums.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW, err
}

// waitingFor names why a run has nothing to train on, the pools that take no work, and the activities that fail.
func (s *session) waitingFor(ctx context.Context, root string) []string {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	idle, busy, failures := map[string]bool{}, map[string]bool{}, map[string]string{}
	var waits []string
	for ids, i := []string{root}, 0; i < min(len(ids), maxInspected); i++ {
		described, err := s.DescribeWorkflowExecution(ctx, ids[i], "")
		if err != nil {
			continue
		}
		task := described.GetPendingWorkflowTask()
		if task != nil && time.Since(task.GetOriginalScheduledTime().AsTime()) > slowAfter {
			idle[queues.Control] = true
		} else if described.GetWorkflowExecutionInfo().GetType().GetName() == "Run" {
			ids = append(ids, s.children(ctx, root)...)
			if reason := queryRun[string](ctx, s, root, workflows.StallQuery); reason != "" {
				waits = append(waits, reason)
			}
		}
		for _, child := range described.GetPendingChildren() {
			if len(ids) < maxInspected && !slices.Contains(ids, child.GetWorkflowId()) {
				ids = append(ids, child.GetWorkflowId())
			}
		}
		for _, activity := range described.GetPendingActivities() {
			queue := queues.Shared(activity.GetActivityOptions().GetTaskQueue().GetName())
			kind, failure := activity.GetActivityType().GetName(), activity.GetLastFailure()
			if failure.GetApplicationFailureInfo() != nil && activity.GetAttempt() > 2 {
				failures[kind] = failure.GetMessage()
			}
			if activity.GetState() != enums.PENDING_ACTIVITY_STATE_SCHEDULED {
				busy[queue] = true
			} else if time.Since(activity.GetScheduledTime().AsTime()) > slowAfter && failures[kind] == "" {
				idle[queue] = true
			}
		}
	}
	for _, queue := range slices.Sorted(maps.Keys(idle)) {
		if !busy[queue] && !s.private {
			waits = append(waits, s.waitForWorker(ctx, queue))
		}
	}
	for _, activity := range slices.Sorted(maps.Keys(failures)) {
		waits = append(waits, activity+", which keeps failing and is being retried: "+failures[activity])
	}
	return waits
}

// waitForWorker says why a queue's tasks wait. Only some of one run's workflows have been looked at, so the queue's
// workers may well be busy with others. The server remembers a poll for five minutes, and a full worker makes none.
func (s *session) waitForWorker(ctx context.Context, queue string) string {
	described, err := s.DescribeTaskQueue(ctx, queue, enums.TASK_QUEUE_TYPE_ACTIVITY)
	wait, command := "a free worker on "+queue, queues.Worker(queue)
	if err == nil && len(described.GetPollers()) == 0 {
		return wait + ", which none has polled lately; start one with: " + command
	}
	for _, poller := range described.GetPollers() {
		if time.Since(poller.GetLastAccessTime().AsTime()) < slowAfter {
			return wait + ", whose workers are busy with other work"
		}
	}
	return wait + ", whose workers may be busy with other work; if they have stopped, start one with: " + command
}

// children asks the Run for its open workflows, which after continue-as-new are no longer its children.
func (s *session) children(ctx context.Context, root string) []string {
	ids := queryRun[[]string](ctx, s, root, workflows.ChildrenQuery)
	// The oldest episodes are the first to get a worker. Evaluations are last, and must not be left out.
	if len(ids) > maxInspected/2 {
		ids = slices.Delete(ids, maxInspected/4, len(ids)-maxInspected/4)
	}
	return append(queryRun[[]string](ctx, s, root, workflows.StepsQuery), ids...)
}

// queryRun returns the zero value if the Run gives no answer, which only leaves less to show.
func queryRun[T any](ctx context.Context, s *session, root, query string) (value T) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout/3)
	defer cancel()
	if answer, err := s.QueryWorkflow(ctx, root, "", query); err == nil {
		_ = answer.Get(&value)
	}
	return value
}

func workflowID(run *runs.Run) string { return queues.RunID(run.Ref(0)) }

// open opens a run, and connects to its server. The session is nil if no server is known.
func (m Monitor) open(ctx context.Context, name string) (*runs.Run, *session, error) {
	_, run, err := m.Storage.openRun(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	s, err := m.Temporal.dialRun(ctx, name)
	return run, s, err
}

// Stop stops a run and its episodes, resumably. A run that is not running is left as it is.
func (m Monitor) Stop(ctx context.Context, name string) (runs.Status, error) {
	run, s, err := m.open(ctx, name)
	if err != nil {
		return runs.Status{}, err
	} else if s == nil {
		status, err := m.status(ctx, nil, run)
		if err == nil && status.State == runs.Running {
			err = fault.Inputf("the run %s is on a Temporal server that is not in this home; "+
				"name it with --temporal", name)
		}
		return status, err
	}
	defer s.close()
	if err := s.stopRun(ctx, run); err != nil {
		return runs.Status{}, err
	}
	return m.status(ctx, s, run)
}

// stopRun asks a run to stop, and waits until it has.
func (s *session) stopRun(ctx context.Context, run *runs.Run) error {
	waiting, done := context.WithTimeout(ctx, stopTimeout)
	defer done()
	err := s.CancelWorkflow(waiting, workflowID(run), "")
	if _, ended := errors.AsType[*serviceerror.NotFound](err); ended {
		return nil
	} else if err != nil {
		return fmt.Errorf("asking the run to stop: %w", err)
	}
	for sleep(waiting, 100*time.Millisecond) == nil {
		if running, err := s.running(waiting, workflowID(run)); !running && err == nil {
			return nil
		}
	}
	return errors.Join(ctx.Err(),
		errors.New("the run has been asked to stop, and will as soon as a control worker takes that up"))
}

// ErrTimeout means that a run was still going when the wait for it ended.
var ErrTimeout = errors.New("the wait timed out, and the run goes on")

// Wait follows a run to its end, or for at most a time-out if that is not 0. An interruption leaves the run going.
func (m Monitor) Wait(ctx context.Context, name string, timeout time.Duration) (runs.Status, error) {
	run, s, err := m.open(ctx, name)
	if err != nil {
		return runs.Status{}, err
	}
	defer s.close()
	waiting := ctx
	if timeout > 0 {
		var done context.CancelFunc
		waiting, done = context.WithTimeoutCause(ctx, timeout, ErrTimeout)
		defer done()
	}
	err = m.follow(waiting, s, run)
	if waiting.Err() != nil {
		err = context.Cause(waiting)
	}
	status, failed := m.status(context.WithoutCancel(ctx), s, run)
	return status, errors.Join(err, failed)
}
