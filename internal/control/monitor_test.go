package control

import (
	"context"
	"strings"
	"testing"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/marsflow/marsflow/internal/queues"
)

// polledServer knows when each worker last polled.
type polledServer struct {
	client.Client
	ago []time.Duration
}

func (s polledServer) DescribeTaskQueue(context.Context, string, enums.TaskQueueType) (*workflowservice.DescribeTaskQueueResponse, error) {
	described := &workflowservice.DescribeTaskQueueResponse{}
	for _, ago := range s.ago {
		described.Pollers = append(described.Pollers, &taskqueue.PollerInfo{LastAccessTime: timestamppb.New(time.Now().Add(-ago))})
	}
	return described, nil
}

func TestStartingAWorkerIsNotSuggestedWhileOthersTakeTasks(t *testing.T) {
	for ending, ago := range map[string][]time.Duration{
		"none has polled lately; start one with: marsflow worker --pools sampler": nil,
		"if they have stopped, start one with: marsflow worker --pools sampler":   {time.Minute},
		"whose workers are busy with other work":                                  {time.Minute, 0},
	} {
		s := &session{Client: polledServer{ago: ago}}
		if wait := s.waitForWorker(t.Context(), queues.Sampler("")); !strings.HasSuffix(wait, ending) {
			t.Errorf("after polls %v ago, it waits for %s", ago, wait)
		}
	}
}
