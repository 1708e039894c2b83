package runs

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/marsflow/marsflow/internal/config"
	"github.com/marsflow/marsflow/internal/store"
)

func minute(n int) time.Time { return time.Date(2020, 1, 1, 0, n, 0, 0, time.UTC) }

func TestAPoolAddsUpItsWorkersAndTheirReplacementsBetweenTwoCommits(t *testing.T) {
	r := &Run{Store: store.NewFolder(t.TempDir()), Manifest: Manifest{ID: "abcdefgh"}}
	save := func(process string, from, to int, busy float64) {
		work := Work{Busy: busy * 60 * float64(to-from), Tasks: 10, Waited: 30}
		log := WorkerLog{"sampler": {Spans: []Span{{minute(from), minute(to), work}}}}
		if err := r.SaveWorkerLog(t.Context(), process, minute(to), log); err != nil {
			t.Fatal(err)
		}
	}
	save("gone", 0, 5, 0)
	save("steady", 0, 15, 0.1) // which the next replaces
	save("steady", 0, 40, 1)
	save("killed", 5, 15, 0.5)
	save("restarted", 25, 30, 0.1)
	if err := r.Store.Create(t.Context(), r.poolsFolder()+"torn-999999999999999.json", strings.NewReader("{")); err != nil {
		t.Fatal(err)
	}
	// They were busy for 20 + 2.5 + 0.5 of 20 + 5 + 5 minutes.
	pools, err := r.pools(t.Context(), []time.Time{minute(10), minute(30)})
	if err != nil || len(pools) != 1 || pools[0].Workers != 2 || math.Abs(pools[0].Busy-23.0/30) > 1e-9 || pools[0].WaitSeconds != 3 {
		t.Errorf("got %+v, %v", pools, err)
	}
	if keys, _ := r.Store.List(t.Context(), "pools/"); len(keys) != 5 {
		t.Errorf("each process should have one record: %v", keys)
	}
}

func TestALogStaysShortAndKeepsAllItsTimeAndWork(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var log PoolLog
	var want Work
	for i := range 5000 {
		work := Work{Busy: float64(random.IntN(60)), Tasks: float64(random.IntN(9))}
		log.Append(Span{minute(i), minute(i + 1), work})
		want.Add(work, 1)
		got, end := Work{}, minute(0)
		for _, span := range log.Spans {
			got.Add(span.Work, 1)
			end = end.Add(span.To.Sub(span.From))
		}
		if got != want || !end.Equal(minute(i+1)) || len(log.Spans) > mostSpans {
			t.Fatalf("after %d spans, %d hold %+v up to %v", i+1, len(log.Spans), got, end)
		}
	}
}

func TestTheFiguresCoverTenStepsOrTenMinutes(t *testing.T) {
	for pause, want := range map[time.Duration]int{time.Hour: 11, 25 * time.Second: 26, time.Second: 50} {
		steps := make([]Step, 50)
		for i := range steps {
			steps[i].Time = minute(0).Add(time.Duration(i) * pause)
		}
		if got := stepsForPools(steps); len(got) != want || !got[want-1].Equal(steps[49].Time) {
			t.Errorf("with a step in each %v, they cover %d commits", pause, len(got))
		}
	}
}

func TestAPoolIsNamedOnlyIfAddingToItWouldHelp(t *testing.T) {
	type situation struct {
		sampler, trainer, tools Pool
		settings                *config.Settings
		steps                   int
		stale                   float64
	}
	for name, c := range map[string]struct {
		change     func(*situation)
		pool, says string
	}{
		"groups wait":      {func(*situation) {}, "sampler", "groups wait"},
		"full batches":     {func(s *situation) { s.sampler.work.Waited = 0 }, "sampler", "raise training.episodes in"},
		"few episodes":     {func(s *situation) { s.sampler.work.Waited, s.sampler.Full = 0, 0.4 }, "", "Raise training.episodes"},
		"a slow trainer":   {func(s *situation) { s.trainer.Busy, s.stale = 0.99, 0.5 }, "trainer", "devices"},
		"trainers in turn": {func(s *situation) { s.trainer.Workers = 2 }, "trainer", "devices"},
		"slow rewards":     {func(s *situation) { s.tools.Busy, s.tools.work.Waited = 1, 900 }, "user-code", "rewards"},
		"stale groups":     {func(s *situation) { s.stale = 0.5 }, "", "training.max_staleness"},
		"lockstep":         {func(s *situation) { s.settings.Training.Schedule = config.Lockstep }, "", "pipelined"},
		"one card":         {func(s *situation) { s.trainer.devices = []string{"a/cuda:1", "a/cuda:0"} }, "", "share a device"},
		"every card":       {func(s *situation) { s.trainer.devices = []string{"a/auto"} }, "", "share a device"},
		"too few steps":    {func(s *situation) { s.steps = 2 }, "", ""},
		"an older sampler": {func(s *situation) { s.sampler = Pool{} }, "", ""},
		"waits, yet idle":  {func(s *situation) { s.sampler.Busy, s.sampler.Full = 0.5, 0.4 }, "", ""},
	} {
		s := situation{
			sampler:  Pool{Name: "sampler", Workers: 4, Busy: 1, Full: 1, work: Work{Running: 100, Waited: 50}, devices: []string{"a/cuda:0"}},
			trainer:  Pool{Name: "trainer", Workers: 1, Busy: 0.5, devices: []string{"a/cuda:1", "b/auto"}},
			tools:    Pool{Name: "user-code", Workers: 1, Busy: 0.1},
			settings: config.Defaults("grpo"), steps: 3,
		}
		s.settings.Agents = map[string]*config.Agent{"policy": {Model: "model"}}
		s.settings.Roles = map[string]*config.Role{"solver": {Agent: "policy", Train: true}}
		c.change(&s)
		got := advise([]Pool{s.sampler, s.trainer, s.tools}, s.settings, s.steps, s.stale)
		if (got == nil) != (c.says == "") || got != nil && (got.Pool != c.pool || !strings.Contains(got.Message, c.says)) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
