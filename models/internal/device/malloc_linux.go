//go:build linux

package device

/*
#include <limits.h>
#include <malloc.h>

static void keep_freed_memory(void) {
#ifdef __GLIBC__
	mallopt(M_MMAP_MAX, 0);
	mallopt(M_TRIM_THRESHOLD, INT_MAX);
	mallopt(M_ARENA_MAX, 1);
#endif
}

static void return_freed_memory(void) {
#ifdef __GLIBC__
	malloc_trim(0);
#endif
}
*/
import "C"

// keepFreedMemory stops glibc from unmapping every large buffer and faulting it
// in again, which costs a third of the training speed. One arena lets any thread
// reuse what another freed.
func keepFreedMemory() { C.keep_freed_memory() }

// ReturnFreedMemory gives the kept memory back to the system. Sampling and
// training leave holes of different sizes, which would otherwise add up from step to step.
func ReturnFreedMemory() { C.return_freed_memory() }
