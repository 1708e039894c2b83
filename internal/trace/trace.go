// Package trace writes down when a process's activities, sampler, trainer and checkpoints
// are at work, a JSON line for each span. docs/watching.md lists the spans.
package trace

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"sync"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/interceptor"

	"github.com/marsflow/marsflow/internal/intercept"
	"github.com/marsflow/marsflow/internal/rl"
)

// Span is one line of a trace.
type Span struct {
	Name    string    `json:"name"`
	Began   time.Time `json:"began"`
	Seconds float64   `json:"seconds"`
}

// Trace writes each span as it ends. As an interceptor, it sees every activity.
type Trace struct {
	interceptor.WorkerInterceptorBase

	mu    sync.Mutex
	lines *json.Encoder
	err   error
}

// New returns a trace that is safe for concurrent use.
func New(to io.Writer) *Trace { return &Trace{lines: json.NewEncoder(to)} }

// Err returns why the first span that is missing could not be written.
func (t *Trace) Err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.err
}

// Begin starts a span. Only the first call of end counts.
func (t *Trace) Begin(name string) (end func()) {
	began := time.Now()
	return sync.OnceFunc(func() {
		span := Span{name, began.UTC(), time.Since(began).Seconds()}
		t.mu.Lock()
		defer t.mu.Unlock()
		t.err = cmp.Or(t.err, t.lines.Encode(span))
	})
}

// Weights returns weights whose every read is a span.
func (t *Trace) Weights(weights rl.Weights) rl.Weights {
	weights.Open = t.reading("read weights", weights.Open)
	return weights
}

// Update returns an update whose every read and write of a checkpoint is a span.
func (t *Trace) Update(update rl.Update) rl.Update {
	update.From = t.Weights(update.From)
	update.Optimizer = t.reading("read optimizer", update.Optimizer)
	update.SaveWeights = t.writing("write weights", update.SaveWeights)
	update.SaveOptimizer = t.writing("write optimizer", update.SaveOptimizer)
	return update
}

func (t *Trace) reading(name string, open func() (io.ReadCloser, error)) func() (io.ReadCloser, error) {
	if open == nil {
		return nil
	}
	return func() (io.ReadCloser, error) {
		end := t.Begin(name)
		file, err := open()
		if err != nil {
			end()
			return nil, err
		}
		return reader{file, end}, nil
	}
}

type reader struct {
	io.ReadCloser
	end func()
}

func (r reader) Close() error {
	defer r.end()
	return r.ReadCloser.Close()
}

func (t *Trace) writing(name string, save func(func(io.Writer) error) error) func(func(io.Writer) error) error {
	if save == nil {
		return nil
	}
	return func(write func(io.Writer) error) error {
		defer t.Begin(name)()
		return save(write)
	}
}

type inbound = interceptor.ActivityInboundInterceptor

// InterceptActivity implements interceptor.WorkerInterceptor.
func (t *Trace) InterceptActivity(_ context.Context, next inbound) inbound {
	return intercept.Around(next, func(ctx context.Context, input *interceptor.ExecuteActivityInput) (any, error) {
		defer t.Begin(activity.GetInfo(ctx).ActivityType.Name)()
		return next.ExecuteActivity(ctx, input)
	})
}
