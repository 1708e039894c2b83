package workflows

import (
	"errors"
	"time"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/marsflow/marsflow/internal/queues"
)

// stickyWait is how long a turn waits for the sampler that took the one before, which may be dead or busy.
const stickyWait = 5 * time.Second

// stickyKey names the calls that go on from each other's tokens.
type stickyKey struct{ queue, activity, group string }

// executeSticky runs an activity on the sampler that ran it last for the group, and so has its tokens in a KV cache.
// If that sampler named no queue of its own, or does not see the task through, any sampler may take it.
func (e episode) executeSticky(key stickyKey, summary string, input, result any) error {
	return e.withRoom(func() error {
		ctx := withActivityOptions(e.ctx, key.queue, summary, e.plan.HeartbeatTimeout)
		var done workflow.Future
		if own := e.stickyQueues[key]; own != "" {
			options := workflow.GetActivityOptions(ctx)
			options.TaskQueue, options.ScheduleToStartTimeout = own, stickyWait
			options.RetryPolicy = &temporal.RetryPolicy{MaximumAttempts: 1}
			done = workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), key.activity, input)
		}
		if done == nil || isWorthRetrying(done.Get(ctx, nil)) {
			done = workflow.ExecuteActivity(ctx, key.activity, input)
		}
		var raw converter.RawValue
		if err := done.Get(ctx, &raw); err != nil {
			return err
		}
		e.stickyQueues[key] = string(raw.Payload().GetMetadata()[queues.StickyMetadata])
		return done.Get(ctx, result)
	})
}

func isWorthRetrying(err error) bool {
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok && failure.NonRetryable() {
		return false
	}
	return err != nil && !temporal.IsCanceledError(err)
}
