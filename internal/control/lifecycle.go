package control

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"

	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/queues"
	"github.com/marsflow/marsflow/internal/runs"
	"github.com/marsflow/marsflow/workflows"
)

// stopTimeout is how long a command waits for a run to record that it has stopped.
const stopTimeout = 30 * time.Second

func workflowID(run *runs.Run) string { return queues.RunID(run.Ref(0)) }

// launch starts a run's workflow unless it is running, and follows it. An interruption stops the run.
func (e *Env) launch(ctx context.Context, s *session, run *runs.Run, detach bool) (runs.Status, error) {
	setup, _, err := run.LatestSetup(ctx)
	if err != nil {
		return runs.Status{}, err
	}
	if !s.hosted {
		if err := errors.Join(saveModels(ctx, run.Store, setup), os.RemoveAll(e.privateFolder(run.Name))); err != nil {
			return runs.Status{}, err
		}
	}
	_, err = s.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
		ID: workflowID(run), TaskQueue: queues.Control, WorkflowIDConflictPolicy: enums.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING,
		StaticSummary: fmt.Sprintf("%s: %s on %d problems", run.Name, setup.Settings.Recipe, setup.Train.Count),
	}, workflows.Run, workflows.RunInput{Run: run.Ref(0), Indexed: s.indexed(ctx)})
	if err != nil {
		return runs.Status{}, fmt.Errorf("starting the run on Temporal: %w", err)
	}
	if link := s.link(workflowID(run)); link != "" {
		e.sayf("Run %s: %s", run.Name, link)
	} else {
		e.sayf("Run %s is the workflow %s in the namespace %s", run.Name, workflowID(run), s.namespace)
	}
	if !detach {
		err = e.follow(ctx, s, run)
	}
	if ctx.Err() != nil {
		e.sayf("Stopping. Everything saved is kept: the same command goes on from here.")
		err = errors.Join(ctx.Err(), e.cancel(context.WithoutCancel(ctx), s, run))
	}
	status, failed := e.status(context.WithoutCancel(ctx), s, run)
	return status, errors.Join(err, failed)
}

// Resume goes on with a run under its stored settings. It needs none of the user's files, but for a model folder that was never stored.
func (e *Env) Resume(ctx context.Context, name string, detach bool) (runs.Status, error) {
	root, run, err := e.openRun(ctx, name)
	if err != nil {
		return runs.Status{}, err
	}
	setup, _, err := run.LatestSetup(ctx)
	if err != nil {
		return runs.Status{}, err
	}
	if err := e.checkStore(ctx, root); err != nil {
		return runs.Status{}, err
	}
	s, err := e.connect(ctx, name, detach)
	if err != nil {
		return runs.Status{}, err
	}
	defer s.close()
	if err := e.host(ctx, s, root, setup); err != nil {
		return runs.Status{}, err
	}
	return e.launch(ctx, s, run, detach)
}

// observe connects to the server that a run would be on, and returns nil if none is known.
func (e *Env) observe(ctx context.Context, name string) (*session, error) {
	if s, err := dialOurs(ctx, e.privateFolder(name), nil); s != nil || err != nil {
		return s, err
	}
	return e.dialShared(ctx, nil)
}

// Stop stops a run and its episodes, resumably. A run that is not running is left as it is.
func (e *Env) Stop(ctx context.Context, name string) (runs.Status, error) {
	_, run, err := e.openRun(ctx, name)
	if err != nil {
		return runs.Status{}, err
	}
	s, err := e.observe(ctx, name)
	if err != nil {
		return runs.Status{}, err
	} else if s == nil {
		status, err := e.status(ctx, nil, run)
		if err == nil && status.State == runs.Running {
			err = fault.Inputf("the run %s is on a Temporal server that is not in this home; name it with --temporal", name)
		}
		return status, err
	}
	defer s.close()
	if err := e.cancel(ctx, s, run); err != nil {
		return runs.Status{}, err
	}
	return e.status(ctx, s, run)
}

// cancel asks a run to stop, and waits until it has.
func (e *Env) cancel(ctx context.Context, s *session, run *runs.Run) error {
	waiting, done := context.WithTimeout(ctx, stopTimeout)
	defer done()
	err := s.CancelWorkflow(waiting, workflowID(run), "")
	if _, ended := errors.AsType[*serviceerror.NotFound](err); ended {
		return nil
	} else if err != nil {
		return fmt.Errorf("asking the run to stop: %w", err)
	}
	for pause(waiting, 100*time.Millisecond) == nil {
		if running, err := s.running(waiting, workflowID(run)); !running && err == nil {
			return nil
		}
	}
	return errors.Join(ctx.Err(), errors.New("the run has been asked to stop, and will as soon as a control worker takes that up"))
}

// ErrTimeout means that a run was still going when the wait for it ended.
var ErrTimeout = errors.New("the wait timed out, and the run goes on")

// Wait follows a run to its end, or for at most a time-out if that is not 0. An interruption leaves the run going.
func (e *Env) Wait(ctx context.Context, name string, timeout time.Duration) (runs.Status, error) {
	_, run, err := e.openRun(ctx, name)
	if err != nil {
		return runs.Status{}, err
	}
	s, err := e.observe(ctx, name)
	if err != nil {
		return runs.Status{}, err
	} else if s != nil {
		defer s.close()
	}
	waiting := ctx
	if timeout > 0 {
		var done context.CancelFunc
		waiting, done = context.WithTimeoutCause(ctx, timeout, ErrTimeout)
		defer done()
	}
	if err = e.follow(waiting, s, run); waiting.Err() != nil {
		err = context.Cause(waiting)
	}
	status, failed := e.status(context.WithoutCancel(ctx), s, run)
	return status, errors.Join(err, failed)
}
