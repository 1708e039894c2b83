package workflows

import (
	"context"
	"fmt"

	temporalactivity "go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/workflow"

	"github.com/marsflow/marsflow/activities"
	"github.com/marsflow/marsflow/internal/queues"
	"github.com/marsflow/marsflow/internal/runs"
)

// reporter tells the Run of an episode's groups, and records its end.
type reporter struct {
	run     runs.Ref
	episode int
	local   bool // through local activities

	unsent  []runs.Group
	sending bool
}

// sealed has a group reported, so that it can be trained on while the episode goes on.
func (r *reporter) sealed(ctx workflow.Context, group runs.Group) {
	if r.local {
		r.unsent = append(r.unsent, group)
	} else {
		r.send(ctx, update{Groups: []runs.Group{group}})
	}
}

// sendSealed gets its turn only when the recipe waits. So an episode's last group is reported once, with its end.
func (r *reporter) sendSealed(ctx workflow.Context) {
	for workflow.Await(ctx, func() bool { return len(r.unsent) > 0 }) == nil {
		groups := r.unsent
		r.unsent, r.sending = nil, true
		r.send(ctx, update{Groups: groups})
		r.sending = false
	}
}

// stop leaves the groups that have not been reported to the report of the episode's end.
func (r *reporter) stop(ctx workflow.Context) {
	r.unsent = nil
	_ = workflow.Await(ctx, func() bool { return !r.sending }) // what follows sees a cancellation too
}

func (r *reporter) send(ctx workflow.Context, u update) {
	u.Episode, u.Groups = r.episode, activities.Abridged(u.Groups)
	summary := fmt.Sprintf("tell the run of %d groups", len(u.Groups))
	if !r.local || tryLocally(ctx, summary, signalRun, r.run, u).Get(ctx, nil) != nil {
		notifyRun(ctx, r.run, u)
	}
}

// end stores the episode's record, and then tells the Run.
func (r *reporter) end(ctx workflow.Context, groups []runs.Group) error {
	began := workflow.GetInfo(ctx).WorkflowStartTime
	end := activities.EpisodeEnd{Run: r.run, Episode: r.episode, Began: began, Groups: groups}
	summary := fmt.Sprintf("record %d groups", len(groups))
	if !r.local || tryLocally(ctx, summary, "EndEpisode", end).Get(ctx, nil) != nil {
		if err := executeControl(ctx, summary, activity.EndEpisode, end, nil); err != nil {
			return notifyEnd(ctx, r.run, update{Episode: r.episode, Groups: groups}, err)
		}
	}
	r.send(ctx, update{Groups: groups, Ended: true})
	return nil
}

// signalRun is a local activity. Histories hold its name.
func signalRun(ctx context.Context, run runs.Ref, u update) error {
	return temporalactivity.GetClient(ctx).SignalWorkflow(ctx, queues.RunID(run), "", updateSignal, u)
}
