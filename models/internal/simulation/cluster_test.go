//go:build unix

package simulation

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/log"

	"github.com/marsflow/marsflow/internal/queues"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/runs"
	"github.com/marsflow/marsflow/internal/scripted"
	"github.com/marsflow/marsflow/internal/store"
	"github.com/marsflow/marsflow/models/engine"
	"github.com/marsflow/marsflow/models/internal/serving"
	"github.com/marsflow/marsflow/workers"
	"github.com/marsflow/marsflow/workflows"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// plan is one side of the comparison.
type plan struct {
	schedule           string
	samplers, episodes int
	warming, measured  int // steps
}

// cluster is a run on simulated machines. The clock's lock guards its fields.
type cluster struct {
	interceptor.WorkerInterceptorBase
	clock
	plan
	totals
	stored   *runs.Run
	episodes map[string]*episode // by workflow ID
	pauses   []float64           // between an episode's stages, in seconds
	steps    []totals            // at the start, and at the end of each step
}

// totals are what has happened up to a moment.
type totals struct {
	usage
	seconds, training float64 // simulated
	groups            int     // that have been sampled
	wall              time.Time
	cpu               time.Duration
}

type episode struct {
	sampling  int     // groups
	idleSince float64 // if there are none
}

// simulate trains until the plan's last step is committed, and then stops the workers. A run that was about to end
// would start no more episodes, and so leave the samplers idle.
func simulate(t testing.TB, p plan) *cluster {
	c, root := &cluster{plan: p, episodes: map[string]*episode{}}, store.NewFolder(t.TempDir())
	setup := must(scripted.Setup(t.Context(), root, "simulated", "solve-verify-correct", 2000,
		"training.steps=1000", "training.schedule="+p.schedule, "agents.policy.lora.rank=0",
		fmt.Sprint("training.groups_per_step=", groupsPerSampler*p.samplers), fmt.Sprint("training.episodes=", p.episodes),
		fmt.Sprint("sampling.group_size=", groupSize), fmt.Sprint("sampling.max_tokens=", maxTokens/tokenScale),
		fmt.Sprint("sampling.segment_tokens=", segmentTokens/tokenScale),
		"training.heartbeat_timeout=300")) // the default for replies of their real length
	stored, _, err := runs.Create(t.Context(), root, "simulated", setup, runs.Origin{})
	c.stored = must(stored, err)
	temporal := must(workers.StartServer(workers.ServerOptions{Database: filepath.Join(t.TempDir(), "temporal.db")}))
	defer temporal.Stop()

	var stopping sync.WaitGroup
	defer stopping.Wait()
	ctx, stop := context.WithTimeout(t.Context(), 9*time.Minute)
	defer stop()
	start := func(options workers.Options) client.Client {
		quiet := log.NewStructuredLogger(slog.New(slog.DiscardHandler))
		connection := must(client.Dial(client.Options{HostPort: temporal.Address, Logger: quiet, ConnectionOptions: workers.LocalConnection()}))
		options.Store, options.Scratch = root, t.TempDir()
		pools := must(workers.Start(connection, options))
		stopping.Go(func() {
			<-ctx.Done()
			if sampler, samples := options.Sampler.(scriptedSampler); samples {
				defer sampler.Close()
			}
			pools.Stop()
			connection.Close()
		})
		return connection
	}
	for range p.samplers {
		sampler := c.addSampler(t)
		start(workers.Options{
			Pools: []string{workers.Sampler}, Sampler: sampler, BatchRows: sampler.Capacity(),
			Interceptors: []interceptor.WorkerInterceptor{c},
		})
	}
	train := func(_ context.Context, _ int, update rl.Update) error { return c.train(ctx, update) }
	start(workers.Options{Pools: []string{workers.Trainer}, Trainer: &scripted.Model{Training: train}})
	control := start(workers.Options{Pools: []string{workers.Control, workers.Tools}})

	options := client.StartWorkflowOptions{ID: queues.RunID(stored.Ref(0)), TaskQueue: queues.Control}
	run := must(control.ExecuteWorkflow(ctx, options, workflows.Run, workflows.RunInput{Run: stored.Ref(0), Indexed: true}))
	ticking, stopClock := context.WithCancel(t.Context())
	t.Cleanup(stopClock)
	ended := make(chan error, 1)
	go func() { ended <- run.Get(ctx, nil) }()
	c.awaitFirstRequest(ctx)
	go c.run(ticking)
	for must(stored.Head(t.Context(), "policy", 0)) < p.warming+p.measured {
		select {
		case err := <-ended:
			t.Fatalf("the run ended early: %v", err)
		case <-time.After(100 * time.Millisecond):
		}
	}
	return c
}

// awaitFirstRequest keeps the start of the server and the workers out of the figures.
func (c *cluster) awaitFirstRequest(ctx context.Context) {
	for began := false; !began && ctx.Err() == nil; time.Sleep(tick) {
		c.Lock()
		began = len(c.episodes) > 0
		if began {
			c.markStep()
		}
		c.Unlock()
	}
}

