package simulation

import (
	"context"
	"runtime/metrics"
	"slices"
	"sync"
	"time"
)

// A clock that ran a fixed 100 times as fast would make the control plane look 100 times as slow. So this one runs at
// the real rate while any goroutine has work to do, and skips ahead only while all of them wait. The control plane's
// computing then counts at its true length. Its waits for a timer or a disk are still magnified, by up to 2,000 times,
// and show in the figure for the pause between stages.
const (
	tick        = time.Millisecond
	skipSeconds = 2.0 // in a tick
)

// clock keeps the simulated time. Its lock also guards all that moves with it.
type clock struct {
	sync.Mutex
	now     float64 // seconds
	alarms  []alarm
	servers []*server
}

type alarm struct {
	at   float64
	ring chan struct{}
}

// run moves the clock until the context ends.
func (c *clock) run(ctx context.Context) {
	goroutines := []metrics.Sample{
		{Name: "/sched/goroutines/running:goroutines"},
		{Name: "/sched/goroutines/runnable:goroutines"},
		{Name: "/sched/goroutines/not-in-go:goroutines"}, // in a system call
	}
	for last := time.Now(); ctx.Err() == nil; {
		time.Sleep(tick)
		seconds := time.Since(last).Seconds()
		last = time.Now()
		metrics.Read(goroutines)
		var working uint64
		for _, count := range goroutines {
			working += count.Value.Uint64()
		}
		if working <= 1 { // which is this one
			seconds = skipSeconds
		}
		c.advance(seconds)
	}
}

func (c *clock) advance(seconds float64) {
	c.Lock()
	defer c.Unlock()
	c.now += seconds
	for _, s := range c.servers {
		s.advance(seconds)
	}
	c.alarms = slices.DeleteFunc(c.alarms, func(a alarm) bool {
		if a.at <= c.now {
			close(a.ring)
		}
		return a.at <= c.now
	})
}

// sleep waits for some simulated seconds.
func (c *clock) sleep(ctx context.Context, seconds float64) error {
	ring := make(chan struct{})
	c.Lock()
	c.alarms = append(c.alarms, alarm{c.now + seconds, ring})
	c.Unlock()
	select {
	case <-ring:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
