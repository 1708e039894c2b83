// Package workers wires the real parts together: the pools that run workflows and
// activities, and the Temporal server that can run in the same process.
package workers

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/marsflow/marsflow/activities"
	"github.com/marsflow/marsflow/internal/environment"
	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/queues"
	"github.com/marsflow/marsflow/internal/rewards"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/store"
	"github.com/marsflow/marsflow/internal/tools"
	"github.com/marsflow/marsflow/recipes"
	"github.com/marsflow/marsflow/workflows"
)

// The pools. Each polls task queues of its own.
const (
	Control = "control" // workflows, and small reads and writes of the store
	Sampler = "sampler"
	Trainer = "trainer"
	Tools   = "tools" // rewards, tools, and a recipe's own steps
)

// Pools lists every pool.
func Pools() []string { return []string{Control, Sampler, Trainer, Tools} }

// stopTimeout is how long running activities get once their worker is told to stop. A spot machine gives 30 s.
const stopTimeout = 20 * time.Second

// Options says what a process works on, and with what.
type Options struct {
	Pools []string
	// Queues are the values of agents.NAME.queue that it samples and trains for. None stands for agents with no queue.
	Queues        []string
	AllowUserCode bool
	BatchRows     int   // replies that its sampler decodes at once; 64
	FileBytes     int64 // at which a checkpoint is cut into several files; 4 GB

	// AllowEnv lists the variables that runs may use, as --allow-env does.
	// Nil offers all but the credentials for the store and Temporal.
	AllowEnv []string
	// AllowAllEnv offers those too, for a process that works only for the user who started it.
	AllowAllEnv bool

	Store   store.Store
	Sampler activities.Sampler
	Trainer activities.Trainer
	// Resident is set if Trainer keeps its state between steps. It must outlive Stop.
	Resident     rl.Resident
	Scratch      string // a folder for local copies of stored files
	ScratchBytes int64  // that those may take; 100 GB
	Log          *slog.Logger
	// Interceptors see every activity, and its error as Temporal will.
	Interceptors []interceptor.WorkerInterceptor
}

// Workers is a set of running pools.
type Workers struct {
	mu      sync.Mutex // guards the next two, since a sticky queue is polled only once it is needed
	running []worker.Worker
	stopped bool

	activities *activities.Activities
	graders    rewards.Graders
	tools      tools.Box
	failed     chan error
}

// CheckPools refuses a list of pools with an unknown one.
func CheckPools(pools []string) error {
	for _, pool := range pools {
		if !slices.Contains(Pools(), pool) {
			return fault.Inputf("there is no pool %q; there are: %s", pool, strings.Join(Pools(), ", "))
		}
	}
	return nil
}

// Start starts polling, for runs of the recipes that are registered.
func Start(c client.Client, options Options) (*Workers, error) {
	if err := CheckPools(options.Pools); err != nil {
		return nil, err
	}
	w := &Workers{failed: make(chan error, 1)}
	w.activities = &activities.Activities{
		Store: options.Store, Sampler: options.Sampler, Trainer: options.Trainer, Resident: options.Resident,
		Graders: &w.graders, Tools: &w.tools, Log: cmp.Or(options.Log, slog.New(slog.DiscardHandler)),
		Scratch: options.Scratch, AllowUserCode: options.AllowUserCode, FileBytes: options.FileBytes,
		ScratchBytes: options.ScratchBytes,
	}
	policy, err := environment.New(options.AllowEnv, w.activities.Log)
	if err != nil {
		return nil, err
	} else if !options.AllowAllEnv {
		w.activities.Environment = policy
	}
	pollers, err := pollersOf(w.activities, options)
	if err != nil {
		return nil, err
	}
	for _, p := range pollers {
		if p.pool == Sampler {
			p = w.withStickyQueue(c, p, options)
		}
		if err := w.start(c, p, options); err != nil {
			w.Stop()
			return nil, fmt.Errorf("polling the task queue %s: %w", p.queue, err)
		}
	}
	return w, nil
}