func (c *cluster) addSampler(t testing.TB) scriptedSampler {
	s := &server{clock: &c.clock, used: &c.usage, label: serving.BaseLabel}
	c.servers = append(c.servers, s)
	kind := serving.Kind{
		Name: "a simulated server", Oldest: "1.0", Newest: "1.0", Connect: func(*serving.Client) serving.API { return s },
	}
	// Nothing is sent to the address, since the API is in this process.
	options := engine.ServerOptions{Files: s, Folder: t.TempDir(), URL: "http://simulated.invalid", BatchRows: batchRows}
	return scriptedSampler{must(serving.New(t.Context(), kind, options))}
}

func (c *cluster) train(ctx context.Context, update rl.Update) error {
	tokens := 0
	for _, group := range update.Groups {
		for _, sample := range group.Samples {
			tokens += (len(group.Prompt) + len(sample.Tokens)) * tokenScale
		}
	}
	seconds := float64(tokens)/(trainedTokensPerGPUSecond*trainerGPUsPerSampler*float64(c.samplers)) + uploadSeconds
	if err := c.sleep(ctx, seconds); err != nil {
		return err
	}
	c.Lock()
	defer c.Unlock()
	c.training += seconds
	c.markStep()
	return nil
}

func (c *cluster) markStep() {
	var used syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &used))
	c.seconds, c.wall, c.cpu = c.now, time.Now(), time.Duration(used.Utime.Nano()+used.Stime.Nano())
	c.steps = append(c.steps, c.totals)
}

// InterceptActivity counts the groups that samplers take, and times the pauses in which an episode has none there.
func (c *cluster) InterceptActivity(_ context.Context, next interceptor.ActivityInboundInterceptor) interceptor.ActivityInboundInterceptor {
	return &watchedGroup{interceptor.ActivityInboundInterceptorBase{Next: next}, c}
}

type watchedGroup struct {
	interceptor.ActivityInboundInterceptorBase
	cluster *cluster
}

func (w *watchedGroup) ExecuteActivity(ctx context.Context, input *interceptor.ExecuteActivityInput) (any, error) {
	c, id := w.cluster, activity.GetInfo(ctx).WorkflowExecution.ID
	c.Lock()
	e := c.episodes[id]
	if e == nil {
		e = &episode{}
		c.episodes[id] = e
	} else if e.sampling == 0 {
		c.pauses = append(c.pauses, c.now-e.idleSince)
	}
	e.sampling++
	c.Unlock()
	defer func() {
		c.Lock()
		defer c.Unlock()
		e.sampling, e.idleSince = e.sampling-1, c.now
		c.groups++
	}()
	return w.Next.ExecuteActivity(ctx, input)
}

// figures covers the measured steps. Its times are simulated unless their names say otherwise.
func (c *cluster) figures(ctx context.Context) map[string]float64 {
	c.Lock()
	defer c.Unlock()
	from, to := c.steps[c.warming], c.steps[c.warming+c.measured]
	var tokens, trained, stale float64
	for _, commit := range must(c.stored.CommitsAfter(ctx, "policy", c.warming))[:c.measured] {
		tokens += float64(commit.CompletionTokens * tokenScale)
		trained, stale = trained+float64(len(commit.Trained)), stale+float64(len(commit.Dropped))
	}
	seconds, steps := to.seconds-from.seconds, float64(c.measured)
	share := func(sum float64) float64 { return sum / seconds / float64(c.samplers) }
	cpu := (to.cpu - from.cpu).Seconds()
	return map[string]float64{
		"samplers": float64(c.samplers), "trainer_gpus": trainerGPUsPerSampler * float64(c.samplers),
		"episodes": float64(c.plan.episodes), "steps": steps, "seconds_per_step": seconds / steps,
		"groups_per_step": trained / steps, "stale_groups": stale,
		"trained_tokens_per_hour": tokens / seconds * 3600,
		"sampled_tokens_per_hour": (to.tokens - from.tokens) / seconds * 3600,

		"samplers_busy":       share(to.decoding + to.prefilling - from.decoding - from.prefilling),
		"samplers_prefilling": share(to.prefilling - from.prefilling),
		"samplers_loading":    share(to.loading - from.loading),
		"batches_full":        share(to.rowSeconds-from.rowSeconds) / batchRows,
		"trainer_busy":        (to.training - from.training) / seconds,

		"median_seconds_between_stages": slices.Sorted(slices.Values(c.pauses))[len(c.pauses)/2],
		"store_gb_per_second":           float64(c.samplers) * steps * weightsBytes / 1e9 / seconds,
		"real_cpu_ms_per_group":         1000 * cpu / float64(to.groups-from.groups),
		"control_plane_cores":           cpu / seconds,
		"compression":                   seconds / to.wall.Sub(from.wall).Seconds(),
	}
}
