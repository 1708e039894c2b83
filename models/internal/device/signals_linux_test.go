package device

import (
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gomlx/gomlx/pkg/core/graph"
	"golang.org/x/sys/unix"
)

// Without withoutSignals, glibc finds its heap corrupted and aborts this process.
func TestSignalsDuringAProductLeaveTheHeapAlone(t *testing.T) {
	d, _ := twoCPUs(t)
	const rows, width, tokens = 1536, 576, 16 // wide enough for oneDNN to take its workspace from the heap
	weight, x := Upload(d, slices.Repeat([]float32{1}, rows*width), rows, width), Upload(d, slices.Repeat([]float32{1}, width*tokens), width, tokens)
	defer Free(weight, x)
	multiply := func() []float32 {
		y := Run("multiply", func(in []*graph.Node) []*graph.Node { return []*graph.Node{graph.MatMul(in[0], in[1])} }, weight, x)[0]
		defer Free(y)
		return Download(y)
	}
	multiply() // starts every thread
	threads, err := os.ReadDir("/proc/self/task")
	check(err)
	var done atomic.Bool
	var signalling sync.WaitGroup
	signalling.Go(func() {
		for !done.Load() {
			for _, thread := range threads {
				id, _ := strconv.Atoi(thread.Name())
				_ = unix.Tgkill(os.Getpid(), id, unix.SIGWINCH) // the thread may have ended
			}
			time.Sleep(100 * time.Microsecond)
		}
	})
	defer signalling.Wait()
	defer done.Store(true)
	for range 500 {
		if y := multiply(); slices.Min(y) != width || slices.Max(y) != width {
			t.Fatalf("the product is from %v to %v", slices.Min(y), slices.Max(y))
		}
	}
}