// withStickyQueue gives a sampler's poller a queue of its own. Turns from there have slots of their own, and fill the
// shared queue's too. So they go before new groups, and wait only while the sampler has a whole batch of them.
func (w *Workers) withStickyQueue(c client.Client, shared poller, options Options) poller {
	queue := &stickyQueue{name: queues.Sticky(shared.queue, rand.Text()), activities: stickyActivities()}
	shared.options.Interceptors = append(shared.options.Interceptors, queue)
	own := shared
	own.queue, own.options = queue.name, rowLimits(cmp.Or(options.BatchRows, defaultBatchRows))
	own.options.Interceptors = append(own.options.Interceptors, shared.options.Interceptors...)
	queue.poll = sync.OnceValue(func() error { return w.start(c, own, options) })
	return shared
}

func (w *Workers) start(c client.Client, p poller, options Options) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped {
		return errors.New("the worker is stopping")
	}
	watch := &supervisor{finishLate: p.pool == Trainer && options.Resident != nil}
	p.options.Interceptors = append(slices.Concat(options.Interceptors, p.options.Interceptors), watch)
	p.options.DisableWorkflowWorker = p.queue != queues.Control
	p.options.WorkerStopTimeout = stopTimeout
	p.options.DeadlockDetectionTimeout = 8 * time.Second // the default 1 s is soon spent beside a model
	p.options.StickyScheduleToStartTimeout = 3 * time.Second
	p.options.OnFatalError = func(err error) {
		select {
		case w.failed <- err:
		default:
		}
	}
	polling := worker.New(c, p.queue, p.options)
	if p.queue == queues.Control {
		for _, definition := range workflows.Definitions(recipes.All()) {
			polling.RegisterWorkflowWithOptions(definition.Function, workflow.RegisterOptions{Name: definition.Name})
		}
	}
	for name, function := range p.activities {
		polling.RegisterActivityWithOptions(function, activity.RegisterOptions{Name: name})
	}
	if err := polling.Start(); err != nil {
		return err
	}
	w.running = append(w.running, polling)
	return nil
}

// Failed delivers an error after which a pool has stopped polling, such as a namespace that is gone.
func (w *Workers) Failed() <-chan error { return w.failed }

// Stop ends the pools. Samplers first save what they have decoded, and any upload of an optimiser is waited for.
func (w *Workers) Stop() {
	w.mu.Lock()
	w.stopped = true
	w.mu.Unlock()
	var stopping sync.WaitGroup
	for _, polling := range w.running {
		stopping.Go(polling.Stop)
	}
	stopping.Wait()
	activities.AwaitUploads(w.activities)
	w.graders.Close()
	w.tools.Close()
	activities.ReleaseCopies(w.activities)
}

// poller is what serves one task queue.
type poller struct {
	pool, queue string
	options     worker.Options
	activities  map[string]any // by name
}

