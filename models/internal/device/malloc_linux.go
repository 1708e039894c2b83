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
*/
import "C"

// keepFreedMemory stops glibc from unmapping every large buffer and faulting it
// in again, which costs a third of the training speed. One arena lets any thread
// reuse what another freed.
func keepFreedMemory() { C.keep_freed_memory() }
