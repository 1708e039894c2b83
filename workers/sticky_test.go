package workers_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/interceptor"

	"github.com/marsflow/marsflow/internal/queues"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/recipes/recipetest"
	"github.com/marsflow/marsflow/workers"
)

// before is an interceptor that runs a function ahead of each activity.
type before struct {
	interceptor.WorkerInterceptorBase
	run func(context.Context, activity.Info) error
}

type beforeActivity struct {
	interceptor.ActivityInboundInterceptorBase
	run func(context.Context, activity.Info) error
}

func (b *before) InterceptActivity(_ context.Context, next interceptor.ActivityInboundInterceptor) interceptor.ActivityInboundInterceptor {
	return &beforeActivity{interceptor.ActivityInboundInterceptorBase{Next: next}, b.run}
}

func (b *beforeActivity) ExecuteActivity(ctx context.Context, input *interceptor.ExecuteActivityInput) (any, error) {
	if err := b.run(ctx, activity.GetInfo(ctx)); err != nil {
		return nil, err
	}
	return b.Next.ExecuteActivity(ctx, input)
}

// turn says which sampler took a turn, and whether from its own queue.
type turn struct {
	sampler int
	sticky  bool
}

// routed is a run of one group whose trajectories take three turns, on samplers that are workers of their own.
type routed struct {
	*harness
	stops     []func()         // of the samplers
	tools     *recipetest.Gate // holds the calls between turns
	failsOnce atomic.Bool      // the next turn from a sampler's own queue

	mu    sync.Mutex
	turns []turn
}

// startRouted returns when the first turn has ended.
func startRouted(t *testing.T, samplers int) *routed {
	r := &routed{harness: newResearch(t), tools: recipetest.NewGate(t)}
	r.Configure = func(options *workers.Options) {
		options.Pools = []string{workers.Control, workers.Trainer, workers.Tools}
		options.Interceptors = []interceptor.WorkerInterceptor{&before{run: func(ctx context.Context, info activity.Info) error {
			if info.ActivityType.Name == "CallTool" {
				return r.tools.Wait(ctx)
			}
			return nil
		}}}
	}
	allPoll := recipetest.NewGate(t)
	r.Decoding = func(ctx context.Context, _ string, _ rl.Decoding) error { return allPoll.Wait(ctx) }
	r.Start()
	for i := range samplers {
		r.startSampler(i)
	}
	r.Until("every sampler polls", func() bool {
		return len(must(r.Client.DescribeTaskQueue(t.Context(), queues.Sampler(""), enums.TASK_QUEUE_TYPE_ACTIVITY)).Pollers) == samplers
	})
	allPoll.Open()
	r.Until("a tool is called", func() bool { return r.tools.Waiting.Load() > 0 })
	return r
}

func (r *routed) startSampler(number int) {
	note := &before{run: func(_ context.Context, info activity.Info) error {
		sticky := info.TaskQueue != queues.Sampler("")
		if info.ActivityType.Name != "Reason" {
			if sticky {
				r.t.Errorf("%s was sent to one sampler", info.ActivityType.Name)
			}
			return nil
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.turns = append(r.turns, turn{number, sticky})
		if sticky && r.failsOnce.Swap(false) {
			return errors.New("the device is busy")
		}
		return nil
	}}
	c := must(client.NewClientFromExisting(r.Client, client.Options{Identity: fmt.Sprint("sampler ", number), Logger: quiet}))
	sampler := must(workers.Start(c, workers.Options{
		Pools: []string{workers.Sampler}, Store: r.root(), Sampler: r.Model, Scratch: r.t.TempDir(),
		Interceptors: []interceptor.WorkerInterceptor{note},
	}))
	r.t.Cleanup(c.Close)
	r.stops = append(r.stops, sync.OnceFunc(sampler.Stop))
	r.t.Cleanup(r.stops[number])
}

func (r *routed) taken() []turn {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.turns)
}

// finish lets the run complete, which also audits and replays it.
func (r *routed) finish() []turn {
	r.tools.Open()
	r.Finish()
	return r.taken()
}

func TestLaterTurnsGoToTheSamplerThatTookTheFirst(t *testing.T) {
	turns := startRouted(t, 2).finish()
	if first := turns[0].sampler; !slices.Equal(turns, []turn{{first, false}, {first, true}, {first, true}}) {
		t.Errorf("got %+v", turns)
	}
}

func TestTurnsMoveToAnotherSamplerWhenTheirsIsGoneAndStayThere(t *testing.T) {
	r := startRouted(t, 2)
	first := r.taken()[0].sampler
	r.stops[first]()
	if turns := r.finish(); !slices.Equal(turns, []turn{{first, false}, {1 - first, false}, {1 - first, true}}) {
		t.Errorf("got %+v", turns)
	}
}

func TestATurnThatFailsOnItsSamplerGoesBackToTheSharedQueue(t *testing.T) {
	r := startRouted(t, 2)
	r.failsOnce.Store(true)
	turns := r.finish()
	first, next := turns[0].sampler, turns[2].sampler
	if !slices.Equal(turns, []turn{{first, false}, {first, true}, {next, false}, {next, true}}) {
		t.Errorf("got %+v", turns)
	}
}

func TestALoneSamplerUsesOnlyTheSharedQueue(t *testing.T) {
	if turns := startRouted(t, 1).finish(); !slices.Equal(turns, make([]turn, 3)) {
		t.Errorf("got %+v", turns)
	}
}
