// Package sampler decodes replies, with continuous batching. Requests for one version of the weights share a batch,
// as do those for several agents' adapters on one base model. Their rows join and leave it at any token.
// A batch is made of sub-batches, each with one version and a KV cache of its own.
package sampler

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/models/internal/device"
	"github.com/marsflow/marsflow/models/internal/transformer"
)

// Request is a segment to decode.
type Request struct {
	rl.Decoding
	// Version is equal for requests whose Load gives the same weights.
	Version string
	// Base is equal for the versions that can share a batch: a model, and adapters on it.
	Base      string
	Agent     string
	MaxAgents int // whose versions may be in a batch that it joins, its own included

	Load  func(context.Context) (model *transformer.Model, release func(), err error)
	Slots int // the budget of its batch's KV cache, in tokens
}

// job is a request on its way through the sampler.
type job struct {
	Request
	ctx     context.Context
	decoded []rl.Decoded
	started int        // rows that have joined a batch
	running int        // rows in the batch now
	done    chan error // has room for the one result
}

// interrupted reports whether the job's caller wants no more tokens.
func (j *job) interrupted() bool {
	select {
	case <-j.Hurry:
		return true
	default:
		return j.ctx.Err() != nil
	}
}

// Sampler is a queue of requests, and the goroutine that serves it while it is not empty.
type Sampler struct {
	maxRows  int // decoded at once
	prefixes prefixCache
	load     int // the rows that it has been asked for; guarded by Pool.mu

	mu          sync.Mutex
	waiting     []*job
	serving     bool
	reducedRows int // replaces maxRows from when a batch runs out of memory until the queue is empty; 0 if none has
}

// Sample returns a segment for each row of the request.
func (s *Sampler) Sample(ctx context.Context, request Request) ([]rl.Decoded, error) {
	if len(request.Rows) == 0 {
		return nil, nil
	}
	j := &job{Request: request, ctx: ctx, decoded: make([]rl.Decoded, len(request.Rows)), done: make(chan error, 1)}
	for row := range j.Rows {
		if needed := (rowRange{j, row, row + 1}).cacheSize().slots(); needed > j.Slots {
			return nil, fault.Inputf("a reply and its prompt need a cache of %d tokens, and this sampler's holds %d: "+
				"raise --cache-memory", needed, j.Slots)
		}
	}
	s.mu.Lock()
	s.waiting = append(s.waiting, j)
	if !s.serving {
		s.serving = true
		go s.serve()
	}
	s.mu.Unlock()

	hurry := j.Hurry
	for {
		select {
		case err := <-j.done:
			return j.decoded, err
		case <-ctx.Done():
			return nil, ctx.Err() // the batch drops the job when it next looks
		case <-hurry:
			hurry = nil
			if s.withdraw(j) {
				return j.decoded, nil
			}
		}
	}
}

// withdraw takes a job that has not started out of the queue.
func (s *Sampler) withdraw(j *job) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(s.waiting, j)
	if i < 0 || j.started > 0 {
		return false
	}
	s.waiting = slices.Delete(s.waiting, i, i+1)
	return true
}

// serve runs a batch for the oldest request's base model, again and again. One
// version of each agent at a time bounds memory, and keeps the batch as wide as it can be.
func (s *Sampler) serve() {
	for {
		s.mu.Lock()
		s.waiting = slices.DeleteFunc(s.waiting, func(j *job) bool { return j.ctx.Err() != nil })
		if len(s.waiting) == 0 {
			s.serving, s.reducedRows = false, 0
			s.mu.Unlock()
			return
		}
		b := &batch{sampler: s, first: s.waiting[0], prefixes: &s.prefixes}
		s.mu.Unlock()
		err := b.run()
		if err != nil && b.devices != nil {
			s.prefixes.shrink(0)
			device.Reclaim(b.devices)
		}
		if errors.Is(err, device.ErrOutOfMemory) && s.reducedRows != 1 {
			s.retry(b.jobs, max(b.runningRows()/2, 1))
		} else if err != nil {
			s.fail(b.jobs, err)
		}
	}
}

// retry puts jobs back at the head of the queue, to start again in batches of at most so many rows.
func (s *Sampler) retry(jobs []*job, rows int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, j := range jobs {
		clear(j.decoded)
		j.started, j.running = 0, 0
	}
	others := slices.DeleteFunc(s.waiting, func(j *job) bool { return slices.Contains(jobs, j) })
	s.waiting = slices.Concat(jobs, others)
	s.reducedRows = rows
}

func (s *Sampler) fail(jobs []*job, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting = slices.DeleteFunc(s.waiting, func(j *job) bool { return slices.Contains(jobs, j) })
	for _, j := range jobs {
		j.done <- err
	}
}

// overtakeLimit is how many requests may join a batch ahead of an older one
// that cannot, before the batch drains to let that one start.
const overtakeLimit = 64

// admit takes the next rows that may join a batch. Their job is nil if there are none.
func (s *Sampler) admit(b *batch) rowRange {
	s.mu.Lock()
	defer s.mu.Unlock()
	maxRows := cmp.Or(s.reducedRows, s.maxRows)
	for i, j := range s.waiting {
		compatible := j == b.first || j.Base == b.first.Base && !j.Alone && !b.first.Alone
		if !compatible || !b.versions.haveRoomFor(j) || i > 0 && j.started == 0 && b.overtaken >= overtakeLimit {
			continue
		}
		rows := rowRange{j, j.started, min(j.started+min(rowsPerAdmission, maxRows), len(j.Rows))}
		for len(b.subBatches) == 0 && rows.cacheSize().slots() > b.freeSlots() {
			rows.to-- // one row fits, as Sample has checked
		}
		tooMany := b.runningRows()+rows.to-rows.from > maxRows
		if tooMany || rows.cacheSize().slots() > b.freeSlots() && b.bestSubBatch(rows) == nil {
			break
		}
		if i > 0 {
			b.overtaken++
		}
		j.started = rows.to
		if j.started == len(j.Rows) {
			s.waiting = slices.Delete(s.waiting, i, i+1)
		}
		return rows
	}
	return rowRange{}
}
