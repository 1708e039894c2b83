package recipetest

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/history/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/marsflow/marsflow/activities"
	"github.com/marsflow/marsflow/internal/queues"
	"github.com/marsflow/marsflow/internal/scripted"
	"github.com/marsflow/marsflow/internal/store"
	"github.com/marsflow/marsflow/models/engine"
	"github.com/marsflow/marsflow/recipes"
	"github.com/marsflow/marsflow/workers"
	"github.com/marsflow/marsflow/workflows"
)

// errorLog shows an episode that panics, and an activity that fails. Temporal only tries both again.
var errorLog = log.NewStructuredLogger(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{
	Level: slog.LevelError,
})))

// Crash kills the workers and the server, as kill -9 would, and loses Temporal's database too. Start resumes the run.
func (r *Run) Crash() {
	r.killServer()
	r.Client = nil
}

// CrashWorkers replaces the workers, and leaves the server running. It hears nothing more from the old ones.
func (r *Run) CrashWorkers() {
	r.workersClient.Close()
	r.killWorkers()
	r.startWorkers()
}

func (r *Run) execute(id string, definition, input any) client.WorkflowRun {
	if r.Client == nil {
		r.startServer()
		r.startWorkers()
	}
	options := client.StartWorkflowOptions{ID: id, TaskQueue: queues.Control}
	started, err := r.Client.ExecuteWorkflow(r.t.Context(), options, definition, input)
	r.check(err)
	return started
}

func (r *Run) wait(started client.WorkflowRun) error {
	ctx, cancel := context.WithTimeout(r.t.Context(), timeout)
	defer cancel()
	return started.Get(ctx, nil)
}

func (r *Run) startServer() {
	database := filepath.Join(r.t.TempDir(), "temporal.db")
	server, err := workers.StartServer(workers.ServerOptions{Database: database, Settings: r.ServerSettings})
	r.check(err)
	r.address, r.killWorkers = server.Address, func() {}
	r.Client = r.dial()
	r.killServer = sync.OnceFunc(func() {
		r.killWorkers()
		r.Client.Close()
		server.Stop()
	})
	r.t.Cleanup(r.killServer)
}

func (r *Run) dial() client.Client {
	options := client.Options{HostPort: r.address, Logger: errorLog, ConnectionOptions: workers.LocalConnection()}
	c, err := client.Dial(options)
	r.check(err)
	return c
}

func (r *Run) startWorkers() {
	options := workers.Options{
		Pools: workers.Pools(), Store: store.NewFolder(r.Folder), Sampler: r.Model, Trainer: r.Model,
		Scratch: r.t.TempDir(), AllowUserCode: true, BatchRows: 1024,
	}
	if r.Configure != nil {
		r.Configure(&options)
	}
	alive, kill := context.WithCancel(context.Background())
	options.Trainer = killableTrainer{options.Trainer, alive}
	options.Store = scripted.Store{Store: options.Store, Around: func(_, _ string, proceed func() error) error {
		if alive.Err() != nil {
			return errors.New("the process is dead")
		}
		return proceed()
	}}
	r.workersClient = r.dial()
	pools, err := workers.Start(r.workersClient, options)
	r.check(err)
	r.Workers, r.killWorkers = pools, func() {
		kill()
		pools.Stop()
		r.workersClient.Close()
	}
}

// killableTrainer ends with its process, where a worker that is stopped would let it finish.
type killableTrainer struct {
	activities.Trainer
	alive context.Context
}

func (k killableTrainer) Score(ctx context.Context, update engine.Update) ([][]engine.Scores, error) {
	if scorer, able := k.Trainer.(engine.Scorer); able {
		return scorer.Score(ctx, update)
	}
	return nil, engine.Permanentf("the test's trainer has no Score method")
}

func (k killableTrainer) Train(ctx context.Context, update engine.Update) (engine.Report, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(k.alive, cancel)()
	return k.Trainer.Train(ctx, update)
}

// replay runs a workflow's code again on its history, as a worker does after a crash, and then its children's.
func (r *Run) replay(id, runID string) {
	var recorded history.History
	requests := requestChecker{converter.GetDefaultDataConverter(), map[string]bool{}}
	events := r.Client.GetWorkflowHistory(r.t.Context(), id, runID, true, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT)
	for events.HasNext() {
		event, err := events.Next()
		r.check(err)
		recorded.Events = append(recorded.Events, event)
		for _, input := range event.GetActivityTaskScheduledEventAttributes().GetInput().GetPayloads() {
			requests.recorded[string(input.Data)] = true
		}
		if child := event.GetChildWorkflowExecutionStartedEventAttributes().GetWorkflowExecution(); child != nil {
			r.replay(child.WorkflowId, child.RunId)
		}
	}
	if recorded.Events[len(recorded.Events)-1].EventType != enums.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED {
		return // it may have made a request that it had no time to record
	}
	replayer, err := worker.NewWorkflowReplayerWithOptions(worker.WorkflowReplayerOptions{
		DataConverter: requests, DisableDeadlockDetection: true,
	})
	r.check(err)
	for _, definition := range workflows.Definitions(recipes.All()) {
		replayer.RegisterWorkflowWithOptions(definition.Function, workflow.RegisterOptions{Name: definition.Name})
	}
	options := worker.ReplayWorkflowHistoryOptions{OriginalExecution: workflow.Execution{ID: id, RunID: runID}}
	if err := replayer.ReplayWorkflowHistoryWithOptions(errorLog, &recorded, options); err != nil {
		r.t.Errorf("the recipe is not deterministic: %s does something else when it runs again: %v", id, err)
	}
}

// requestChecker refuses a request that is not in a history. Temporal's replayer compares only the activities' names.
type requestChecker struct {
	converter.DataConverter
	recorded map[string]bool
}

func (c requestChecker) ToPayloads(values ...any) (*common.Payloads, error) {
	for _, value := range values {
		_, isRequest := value.(interface{ Request() recipes.GroupRequest })
		if data, _ := json.Marshal(value); isRequest && !c.recorded[string(data)] {
			return nil, errors.New("it did not ask for this the first time: " + string(data))
		}
	}
	return c.DataConverter.ToPayloads(values...)
}
