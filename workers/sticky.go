package workers

import (
	"context"
	"sync"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/interceptor"

	"github.com/marsflow/marsflow/internal/intercept"
	"github.com/marsflow/marsflow/internal/queues"
	"github.com/marsflow/marsflow/recipes"
)

// recountAfter is how long a sampler goes by its last count of a queue's samplers.
const recountAfter = 10 * time.Second

// stickyQueue is a sampler's own task queue, on which it takes the later turns of its trajectories. It names the queue
// in the results of sticky activities. A sampler that is alone on its shared queue neither names nor polls its own.
type stickyQueue struct {
	interceptor.WorkerInterceptorBase
	name       string
	activities map[string]bool // the sticky ones
	poll       func() error    // starts polling, once

	mu      sync.Mutex
	counted time.Time
	useful  bool
}

func stickyActivities() map[string]bool {
	sticky := map[string]bool{}
	for _, recipe := range recipes.All() {
		for _, own := range recipe.Activities {
			if bound := own.Bind(nil); bound.Sticky {
				sticky[bound.Name] = true
			}
		}
	}
	return sticky
}

func (q *stickyQueue) InterceptActivity(_ context.Context, next inbound) inbound {
	return intercept.Around(next, func(ctx context.Context, input *interceptor.ExecuteActivityInput) (any, error) {
		result, err := next.ExecuteActivity(ctx, input)
		if err != nil || !q.activities[activity.GetInfo(ctx).ActivityType.Name] || !q.isOffered(ctx) {
			return result, err
		}
		payload, err := converter.GetDefaultDataConverter().ToPayload(result)
		if err != nil {
			return nil, err
		}
		payload.Metadata[queues.StickyMetadata] = []byte(q.name)
		return converter.NewRawValue(payload), nil
	})
}

// isOffered reports whether the next turn should come to this queue. No error is worth failing a turn for.
func (q *stickyQueue) isOffered(ctx context.Context) bool {
	select {
	case <-activity.GetWorkerStopChannel(ctx):
		return false
	default:
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if time.Since(q.counted) > recountAfter {
		server := activity.GetClient(ctx)
		shared, err := server.DescribeTaskQueue(ctx, queues.Shared(q.name), enums.TASK_QUEUE_TYPE_ACTIVITY)
		hasOthers := len(shared.GetPollers()) > 1
		if hasOthers {
			err = q.poll()
		}
		if err != nil {
			activity.GetLogger(ctx).Warn("later turns may go to other samplers", "error", err)
		}
		q.counted, q.useful = time.Now(), hasOthers && err == nil
	}
	return q.useful
}
