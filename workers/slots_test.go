package workers

import (
	"context"
	"testing"

	"go.temporal.io/sdk/worker"

	"github.com/marsflow/marsflow/internal/rl"
)

// slot is what the SDK says of a permit.
type slot struct {
	worker.SlotReleaseInfo
	permit *worker.SlotPermit
}

func (s slot) Permit() *worker.SlotPermit { return s.permit }

func TestASamplerPollsForAsManyGroupsAsItHasRoomFor(t *testing.T) {
	slots := newRowSlots(16) // and 4 to fill the gaps
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	var polls []slot
	requirePolls := func(want int, when string) {
		t.Helper()
		for _, poll := range polls {
			slots.ReleaseSlot(poll) // it timed out
		}
		for polls = nil; ; {
			permit, err := slots.ReserveSlot(impatient, nil)
			if err != nil {
				break
			}
			polls = append(polls, slot{permit: permit})
		}
		if len(polls) != want {
			t.Fatalf("%s, it makes %d polls, and not %d", when, len(polls), want)
		}
	}
	use := func() (used slot) {
		used, polls = polls[0], polls[1:]
		slots.MarkSlotUsed(used)
		return used
	}
	requirePolls(20, "before it has seen a group")
	first := use()
	ctx, releaseFirst := slots.hold(t.Context(), 8)
	requirePolls(2, "with one group of 8")
	second := use()
	requirePolls(1, "while a second group starts")
	_, releaseSecond := slots.hold(t.Context(), 8)
	requirePolls(1, "with two groups")
	releaseSecond()
	slots.ReleaseSlot(second)
	for range 4 {
		rl.ReplyEnded(ctx)
	}
	requirePolls(2, "with 4 replies left")
	rl.ReplyEnded(ctx)
	requirePolls(3, "with 3 replies left")
	releaseFirst()
	slots.ReleaseSlot(first)
	requirePolls(3, "with nothing")
	slots.ReleaseSlot(use())
	requirePolls(3, "after a task that failed to start")
}
