package workers

import (
	"context"
	"errors"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/temporal"

	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/intercept"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/store"
)

const (
	// An activity sends so many heartbeats within its time-out, and at most one in heartbeatEvery.
	heartbeatsPerTimeout = 5
	heartbeatEvery       = 2 * time.Second
	// Damage and NaN get a few tries, since a flaky link or device can look like either.
	triesBeforeFailing = 3
)

// supervisor gives every activity its heartbeat, and decides which of its errors are worth another try.
type supervisor struct {
	interceptor.WorkerInterceptorBase
	// finishLate lets an attempt that has timed out go on while its run does. A resident trainer loses its state when
	// it is interrupted. The step's commit is put only if it is absent, and the next attempt finds it.
	finishLate bool
}

func (s *supervisor) InterceptActivity(_ context.Context, next inbound) inbound {
	return intercept.Around(next, func(ctx context.Context, input *interceptor.ExecuteActivityInput) (any, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		if !activity.GetInfo(ctx).IsLocalActivity {
			go s.sendHeartbeats(ctx, cancel)
		}
		result, err := next.ExecuteActivity(ctx, input)
		return result, classify(ctx, err)
	})
}

// sendHeartbeats cancels an activity once the server says that it is no longer wanted. The SDK's
// own heartbeat also cancels when the server is merely slow or down, which would throw a step's work away.
func (s *supervisor) sendHeartbeats(ctx context.Context, cancel context.CancelFunc) {
	server, token := activity.GetClient(ctx), activity.GetInfo(ctx).TaskToken
	pause := max(activity.GetInfo(ctx).HeartbeatTimeout/heartbeatsPerTimeout, heartbeatEvery)
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		err := server.RecordActivityHeartbeat(ctx, token)
		if isNotFound(err) && !s.stillWanted(ctx) || temporal.IsCanceledError(err) {
			cancel()
		}
	}
}

// stillWanted reports whether an attempt that the server no longer knows is to be finished.
func (s *supervisor) stillWanted(ctx context.Context) bool {
	if !s.finishLate {
		return false
	}
	run, err := activity.GetClient(ctx).DescribeWorkflow(ctx, activity.GetInfo(ctx).WorkflowExecution.ID, "")
	if err != nil {
		return !isNotFound(err)
	}
	return run.Status == enums.WORKFLOW_EXECUTION_STATUS_RUNNING
}

func isNotFound(err error) bool { return errors.As(err, new(*serviceerror.NotFound)) }

// classify tells Temporal whether to retry an activity's error.
func classify(ctx context.Context, err error) error {
	final := func(kind, advice string) error {
		return temporal.NewNonRetryableApplicationError(err.Error()+advice, kind, nil)
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case fault.IsInput(err):
		return final("BadInput", "")
	case errors.Is(err, rl.ErrNotFinite) && activity.GetInfo(ctx).Attempt >= triesBeforeFailing:
		return final("NotFinite",
			"; nothing was committed. Start from an earlier step (--from) with a lower learning rate")
	case errors.Is(err, store.ErrDamaged) && activity.GetInfo(ctx).Attempt >= triesBeforeFailing:
		return final("Damaged", "; marsflow audit lists all that is damaged. "+
			"If it cannot be restored, start a new run --from an undamaged step")
	}
	return temporal.NewApplicationError(err.Error(), "Retrying")
}

type inbound = interceptor.ActivityInboundInterceptor
