package workers

import (
	"testing"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"

	"github.com/marsflow/marsflow/internal/config"
	"github.com/marsflow/marsflow/internal/queues"
	"github.com/marsflow/marsflow/workflows"
)

// A run that takes up new settings starts the episodes that the store shows as open, and one may have ended since.
func TestAnEpisodeThatIsStartedAfterItsEndRepeatsNothingAndDoesNotFail(t *testing.T) {
	for recipe, build := range map[string]func(t *testing.T) *harness{
		config.GRPO:   func(t *testing.T) *harness { return newHarness(t, config.GRPO, 10, oneEpisode...) },
		config.MarsRL: func(t *testing.T) *harness { return newHarness(t, config.MarsRL, 10, oneEpisode...) },
		config.MARS: func(t *testing.T) *harness {
			h, _ := newResearch(t, [][]string{{find("cat"), "1"}, {find("dog"), "0"}})
			return h
		},
		config.MARS2: func(t *testing.T) *harness {
			h := newTree(t)
			h.model.Reply = inTurn("a 0", "b 1", "c 0", "d 0", "e 1")
			return h
		},
	} {
		t.Run(recipe, func(t *testing.T) {
			h := build(t)
			h.finish(h.start())
			id, decoded := queues.EpisodeID(h.run.Ref(0), 0), len(h.decoded())
			check(h.await(h.client.GetWorkflow(t.Context(), id, "")))

			history := h.client.GetWorkflowHistory(t.Context(), id, "", false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT)
			history.HasNext() // it fetches the first page
			started := must(history.Next()).GetWorkflowExecutionStartedEventAttributes()
			var input workflows.EpisodeInput
			check(converter.GetDefaultDataConverter().FromPayloads(started.GetInput(), &input))
			options := client.StartWorkflowOptions{ID: id, TaskQueue: started.GetTaskQueue().GetName()}
			err := h.await(must(h.client.ExecuteWorkflow(t.Context(), options, started.GetWorkflowType().GetName(), input)))
			if err != nil || len(h.decoded()) != decoded {
				t.Errorf("it decoded %v again, and ended with: %v", h.decoded()[decoded:], err)
			}
		})
	}
}
