package workers

import (
	"context"
	"sync"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/worker"

	"github.com/marsflow/marsflow/internal/intercept"
	"github.com/marsflow/marsflow/internal/rl"
)

// rowSlots lets a sampler poll for work only while it holds fewer replies than it can decode, and a few more to fill
// the gaps. Groups hold from one reply to hundreds, so a count of activities would leave it idle, or let it take work
// that other samplers could do.
//
// A reply stops counting once its sampler reports that it has ended. A poll counts as another task like the last,
// since it cannot be taken back. So the emptier samplers have more polls waiting, and get more of the work.
type rowSlots struct {
	interceptor.WorkerInterceptorBase
	limit int

	mu       sync.Mutex
	rows     int
	polls    int           // slots that have no task
	used     int           // slots that have one
	starting int           // those of them whose rows are not counted yet
	lastRows int           // of the newest task
	changed  chan struct{} // closed and replaced at each update
}

func newRowSlots(batchRows int) *rowSlots {
	return &rowSlots{limit: batchRows + batchRows/4, lastRows: 1, changed: make(chan struct{})}
}

func (s *rowSlots) tuner() worker.WorkerTuner {
	// These fail only for a size below 1, or a missing supplier. A sampler runs no other kind of task.
	unused, _ := worker.NewFixedSizeSlotSupplier(2)
	tuner, _ := worker.NewCompositeTuner(worker.CompositeTunerOptions{
		ActivitySlotSupplier: s, WorkflowSlotSupplier: unused, LocalActivitySlotSupplier: unused,
		NexusSlotSupplier: unused, SessionActivitySlotSupplier: unused,
	})
	return tuner
}

func (s *rowSlots) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	close(s.changed)
	s.changed = make(chan struct{})
}

// hold counts a task's replies until release is called.
func (s *rowSlots) hold(ctx context.Context, rows int) (watched context.Context, release func()) {
	watched, release = rl.CountReplies(ctx, rows, func(more int) { s.update(func() { s.rows += more }) })
	s.update(func() { s.starting, s.lastRows = max(s.starting-1, 0), max(rows, 1) })
	return watched, release
}

func (s *rowSlots) InterceptActivity(_ context.Context, next inbound) inbound {
	return intercept.Around(next, func(ctx context.Context, input *interceptor.ExecuteActivityInput) (any, error) {
		rows := 0
		if request, ok := input.Args[0].(interface{ Rows() int }); ok {
			rows = request.Rows()
		}
		watched, release := s.hold(ctx, rows)
		defer release()
		if activity.GetInfo(ctx).ActivityType.Name == "Generate" { // a recipe's own may sample each row many times
			ctx = watched
		}
		return next.ExecuteActivity(ctx, input)
	})
}

func (s *rowSlots) ReserveSlot(ctx context.Context, _ worker.SlotReservationInfo) (*worker.SlotPermit, error) {
	for {
		s.mu.Lock()
		room, changed := s.rows+(s.polls+s.starting)*s.lastRows < s.limit, s.changed
		if room {
			s.polls++
		}
		s.mu.Unlock()
		if room {
			return &worker.SlotPermit{}, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *rowSlots) MarkSlotUsed(info worker.SlotMarkUsedInfo) {
	s.update(func() {
		info.Permit().UserData = true
		s.polls, s.used, s.starting = s.polls-1, s.used+1, s.starting+1
	})
}

func (s *rowSlots) ReleaseSlot(info worker.SlotReleaseInfo) {
	s.update(func() {
		if info.Permit().UserData == nil {
			s.polls--
			return
		}
		s.used--
		s.starting = min(s.starting, s.used) // a task may fail before it is intercepted
	})
}

func (s *rowSlots) TryReserveSlot(worker.SlotReservationInfo) *worker.SlotPermit { return nil }
func (s *rowSlots) MaxSlots() int                                                { return 0 }
