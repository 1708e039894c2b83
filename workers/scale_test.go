//go:build unix

package workers_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/temporal"

	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/workers"
)

var scaleEpisodes = flag.Int("episodes", 10_000, "how many episodes BenchmarkScale holds in flight, beside a tenth of that")

// starting is only a part of what an episode costs. It is reported, and the bound is on the whole.
const starting = "start an episode"

// BenchmarkScale compares what an episode costs with 10,000 in flight, and with 1,000. The model is scripted.
// The Temporal server runs in the same process, so its time and memory are included.
func BenchmarkScale(b *testing.B) {
	var costs [2]map[string]float64
	few := *scaleEpisodes / 10
	for i, episodes := range []int{few, *scaleEpisodes} {
		b.Run(fmt.Sprint(episodes), func(b *testing.B) { costs[i] = holdInFlight(b, episodes, few) })
	}
	for _, name := range slices.Sorted(maps.Keys(costs[0])) {
		ratio := costs[1][name] / costs[0][name]
		b.Logf("%s: %.1f, and %.1f with ten times as many in flight: %.2f times", name, costs[0][name], costs[1][name], ratio)
		if ratio > 1.5 && !strings.HasSuffix(name, starting) {
			b.Errorf("that is more than 1.5 times")
		}
	}
}

// quietOnceStopped keeps the log free of an error for each activity that a stop cuts short.
type quietOnceStopped struct {
	interceptor.WorkerInterceptorBase
	stopped atomic.Bool
}

type quietActivity struct {
	interceptor.ActivityInboundInterceptorBase
	stopped *atomic.Bool
}

func (q *quietOnceStopped) InterceptActivity(_ context.Context, next interceptor.ActivityInboundInterceptor) interceptor.ActivityInboundInterceptor {
	return &quietActivity{interceptor.ActivityInboundInterceptorBase{Next: next}, &q.stopped}
}

func (q *quietActivity) ExecuteActivity(ctx context.Context, input *interceptor.ExecuteActivityInput) (any, error) {
	result, err := q.Next.ExecuteActivity(ctx, input)
	if err != nil && q.stopped.Load() && activity.GetInfo(ctx).ActivityType.Name == "Generate" {
		return nil, activity.ErrResultPending
	}
	return result, err
}

// holdInFlight lets so many episodes all reach the sampler. Then some of them end, and each is replaced.
func holdInFlight(b *testing.B, episodes, ending int) map[string]float64 {
	// The server sets the pace here, so with ten times as many in flight an episode lasts ten times as long.
	// A time-out in proportion gives it as many heartbeats.
	heartbeatTimeout := min(300*episodes/ending, 3600)
	h := newHarness(b, "grpo", 3*episodes, fmt.Sprint("training.episodes=", episodes), "training.steps=1000000",
		"training.groups_per_step=128", "training.max_staleness=1000", "sampling.group_size=8", "sampling.max_tokens=4000",
		fmt.Sprint("training.heartbeat_timeout=", heartbeatTimeout))
	var quiet quietOnceStopped
	h.Configure = func(options *workers.Options) {
		h.intercept(options)
		options.BatchRows, options.Interceptors = 8*episodes, []interceptor.WorkerInterceptor{&quiet}
	}
	var requests, ended atomic.Int64
	h.around = func(verb, key string, proceed func() error) error {
		requests.Add(1)
		if verb == "create" && strings.Contains(key, "/episodes/") {
			ended.Add(1)
		}
		return proceed()
	}
	var decoding, begun atomic.Int64
	turns := make(chan struct{})
	h.Decoding = func(ctx context.Context, _ string, _ rl.Decoding) error {
		begun.Add(1)
		decoding.Add(1)
		defer decoding.Add(-1)
		select {
		case <-turns:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	await := func(holds func() bool) {
		for !holds() {
			time.Sleep(10 * time.Millisecond)
		}
	}
	costs := map[string]float64{}
	measure := func(what string, count int, work func()) {
		began, cpu, asked := time.Now(), cpuTime(), requests.Load()
		work()
		h.awaitListing(episodes+int(ended.Load()), int(ended.Load()))
		costs["ms to "+what] = float64(time.Since(began).Milliseconds()) / float64(count)
		costs["ms of CPU to "+what] = float64((cpuTime() - cpu).Milliseconds()) / float64(count)
		costs["store requests to "+what] = float64(requests.Load()-asked) / float64(count)
	}
	run := h.Start()
	memory, fewest := memoryInUse(), int64(episodes)
	measure(starting, episodes, func() { await(func() bool { return int(decoding.Load()) == episodes }) })
	b.Logf("all %d are being decoded", episodes)
	measure("end one and start the next", ending, func() {
		for released := range ending { // the sampler finishes groups no faster than new ones reach it
			await(func() bool { return episodes+released-int(begun.Load()) < 300 })
			turns <- struct{}{}
			fewest = min(fewest, decoding.Load())
		}
		await(func() bool { return int(ended.Load()) == ending && int(decoding.Load()) == episodes })
	})
	costs["kB for each episode in flight"] = (memoryInUse() - memory) / 1000 / float64(episodes)

	quiet.stopped.Store(true)
	began := time.Now()
	check(h.Client.CancelWorkflow(b.Context(), h.id(), ""))
	if err := run.Get(b.Context(), nil); !temporal.IsCanceledError(err) {
		b.Fatalf("the run ended with: %v", err)
	}
	stopping := time.Since(began)
	status, longest := h.Status(), int64(0)
	for _, execution := range h.listWorkflows("WorkflowType = 'Run'") {
		longest = max(longest, execution.HistoryLength)
	}
	b.Logf("never fewer than %d were being decoded; %d steps; at most %d events in a history; a stop took %.0f s",
		fewest, status.Step, longest, stopping.Seconds())
	if audit := must(h.Stored.Audit(b.Context())); !audit.OK || status.Step < ending/128-1 {
		b.Errorf("after %d steps, the audit found %v", status.Step, audit.Faults)
	}
	h.requireNoRepeats()
	return costs
}

// awaitListing waits until the server lists so many episodes, and so many of them as completed. It does that last.
func (h *harness) awaitListing(episodes, completed int) {
	count := func(query string) int {
		return int(must(h.Client.CountWorkflow(h.t.Context(), &workflowservice.CountWorkflowExecutionsRequest{Query: query})).Count)
	}
	for count("WorkflowType = 'GRPO'") < episodes || count("WorkflowType = 'GRPO' AND ExecutionStatus = 'Completed'") < completed {
		time.Sleep(200 * time.Millisecond)
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// memoryInUse is the live heap, and the goroutines' stacks.
func memoryInUse() float64 {
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	return float64(memory.HeapAlloc + memory.StackInuse)
}
