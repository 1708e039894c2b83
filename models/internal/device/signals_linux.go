package device

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// withoutSignals runs some work on a thread that takes no signal from outside, as the threads that it starts inherit.
//
// XLA's threads must take none. While oneDNN multiplies matrices, its stack pointer is at the start of a block of the
// heap, and those threads have no other stack for signals. So the kernel would write a signal's frame, such as that
// of a child's SIGCHLD, over whatever lies before that block.
func withoutSignals(work func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var blocked, before unix.Sigset_t
	blocked.Val[0] = 1<<31 - 1 // the standard signals; the C library needs the next ones in every thread
	faults := []unix.Signal{unix.SIGILL, unix.SIGTRAP, unix.SIGABRT, unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV}
	for _, fault := range faults {
		blocked.Val[0] &^= 1 << (fault - 1)
	}
	check(unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, &before))
	defer func() { check(unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)) }()
	work()
}
