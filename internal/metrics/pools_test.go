package metrics

import (
	"math"
	"sync/atomic"
	"testing"
	"time"

	"github.com/marsflow/marsflow/internal/queues"
	"github.com/marsflow/marsflow/internal/runs"
	"github.com/marsflow/marsflow/internal/scripted"
	"github.com/marsflow/marsflow/internal/store"
	"github.com/marsflow/marsflow/recipes"
	"github.com/marsflow/marsflow/recipes/grpo"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestAMeterStoresThePoolsTimeOnlyWhileTheRunGoesOn(t *testing.T) {
	must(0, recipes.Register(grpo.Recipe))
	ctx, root := t.Context(), store.NewFolder(t.TempDir())
	run, _, err := runs.Create(ctx, root, "my-run", must(scripted.Setup(ctx, root, "my-run", "grpo", 1)), runs.Origin{})
	must(0, must(run, err).Record(ctx, runs.Running, ""))
	ref := runOf(queues.EpisodeID(run.Ref(0), 3))

	var requests, second atomic.Int64
	counted := scripted.Store{Store: root, Around: func(_, _ string, proceed func() error) error {
		requests.Add(1)
		return proceed()
	}}
	meter, began := NewPoolMeter(counted, 16, nil, nil), time.Now().Add(-100*time.Second)
	meter.now = func() time.Time { return began.Add(time.Duration(second.Load()) * time.Second) }
	defer meter.Close()

	// Two groups of 12 are held from 0 to 40 and from 20 to 60. A step lasts from 60 to 80.
	sampler := meter.begin(ref, queues.Sampler(""), time.Second)
	meter.change(sampler, 0, 12)
	second.Store(20)
	meter.change(meter.begin(ref, queues.Sampler(""), 3*time.Second), 0, 12)
	second.Store(40)
	meter.change(sampler, -1, -12)
	if requests.Load() > 0 {
		t.Error("a task made a request of the store")
	}
	meter.save(ref)
	second.Store(60)
	meter.change(sampler, -1, -12)
	trainer := meter.begin(ref, queues.Trainer("big"), 0)
	second.Store(80)
	meter.change(trainer, -1, 0)
	must(0, run.Record(ctx, runs.Stopped, "")) // at about 100
	second.Store(1000)
	meter.save(ref)
	meter.begin(ref, queues.Sampler(""), 0) // as an evaluation would
	second.Store(2000)
	meter.save(ref)

	seconds := must(run.LastEvent(ctx)).Time.Sub(began).Seconds()
	near := func(share, want float64) bool { return math.Abs(share*seconds-want) < 0.1 }
	pools := must(run.Status(ctx)).Pools
	if len(pools) != 2 || !near(pools[0].Busy, 60) || !near(pools[0].Full, 15+20+15) || math.Abs(pools[0].WaitSeconds-2) > 1e-9 ||
		pools[1].Name != "trainer:big" || !near(pools[1].Busy, 20) {
		t.Errorf("got %+v", pools)
	}

	must(0, run.Record(ctx, runs.Running, ""))
	meter.begin(ref, queues.Sampler(""), 0)
	must(runs.Delete(ctx, root, "my-run", ref.ID))
	second.Store(3000)
	meter.save(ref)
	if left := must(root.List(ctx, "")); len(left) > 0 || len(meter.runs) > 0 {
		t.Errorf("a deleted run has %v, and the meter %d records", left, len(meter.runs))
	}
}
