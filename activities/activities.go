// Package activities holds the steps of a run. Each one's output has a key that
// follows from its place in the run. It looks there first, writes with
// put-if-absent, and adopts what it finds, so any step may run twice.
package activities

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"

	"github.com/marsflow/marsflow/internal/copies"
	"github.com/marsflow/marsflow/internal/environment"
	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/rewards"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/runs"
	"github.com/marsflow/marsflow/internal/store"
	"github.com/marsflow/marsflow/internal/tools"
	"github.com/marsflow/marsflow/recipes"
)

// Sampler decodes replies.
type Sampler interface {
	Prompt(ctx context.Context, model string, chat rl.Chat) (rl.Prompt, error)
	Sample(ctx context.Context, weights rl.Weights, decoding rl.Decoding) ([]rl.Decoded, error)
	Text(ctx context.Context, model string, tokens []int32) (string, error)
}

// multiTurnSampler is a Sampler that can also go on after a tool's result.
type multiTurnSampler interface {
	Sampler
	Follow(ctx context.Context, model string, chat rl.Chat, last int32) (rl.Prompt, error)
	Tokens(ctx context.Context, model, text string) ([]int32, error)
}

// Trainer takes a step.
type Trainer interface {
	Train(ctx context.Context, update rl.Update) (rl.Report, error)
}

// Activities holds what a worker works with. Its exported methods are the activities, for any number of runs.
type Activities struct {
	Store   store.Store
	Sampler Sampler
	Trainer Trainer
	// Resident is set if Trainer keeps its state between steps, and can so save it less often.
	Resident rl.Resident
	Graders  *rewards.Graders
	Tools    *tools.Box
	Log      *slog.Logger
	// Scratch is a folder for local copies of stored reward files, indexes and models, and for the files of a replay.
	Scratch string
	// ScratchBytes bounds the copies there; 100 GB.
	ScratchBytes int64
	// AllowUserCode lets this worker run what a run file names.
	AllowUserCode bool
	// Environment says which of this worker's variables a run may use. Nil offers all.
	Environment *environment.Policy
	// FileBytes is the size at which a checkpoint is cut into several files; 4 GB.
	FileBytes int64

	cache      store.Cache
	heads      sync.Map // the newest step seen, by run ID and agent
	openCopies sync.Once
	copyFolder *copies.Folder
	savers     sync.Map // an *optimizerSaver, by run ID and agent
}

// open reads run.json every time, so that work for a deleted run cannot land in a new one of the same name.
func (a *Activities) open(ctx context.Context, ref runs.Ref) (*runs.Run, error) {
	run, err := runs.OpenCached(ctx, a.Store, ref.Name, &a.cache)
	if errors.Is(err, store.ErrNotFound) {
		return nil, fmt.Errorf("this worker's store has no run %s; every worker needs the same --store as train",
			ref.Name)
	} else if err == nil && run.Manifest.ID != ref.ID {
		return nil, fault.Inputf("the store's run %s is no longer the one with the ID %s", ref.Name, ref.ID)
	}
	return run, err
}

// job is a run as one activity sees it: in training, or in one of its evaluations.
type job struct {
	*runs.Run
	runs.Setup
	scope  runs.Scope
	eval   *runs.EvalRequest
	recipe *recipes.Recipe
}

func (a *Activities) job(ctx context.Context, ref runs.Ref, eval string) (*job, error) {
	run, err := a.open(ctx, ref)
	if err != nil {
		return nil, err
	}
	j, key := &job{Run: run, scope: run.Training()}, fmt.Sprint(ref, eval)
	if eval == "" {
		j.Setup, err = store.Cached(&a.cache, key, func() (runs.Setup, int, error) {
			setup, err := run.Setup(ctx, ref.Revision)
			return setup, 8 << 10, err
		})
	} else {
		j.eval = &runs.EvalRequest{}
		*j.eval, err = store.Cached(&a.cache, key, func() (runs.EvalRequest, int, error) {
			request, err := run.EvalRequest(ctx, eval)
			return request, 8 << 10, err
		})
		j.Setup, j.scope = j.eval.Setup, run.Evaluation(eval)
	}
	if err == nil { // if this worker lacks the recipe, the next try may reach one that has it
		j.recipe, err = recipes.Named(j.Settings.Recipe)
	}
	return j, err
}

// asDamage turns "not found" into damage, for an object that the record names.
func asDamage(err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("%w: %v", store.ErrDamaged, err)
	}
	return err
}

// version returns the step of an agent to sample from: an evaluation's own, or else the newest.
func (a *Activities) version(ctx context.Context, j *job, agent string) (int, error) {
	if j.eval != nil {
		return j.eval.Versions[agent], nil
	}
	key := j.Manifest.ID + agent
	seen, _ := a.heads.LoadOrStore(key, 0)
	head, err := j.Head(ctx, agent, seen.(int))
	if err == nil {
		a.heads.Store(key, head)
	}
	return head, err
}

// weights describes one version of an agent. Only files that a commit names are ever read.
func (a *Activities) weights(ctx context.Context, j *job, commit runs.Commit) (rl.Weights, error) {
	model, err := a.model(ctx, j, commit.Agent)
	weights := j.Settings.Agents[commit.Agent].Weights(model)
	weights.Agent = j.Manifest.ID + " " + commit.Agent
	// An evaluation may have swapped another model in, which the run's weights do not fit.
	if j.eval == nil || j.eval.Has(commit.Agent) {
		weights.Checksum, weights.Open = commit.Weights.Checksum(), opener(ctx, j, commit.Weights)
		weights.Probe = commit.Probe
	}
	return weights, err
}

func opener(ctx context.Context, j *job, files runs.Files) func() (io.ReadCloser, error) {
	// Other requests may be waiting for the same weights, so the read outlives this one's context.
	return j.Opener(context.WithoutCancel(ctx), files)
}
