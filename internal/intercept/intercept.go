// Package intercept lets a worker's interceptor wrap an activity's execution with one function.
package intercept

import (
	"context"

	"go.temporal.io/sdk/interceptor"
)

// Execute runs an activity, by calling the next interceptor.
type Execute func(context.Context, *interceptor.ExecuteActivityInput) (any, error)

// Around returns an interceptor that has execute run each activity, and leaves all else to the next.
func Around(next interceptor.ActivityInboundInterceptor, execute Execute) interceptor.ActivityInboundInterceptor {
	return &around{interceptor.ActivityInboundInterceptorBase{Next: next}, execute}
}

type around struct {
	interceptor.ActivityInboundInterceptorBase
	execute Execute
}

func (a *around) ExecuteActivity(ctx context.Context, input *interceptor.ExecuteActivityInput) (any, error) {
	return a.execute(ctx, input)
}
