package runs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/marsflow/marsflow/internal/store"
)

// Each process that works for a run keeps one record of how busy it was, which it replaces from time to time. Nothing
// else depends on these records, so one that is missing or damaged is left out.

// WorkerLog is a process's record, by the name of the task queue without "marsflow-", such as sampler or trainer:big.
type WorkerLog map[string]*PoolLog

// PoolLog is the time of one pool in one process.
type PoolLog struct {
	Devices []string `json:"devices,omitempty"` // each as MACHINE/DEVICE, such as gpu3/cuda:0 or gpu3/auto
	Spans   []Span   `json:"spans"`             // in order, with no gaps
}

// Span is what a pool did in some time, for any run.
type Span struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	Work
}

// Work is what a pool has done. All but Tasks are seconds.
type Work struct {
	Busy    float64 `json:"busy"`           // with at least one task
	Full    float64 `json:"full,omitempty"` // each counted by the share of a sampler's batch that it had replies for
	Running float64 `json:"running"`        // summed over the tasks, as is the next
	Waited  float64 `json:"waited"`         // for a worker
	Tasks   float64 `json:"tasks"`
}

// Add adds a multiple of some other work.
func (w *Work) Add(other Work, times float64) {
	w.Busy += times * other.Busy
	w.Full += times * other.Full
	w.Running += times * other.Running
	w.Waited += times * other.Waited
	w.Tasks += times * other.Tasks
}

const mostSpans = 64

// Append adds a span. To keep the log short, it joins the older spans in pairs.
func (l *PoolLog) Append(span Span) {
	l.Spans = append(l.Spans, span)
	if len(l.Spans) <= mostSpans {
		return
	}
	var joined []Span
	for pair := range slices.Chunk(l.Spans[:mostSpans/2], 2) {
		pair[0].To = pair[1].To
		pair[0].Add(pair[1].Work, 1)
		joined = append(joined, pair[0])
	}
	l.Spans = append(joined, l.Spans[mostSpans/2:]...)
}

// A record's name is PROCESS-MILLISECONDS.json, so that one from before the time of interest need not be read.
func (r *Run) poolsFolder() string { return "pools/" + r.Manifest.ID + "/" }

// SaveWorkerLog stores a process's record, and then removes its earlier ones.
func (r *Run) SaveWorkerLog(ctx context.Context, process string, now time.Time, log WorkerLog) error {
	prefix := r.poolsFolder() + process + "-"
	saved := fmt.Sprintf("%s%015d.json", prefix, now.UnixMilli())
	if err := store.CreateJSON(ctx, r.Store, saved, log); err != nil && !errors.Is(err, store.ErrExists) {
		return err
	}
	keys, err := r.Store.List(ctx, prefix)
	for _, key := range keys {
		if err == nil && key < saved {
			err = r.Store.Delete(ctx, key)
		}
	}
	return err
}

// workerLogs reads the newest record of each process that has worked since a moment.
func (r *Run) workerLogs(ctx context.Context, since time.Time) ([]WorkerLog, error) {
	keys, err := r.Store.List(ctx, r.poolsFolder())
	if err != nil {
		return nil, err
	}
	newest := map[string]string{}
	for _, key := range keys {
		process, saved, _ := strings.Cut(strings.TrimSuffix(path.Base(key), ".json"), "-")
		if milliseconds, err := strconv.ParseInt(saved, 10, 64); err == nil && milliseconds >= since.UnixMilli() {
			newest[process] = key
		}
	}
	return readAll(ctx, slices.Sorted(maps.Keys(newest)), func(ctx context.Context, process string) (WorkerLog, error) {
		log, err := store.ReadJSON[WorkerLog](ctx, r.Store, newest[process])
		if errors.Is(err, store.ErrNotFound) { // it has just been replaced
			var keys []string
			if keys, err = r.Store.List(ctx, r.poolsFolder()+process+"-"); len(keys) > 0 {
				log, err = store.ReadJSON[WorkerLog](ctx, r.Store, keys[len(keys)-1])
			}
		}
		if isLostOrDamaged(err) {
			return nil, nil
		}
		return log, err
	})
}

// Pool says how busy the workers of one task queue were. Work for other runs counts too.
type Pool struct {
	Name    string  `json:"pool"`    // as in WorkerLog
	Workers int     `json:"workers"` // the most at one time
	Busy    float64 `json:"busy"`    // the share of their time in which they had any task
	// Full is the mean share of a sampler's batch that it had replies for.
	Full        float64 `json:"full,omitempty"`
	WaitSeconds float64 `json:"wait_seconds"` // of the mean task, for a worker

	work    Work
	devices []string
}

// The figures cover so many steps, and more if those took less than poolTime. Records lag by up to a minute.
const (
	poolSteps = 10
	poolTime  = 10 * time.Minute
)

// stepsForPools returns the times of the commits from the start of the time that the figures cover, to its end.
// The first step, with its loading and compiling, is never covered.
func stepsForPools(steps []Step) (times []time.Time) {
	for _, step := range steps[max(len(steps)-stepsPerPage, 0):] { // a brief status has at least these
		times = append(times, step.Time)
	}
	slices.SortFunc(times, time.Time.Compare)
	for len(times) > poolSteps+1 && times[len(times)-1].Sub(times[1]) > poolTime {
		times = times[1:]
	}
	return times
}

// pools sums up the records between the first and the last of some commits, or all of them if there are not two.
func (r *Run) pools(ctx context.Context, commits []time.Time) ([]Pool, error) {
	from, to := time.UnixMilli(0), time.Now().AddDate(1, 0, 0)
	if len(commits) > 1 {
		from, to = commits[0], commits[len(commits)-1]
	}
	logs, err := r.workerLogs(ctx, from)
	byName := map[string][]*PoolLog{}
	for _, log := range logs {
		for name, pool := range log {
			if pool != nil && len(pool.Spans) > 0 {
				byName[name] = append(byName[name], pool)
			}
		}
	}
	var pools []Pool
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if pool := sumPool(name, byName[name], from, to); pool.Workers > 0 {
			pools = append(pools, pool)
		}
	}
	return pools, err
}

// sumPool takes the work of a span to be spread evenly over it.
func sumPool(name string, logs []*PoolLog, from, to time.Time) Pool {
	pool, seconds := Pool{Name: name}, 0.0
	var lives []Span
	for _, log := range logs {
		before := seconds
		for _, span := range log.Spans {
			length := span.To.Sub(span.From)
			if within := length - max(from.Sub(span.From), 0) - max(span.To.Sub(to), 0); within > 0 {
				pool.work.Add(span.Work, float64(within)/float64(length))
				seconds += within.Seconds()
			}
		}
		if seconds > before {
			lives = append(lives, Span{From: log.Spans[0].From, To: log.Spans[len(log.Spans)-1].To})
			pool.devices = append(pool.devices, log.Devices...)
		}
	}
	for _, life := range lives {
		together := 0
		for _, other := range lives {
			if !other.From.After(life.From) && other.To.After(life.From) {
				together++
			}
		}
		pool.Workers = max(pool.Workers, together)
	}
	pool.Busy, pool.Full = min(pool.work.Busy/cmp.Or(seconds, 1), 1), min(pool.work.Full/cmp.Or(seconds, 1), 1)
	pool.WaitSeconds = pool.work.Waited / cmp.Or(pool.work.Tasks, 1)
	return pool
}
