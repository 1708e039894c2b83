package metrics

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/interceptor"

	"github.com/marsflow/marsflow/internal/intercept"
	"github.com/marsflow/marsflow/internal/queues"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/runs"
	"github.com/marsflow/marsflow/internal/store"
)

// A run's record is saved after a quarter of the time that it has been kept, within these bounds.
const (
	shortestPause, longestPause = 5 * time.Second, time.Minute
	saveTimeout                 = 5 * time.Second
)

// PoolMeter keeps, in each run that a process works for, a record of how busy the process's pools are. As an
// interceptor it sees every activity, which costs it a few additions and no request to the store.
type PoolMeter struct {
	interceptor.WorkerInterceptorBase
	root      store.Store
	batchRows int
	devices   map[string][]string
	log       *slog.Logger
	now       func() time.Time

	saving sync.Mutex // is taken before mu
	mu     sync.Mutex
	pools  map[string]*pool
	runs   map[runs.Ref]*record
}

// pool has the totals of a task queue since the process began.
type pool struct {
	runs.Work
	counted     time.Time // up to when
	tasks, rows int       // that it holds
	batchRows   int       // 0 unless it is a sampler's
}

// record is kept from a run's first task in this process until the run ends.
type record struct {
	name        string
	began, last time.Time            // of its first span, and the end of its last
	totals      map[string]runs.Work // by pool, at that end
	log         runs.WorkerLog       // of the pools that have had a task of this run
	timer       *time.Timer
}

// NewPoolMeter is given what workers.Options has, and the devices of the pools sampler and trainer.
func NewPoolMeter(root store.Store, batchRows int, devices map[string][]string, log *slog.Logger) *PoolMeter {
	return &PoolMeter{
		root: root, batchRows: cmp.Or(batchRows, 64), devices: devices, now: time.Now,
		log: cmp.Or(log, slog.New(slog.DiscardHandler)), pools: map[string]*pool{}, runs: map[runs.Ref]*record{},
	}
}

// InterceptActivity implements interceptor.WorkerInterceptor.
func (m *PoolMeter) InterceptActivity(_ context.Context, next inbound) inbound {
	return intercept.Around(next, func(ctx context.Context, input *interceptor.ExecuteActivityInput) (any, error) {
		info := activity.GetInfo(ctx)
		run := runOf(info.WorkflowExecution.ID)
		if info.ActivityType.Name == "RecordState" { // so that the command which follows a run ends with its figures
			defer m.save(run)
		}
		var waited time.Duration
		if info.Attempt == 1 && !info.IsLocalActivity { // a later one's wait would count its back-off
			waited = info.StartedTime.Sub(info.ScheduledTime)
		}
		p := m.begin(run, queues.Shared(info.TaskQueue), waited)
		defer m.change(p, -1, 0)
		for _, arg := range input.Args {
			if request, ok := arg.(interface{ Rows() int }); ok && p.batchRows > 0 {
				watched, release := rl.CountReplies(ctx, request.Rows(), func(rows int) { m.change(p, 0, rows) })
				defer release()
				if info.ActivityType.Name == "Generate" { // a recipe's own may sample each row many times
					ctx = watched
				}
			}
		}
		return next.ExecuteActivity(ctx, input)
	})
}

// runOf undoes queues.RunID, with which the ID of each of a run's workflows starts.
func runOf(workflowID string) runs.Ref {
	id, _, _ := strings.Cut(workflowID, "/")
	dash := strings.LastIndex(id, "-")
	return runs.Ref{Name: id[:max(dash, 0)], ID: id[dash+1:]}
}

