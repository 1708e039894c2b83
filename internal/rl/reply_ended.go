package rl

import (
	"context"
	"sync"
)

// A group's replies end at very different times, and its task lasts until the longest has. So a sampler tells its
// worker of each end, and the worker can take more work for the rows that are free.

type replyEndedKey struct{}

// ReplyEnded is what a sampler may call, with the context of its request, as soon as a row has a reason to stop.
func ReplyEnded(ctx context.Context) {
	if ended, watched := ctx.Value(replyEndedKey{}).(func()); watched {
		ended()
	}
}

// CountReplies adds some replies to a count, and takes one off at each ReplyEnded under the context that it returns.
// The last one stays until release, which takes off all that are left.
func CountReplies(ctx context.Context, replies int, add func(int)) (watched context.Context, release func()) {
	var mu sync.Mutex
	leave := func(kept func() int) {
		mu.Lock()
		defer mu.Unlock()
		if gone := replies - kept(); gone > 0 {
			replies -= gone
			add(-gone)
		}
	}
	add(replies)
	ended := func() {
		leave(func() int { return max(replies-1, 1) })
		ReplyEnded(ctx)
	}
	return context.WithValue(ctx, replyEndedKey{}, ended), func() { leave(func() int { return 0 }) }
}
