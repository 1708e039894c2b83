package rl_test

import (
	"slices"
	"testing"

	"github.com/marsflow/marsflow/internal/rl"
)

func TestEachCountFallsAsRepliesEndAndIsBackAtZeroOnceReleased(t *testing.T) {
	var outer, inner int
	ctx, releaseOuter := rl.CountReplies(t.Context(), 3, func(change int) { outer += change })
	ctx, releaseInner := rl.CountReplies(ctx, 3, func(change int) { inner += change })
	counts := []int{outer, inner}
	for range 3 {
		rl.ReplyEnded(ctx)
		counts = append(counts, outer, inner)
	}
	releaseInner()
	releaseOuter()
	rl.ReplyEnded(ctx)
	if want := []int{3, 3, 2, 2, 1, 1, 1, 1, 0, 0}; !slices.Equal(append(counts, outer, inner), want) {
		t.Errorf("got %v, and then %d and %d", counts, outer, inner)
	}
}
