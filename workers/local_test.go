package workers_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/interceptor"

	"github.com/marsflow/marsflow/internal/queues"
	"github.com/marsflow/marsflow/workers"
)

// requireScheduled checks which activities the first episode had the server schedule, and so did not run locally.
func (h *harness) requireScheduled(want ...string) {
	h.t.Helper()
	var names []string
	events := h.Client.GetWorkflowHistory(h.t.Context(), queues.EpisodeID(h.Stored.Ref(0), 0), "", true, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT)
	for events.HasNext() {
		if scheduled := must(events.Next()).GetActivityTaskScheduledEventAttributes(); scheduled != nil {
			names = append(names, scheduled.ActivityType.Name)
		}
	}
	if !slices.Equal(names, want) {
		h.t.Errorf("the episode scheduled %v, want %v", names, want)
	}
}

func TestWhatFailsLocallyIsLeftToAnOrdinaryActivity(t *testing.T) {
	h := newHarness(t, "grpo", 10, oneEpisode...)
	h.Configure = func(options *workers.Options) {
		options.Interceptors = []interceptor.WorkerInterceptor{&before{run: func(_ context.Context, info activity.Info) error {
			if info.IsLocalActivity {
				return errors.New("it fails")
			}
			return nil
		}}}
	}
	h.Train()
	h.requireScheduled("Generate", "SealAnswers", "EndEpisode")
	h.requireNoRepeats()
}

func TestAControlWorkerOutsideTheToolsPoolScoresNothing(t *testing.T) {
	h := newHarness(t, "grpo", 10, oneEpisode...)
	h.Configure = func(options *workers.Options) {
		options.Pools = []string{workers.Control, workers.Sampler, workers.Trainer}
	}
	h.Start()
	t.Cleanup(must(workers.Start(h.Client, workers.Options{Pools: []string{workers.Tools}, Store: h.root()})).Stop)
	h.Finish()
	h.requireScheduled("Generate", "SealAnswers")
}

func TestAQuickRewardNeedsNoTaskOfItsOwn(t *testing.T) {
	h := newHarness(t, "grpo", 10, oneEpisode...)
	h.Train()
	h.requireScheduled("Generate")
}
