package workflows

import (
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"
)

// localTimeout is well within that of a workflow task.
const localTimeout = 4 * time.Second

// tryLocally makes one short attempt at a local activity. That runs within a workflow task, where an ordinary activity
// or a workflow's signal costs the server four or five transactions more. The caller falls back on one of those, whose
// retries Temporal's UI shows, and which add nothing to a history.
func tryLocally(ctx workflow.Context, summary string, name any, args ...any) workflow.Future {
	ctx = workflow.WithLocalActivityOptions(ctx, workflow.LocalActivityOptions{
		Summary: summary, StartToCloseTimeout: localTimeout, RetryPolicy: &temporal.RetryPolicy{MaximumAttempts: 1},
	})
	return workflow.ExecuteLocalActivity(ctx, name, args...)
}
