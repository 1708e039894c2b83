package workflows

import (
	"fmt"
	"slices"
	"strings"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/marsflow/marsflow/activities"
	"github.com/marsflow/marsflow/internal/queues"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/runs"
)

// EpisodeInput is the input of every recipe's workflow.
type EpisodeInput struct {
	Plan    activities.Plan `json:"plan"`
	Episode int             `json:"episode"`
}

const newsSignal = "news"

// news is what an episode or an evaluation tells the Run. It is a hint, which may be lost or repeated.
type news struct {
	Episode int          `json:"episode"`
	Eval    string       `json:"eval,omitempty"`
	Groups  []runs.Group `json:"groups,omitempty"`
	Ended   bool         `json:"ended,omitempty"`
	Failure string       `json:"failure,omitempty"` // it cannot go on, and so nor can the run
}

func tell(ctx workflow.Context, run runs.Ref, n news) {
	for i, group := range n.Groups {
		n.Groups[i].Tally = nil // the Run has no use for it, and its history should stay small
		n.Groups[i].Error = fmt.Sprintf("%.300s", group.Error)
	}
	_ = workflow.SignalExternalWorkflow(ctx, queues.RunID(run), "", newsSignal, n).Get(ctx, nil) // if it is lost, the Run's checkup finds out
}

// tellEnd reports how a child of the Run ended, and returns its error.
func tellEnd(ctx workflow.Context, run runs.Ref, n news, err error) error {
	if n.Ended = err == nil; err != nil {
		n.Failure = Cause(err)
	}
	if !temporal.IsCanceledError(err) {
		tell(ctx, run, n)
	}
	return err
}

// turn is a group that a recipe asks for.
type turn struct {
	name, role string
	inputs     map[string]string // samples, by the prompt's variable
	parent     string
	seal       any // the activity that scores it
}

// sample has a group generated, and then scored and sealed.
func sample(ctx workflow.Context, plan activities.Plan, place activities.GroupRequest, t turn) (activities.Sealed, error) {
	place.Run, place.Name, place.Role, place.Inputs, place.Parent = plan.Run, t.name, t.role, t.inputs, t.parent
	summary := fmt.Sprintf("%s: %d replies", t.name, place.Size)
	if place.Size == 1 {
		summary = t.name + ": 1 reply"
	}
	if place.Eval != "" {
		summary = fmt.Sprintf("problem %d, %s", place.Episode, summary)
	}
	if err := perform(ctx, plan.SamplerQueues[t.role], summary, do.Generate, place); err != nil {
		return activities.Sealed{}, err
	}
	return call[activities.Sealed](ctx, plan.ScoreQueue, "score "+summary, t.seal, place)
}

// episode is the work on one problem.
type episode struct {
	EpisodeInput
	groups []runs.Group
}

// play runs a recipe, and then records that its episode has ended.
func play(ctx workflow.Context, input EpisodeInput, recipe func(e *episode) error) error {
	e := &episode{EpisodeInput: input}
	err := recipe(e)
	if err == nil {
		slices.SortFunc(e.groups, func(a, b runs.Group) int { return strings.Compare(a.ID, b.ID) })
		end := activities.EpisodeEnd{Run: e.Plan.Run, Episode: e.Episode, Began: workflow.GetInfo(ctx).WorkflowStartTime, Groups: e.groups}
		err = perform(ctx, queues.Control, fmt.Sprintf("record %d groups", len(e.groups)), do.EndEpisode, end)
	} else if !temporal.IsCanceledError(err) {
		// The Run may start an episode just as an earlier workflow ends it and removes its work. Then the record stands.
		ref := activities.EpisodeRef{Run: e.Plan.Run, Episode: e.Episode}
		if found, _ := call[activities.Finding](ctx, queues.Control, "look for the episode's record", do.FindEpisode, ref); found.Ended {
			e.groups, err = found.Groups, nil
		}
	}
	return tellEnd(ctx, e.Plan.Run, news{Episode: e.Episode, Groups: e.groups}, err)
}

// group samples a group, and hands it to the Run at once, while the episode goes on.
func (e *episode) group(ctx workflow.Context, t turn) ([]activities.Sample, error) {
	sealed, err := sample(ctx, e.Plan, activities.GroupRequest{Episode: e.Episode, Size: e.Plan.GroupSize}, t)
	if err != nil {
		return nil, err
	}
	e.groups = append(e.groups, sealed.Group)
	tell(ctx, e.Plan.Run, news{Episode: e.Episode, Groups: []runs.Group{sealed.Group}})
	return sealed.Samples, nil
}

// seed returns the seed of a named choice in the episode.
func (e *episode) seed(choice string) uint64 {
	return rl.Seed(e.Plan.Seed, runs.GroupID(e.Episode, choice))
}