func pollersOf(a *activities.Activities, options Options) (pollers []poller, err error) {
	byPool := map[string]map[string]any{
		Control: {
			"LoadRun": a.LoadRun, "RecordState": a.RecordState, "Check": a.Check, "Prune": a.Prune,
			"EndEpisode": a.EndEpisode, "FindEpisode": a.FindEpisode, "RequestEval": a.RequestEval,
			"LoadEval": a.LoadEval, "PageDone": a.PageDone, "EndPage": a.EndPage, "EndEval": a.EndEval,
			"Cancel": a.Cancel,
		},
		Sampler: {"Generate": a.Generate},
		Trainer: {"TrainStep": a.TrainStep, "MeasureLoss": a.MeasureLoss},
		Tools:   {recipes.RunReward.Name: a.SealAnswers, "SealRewards": a.SealRewards},
	}
	if err := addRecipes(byPool, activities.Opener(a)); err != nil {
		return nil, err
	}
	add := func(pool, queue string, limits worker.Options) {
		if slices.Contains(options.Pools, pool) {
			pollers = append(pollers, poller{pool: pool, queue: queue, options: limits, activities: byPool[pool]})
		}
	}
	slots := func(count int) worker.Options { return worker.Options{MaxConcurrentActivityExecutionSize: count} }
	batchRows := cmp.Or(options.BatchRows, defaultBatchRows)
	control := slots(64)
	control.MaxConcurrentWorkflowTaskPollers = 8 // a task that finds no poll waiting is written to Temporal's database
	if slices.Contains(options.Pools, Tools) {
		control.BackgroundActivityContext = activities.WithTools(context.Background(), a)
	}
	add(Control, queues.Control, control)
	add(Tools, queues.Tools, slots(32))
	if options.AllowUserCode {
		add(Tools, queues.UserCode, slots(8))
	}
	if len(options.Queues) == 0 {
		options.Queues = []string{""}
	}
	for _, queue := range options.Queues {
		add(Sampler, queues.Sampler(queue), rowLimits(batchRows))
		if options.AllowUserCode && slices.ContainsFunc(recipes.All(), runsUserCode) {
			add(Sampler, queues.UserCodeSampler(queue), rowLimits(attemptsPerRow*batchRows))
		}
		add(Trainer, queues.Trainer(queue), slots(1))
	}
	return pollers, nil
}

const defaultBatchRows = 64

// rowLimits lets a sampler poll while it has room among so many replies.
func rowLimits(count int) worker.Options {
	slots := newRowSlots(count)
	return worker.Options{Tuner: slots.tuner(), Interceptors: []interceptor.WorkerInterceptor{slots}}
}

// attemptsPerRow is how many programs a sampler runs for each reply that it can decode at once. A program spends much
// of its time in its own code and tools.
const attemptsPerRow = 4

func runsUserCode(recipe *recipes.Recipe) bool { return recipe.Code != nil }

// addRecipes adds the registered recipes' own activities, and refuses names that Temporal could not tell apart.
func addRecipes(byPool map[string]map[string]any, open recipes.Opener) error {
	added := map[recipes.AnyActivity]bool{recipes.RunReward: true} // recipes may share one
	for _, recipe := range recipes.All() {
		for _, own := range recipe.Activities {
			bound, pool := own.Bind(open), Tools
			if bound.OnSampler {
				pool = Sampler
			}
			if added[own] {
				continue
			}
			if bound.Name == "" || byPool[pool][bound.Name] != nil {
				return fmt.Errorf("the recipe %s needs another name for its activity %q", recipe.Name, bound.Name)
			}
			added[own], byPool[pool][bound.Name] = true, bound.Function
		}
	}
	named := map[string]bool{}
	for _, definition := range workflows.Definitions(recipes.All()) {
		if named[definition.Name] {
			return fmt.Errorf("two recipes have the workflow %s", definition.Name)
		}
		named[definition.Name] = true
	}
	return nil
}

// Namespace is the one that the embedded server holds.
const Namespace = "default"

// ServerOptions says where an embedded Temporal server keeps its state, and where it listens.
type ServerOptions struct {
	Database string // an SQLite file, which is created if it is missing
	Listen   string // host:port; by default a free port on loopback
	UI       bool
	// Settings are keys of Temporal's dynamic configuration, such as limit.historyCount.error, and their values.
	Settings map[string]any
}

// Server is a running Temporal server.
type Server struct {
	Address string `json:"address"`
	UI      string `json:"ui,omitempty"` // the web UI's URL
	stop    func()
}

// LocalConnection suits a client of a server on the same machine, where compressing requests only costs time.
func LocalConnection() client.ConnectionOptions {
	return client.ConnectionOptions{GrpcCompression: &client.GrpcCompressionNone{}}
}

// Stop ends the server.
func (s *Server) Stop() { s.stop() }
