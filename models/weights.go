package models

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/safetensors"
	"github.com/marsflow/marsflow/models/internal/device"
	"github.com/marsflow/marsflow/models/internal/lru"
	"github.com/marsflow/marsflow/models/internal/transformer"
)

// versionCache holds a base model and its adapted versions, or the versions of an agent whose every weight is trained.
type versionCache struct {
	base       transformer.Copies // nil without adapters
	frozenHead transformer.Copies // from the first step on; guarded by Engine.training
	// agents has each agent's last version, so that agents who take turns do not merge their adapters again.
	agents lru.Cache[*lru.Cache[transformer.Copies]]
}

// free is called only when nothing uses the cache, and so none of its versions.
func (f *versionCache) free() {
	f.agents.DropIdle()
	f.frozenHead.Free()
	f.base.Free()
}

// version returns one of an agent's versions, and loads it if need be.
func (f *versionCache) version(weights rl.Weights, load func() (transformer.Copies, error)) (
	transformer.Copies, func(), error,
) {
	versions, releaseAgent, err := f.agents.Get(weights.Agent, func() (*lru.Cache[transformer.Copies], error) {
		return &lru.Cache[transformer.Copies]{Limit: 1, Free: transformer.Copies.Free}, nil
	})
	if err != nil {
		return nil, nil, err
	}
	copies, releaseVersion, err := versions.Get(versionKey(weights), load)
	if err != nil {
		releaseAgent()
		return nil, nil, err
	}
	return copies, func() { releaseVersion(); releaseAgent() }, nil
}

// placed is a model, with the precision and the devices that it is wanted on.
type placed struct {
	*description
	config transformer.Config
	layout layout
}

// load reads a whole model: a stored version, or with no open the base.
func (p placed) load(ctx context.Context, open func() (io.ReadCloser, error)) (copies transformer.Copies, err error) {
	defer device.Catch(&err)
	read := func(files []io.Reader) (err error) {
		copies, err = transformer.Load(p.config, p.layout, files)
		return err
	}
	if open == nil {
		err = p.withWeightFiles(ctx, read)
	} else {
		err = safetensors.From("the weights", open, func(file io.Reader) error { return read([]io.Reader{file}) })
	}
	return copies, err
}

func readAdapter(projections map[string][]int, weights rl.Weights) (*transformer.Adapter, error) {
	adapter := transformer.NewAdapter(projections, weights.Rank, weights.Alpha)
	return adapter, safetensors.From("the adapter", weights.Open, adapter.Read)
}

func versionKey(weights rl.Weights) string {
	if weights.Open == nil {
		return "base"
	}
	return fmt.Sprint(weights.Checksum, " ", weights.Alpha)
}

// loaded is one version of an agent, which stays on its devices until it is released.
type loaded struct {
	*versionCache
	current transformer.Copies
	release func()
}

// version loads a version. If there is no room, it first drops what is idle.
func (e *Engine) version(ctx context.Context, p placed, weights rl.Weights) (loaded, error) {
	l, err := e.loadVersion(ctx, p, weights)
	if errors.Is(err, device.ErrOutOfMemory) {
		e.freeIdle()
		l, err = e.loadVersion(ctx, p, weights)
	}
	if errors.Is(err, device.ErrOutOfMemory) {
		e.freeIdle()
		return l, fault.Inputf("the weights of %s do not fit on %v (%v); %s",
			p.source.pinned, p.layout, err, outOfMemoryAdvice)
	}
	return l, err
}

const outOfMemoryAdvice = "set the agent's dtype to bfloat16, or give this process more: " +
	"--devices, --split, --device-memory, or --sampler-devices and --trainer-devices apart"

func (e *Engine) freeIdle() {
	e.samplers.ForgetAll()
	e.versionCaches.DropIdle()
	device.Reclaim(e.pools.all())
}

func (e *Engine) loadVersion(ctx context.Context, p placed, weights rl.Weights) (loaded, error) {
	key := fmt.Sprintln(p.source.pinned, p.config.Half, p.layout)
	if weights.Rank == 0 {
		key += "every weight of " + weights.Agent
	}
	f, releaseCache, err := e.versionCaches.Get(key, func() (f *versionCache, err error) {
		f = &versionCache{}
		f.agents.Limit, f.agents.Free = p.maxAgents(), (*lru.Cache[transformer.Copies]).DropIdle
		if weights.Rank > 0 {
			f.base, err = p.load(ctx, nil)
		}
		return f, err
	})
	if err != nil {
		return loaded{}, err
	} else if weights.Rank > 0 && weights.Open == nil {
		return loaded{f, f.base, releaseCache}, nil
	}
	current, releaseVersion, err := f.version(weights, func() (_ transformer.Copies, err error) {
		if weights.Rank == 0 {
			return p.load(ctx, weights.Open)
		}
		defer device.Catch(&err)
		adapter, err := readAdapter(p.config.Projections(), weights)
		if err != nil {
			return nil, err
		}
		return f.base.With(adapter), nil
	})
	if err != nil {
		releaseCache()
		return loaded{}, err
	}
	return loaded{f, current, func() { releaseVersion(); releaseCache() }}, nil
}