func (m *PoolMeter) begin(run runs.Ref, queue string, waited time.Duration) *pool {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, name := m.now(), strings.TrimPrefix(queue, "marsflow-")
	p := m.pools[name]
	if p == nil {
		p = &pool{counted: now}
		if unnamed, _, _ := strings.Cut(queue, ":"); unnamed == queues.Sampler("") { // programs have no batch of theirs
			p.batchRows = m.batchRows
		}
		m.pools[name] = p
	}
	r := m.runs[run]
	if r == nil {
		r = &record{name: rand.Text()[:12], began: now, last: now, totals: m.totals(now), log: runs.WorkerLog{}}
		r.timer = time.AfterFunc(shortestPause, func() { m.save(run) })
		m.runs[run] = r
	}
	if r.log[name] == nil {
		kind, _, _ := strings.Cut(strings.ReplaceAll(name, "-", ":"), ":")
		r.log[name] = &runs.PoolLog{Devices: m.devices[kind]}
		if r.last.After(r.began) { // it has waited for this run until now
			r.log[name].Append(runs.Span{From: r.began.UTC(), To: r.last.UTC()})
		}
	}
	p.count(now)
	p.tasks++
	p.Add(runs.Work{Tasks: 1, Waited: waited.Seconds()}, 1)
	return p
}

func (m *PoolMeter) change(p *pool, tasks, rows int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p.count(m.now())
	p.tasks, p.rows = p.tasks+tasks, p.rows+rows
}

func (p *pool) count(now time.Time) {
	full := min(float64(p.rows)/float64(max(p.batchRows, 1)), 1)
	eachSecond := runs.Work{Busy: float64(min(p.tasks, 1)), Full: full, Running: float64(p.tasks)}
	p.Add(eachSecond, now.Sub(p.counted).Seconds())
	p.counted = now
}

func (m *PoolMeter) totals(now time.Time) map[string]runs.Work {
	totals := map[string]runs.Work{}
	for name, p := range m.pools {
		p.count(now)
		totals[name] = p.Work
	}
	return totals
}

// save brings a run's record up to date. If that fails, the next save covers the time.
func (m *PoolMeter) save(ref runs.Ref) {
	m.saving.Lock()
	defer m.saving.Unlock()
	m.mu.Lock()
	r := m.runs[ref]
	m.mu.Unlock()
	if r == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), saveTimeout)
	defer cancel()
	ended, err := m.write(ctx, ref, r)
	if err != nil {
		m.log.Warn("the record of how busy the pools are was not stored", "run", ref.Name, "error", err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if ended && err == nil {
		r.timer.Stop()
		delete(m.runs, ref)
	} else {
		r.timer.Reset(min(max(m.now().Sub(r.began)/4, shortestPause), longestPause))
	}
}

// write stores nothing of the time after a run's end, and so nothing for the evaluation of a run that has ended.
func (m *PoolMeter) write(ctx context.Context, ref runs.Ref, r *record) (ended bool, err error) {
	run, err := runs.Open(ctx, m.root, ref.Name)
	deleted := errors.Is(err, store.ErrNotFound) || errors.Is(err, runs.ErrPartlyDeleted)
	if deleted || err == nil && run.Manifest.ID != ref.ID {
		return true, nil
	} else if err != nil {
		return false, err
	}
	event, err := run.LastEvent(ctx)
	if err != nil {
		return false, err
	}
	end := m.now()
	ended = event.State != runs.Running
	if ended {
		end = event.Time
	}
	if !end.After(r.began) {
		return ended, nil
	}
	return ended, run.SaveWorkerLog(ctx, r.name, m.now(), m.extend(r, end))
}

// extend adds the work since a record's last span, and returns a copy of its log.
func (m *PoolMeter) extend(r *record, end time.Time) runs.WorkerLog {
	m.mu.Lock()
	defer m.mu.Unlock()
	if end.After(r.last) {
		totals := m.totals(m.now())
		for name, log := range r.log {
			span := runs.Span{From: r.last.UTC(), To: end.UTC(), Work: totals[name]}
			span.Add(r.totals[name], -1)
			log.Append(span)
		}
		r.last, r.totals = end, totals
	}
	copied := runs.WorkerLog{}
	for name, log := range r.log {
		copied[name] = &runs.PoolLog{Devices: log.Devices, Spans: slices.Clone(log.Spans)}
	}
	return copied
}

// Close saves each record for the last time. The pools must have stopped.
func (m *PoolMeter) Close() {
	m.mu.Lock()
	open := slices.Collect(maps.Keys(m.runs))
	m.mu.Unlock()
	for _, ref := range open {
		m.save(ref)
	}
	m.saving.Lock()
	defer m.saving.Unlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range m.runs {
		r.timer.Stop()
	}
	clear(m.runs)
}
