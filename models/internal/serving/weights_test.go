//go:build unix

package serving

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/models/engine"
)

func TestOnlyWeightsThatAreNewToAServerEndTheSegmentsUnderWay(t *testing.T) {
	s, sampler := newScript(t, stays, engine.ServerOptions{})
	version := func(checksum string) engine.Weights {
		return engine.Weights{Model: "one", Checksum: checksum, Open: func() (io.ReadCloser, error) { return nil, io.EOF }}
	}
	const limit, slow = 10, 2
	began, proceed := make(chan struct{}), make(chan struct{})
	s.generate = func(_ context.Context, r Request, take func(int32, float32) bool) error {
		if r.Tokens[0] == slow {
			began <- struct{}{}
			<-proceed
		}
		for take(7, -1) {
		}
		return nil
	}
	must(sample(t, sampler, base, 1))
	deployment, release, err := sampler.(*Sampler).deploy(t.Context(), spec{model: "one"})
	check(err)
	defer release()
	turns := &deployment.replicas[0].current.inUse

	for _, c := range []struct {
		decoding, asked string
		hurry           chan struct{}
		want            int
	}{{"1", "2", make(chan struct{}), 1}, {"2", "1", make(chan struct{}), limit}, {"2", "3", nil, limit}} {
		var both sync.WaitGroup
		both.Go(func() {
			d := engine.Decoding{Prompt: []int32{slow}, Rows: []engine.Row{{Limit: limit}}, Hurry: c.hurry}
			if row := must(sampler.Sample(t.Context(), version(c.decoding), d))[0]; len(row.Tokens) != c.want || row.Stop != "" {
				t.Errorf("%+v: got %+v", c, row)
			}
		})
		<-began
		both.Go(func() { must(sample(t, sampler, version(c.asked), limit)) })
		for waiting := 0; waiting == 0; time.Sleep(time.Millisecond) {
			turns.mu.Lock()
			waiting = len(turns.waiting)
			turns.mu.Unlock()
		}
		proceed <- struct{}{}
		both.Wait()
	}
}

func TestOnlyARowThatStopsIsReportedAsEnded(t *testing.T) {
	s, sampler := newScript(t, stays, engine.ServerOptions{})
	s.generate = func(_ context.Context, r Request, take func(int32, float32) bool) error {
		take(r.Tokens[1], -1)
		return nil
	}
	var open atomic.Int32
	ctx, release := rl.CountReplies(t.Context(), 3, func(change int) { open.Add(int32(change)) })
	defer release()
	row := func(token int32) engine.Row { return engine.Row{Tokens: []int32{token}, Limit: 1} }
	must(sampler.Sample(ctx, base, engine.Decoding{Prompt: []int32{1}, Ends: []int32{9}, Rows: []engine.Row{row(7), row(9), row(8)}}))
	if open.Load() != 2 {
		t.Errorf("%d replies are open", open.Load())
	}
}
