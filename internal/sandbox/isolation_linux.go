//go:build amd64 || arm64

package sandbox

import (
	"os"

	"golang.org/x/sys/unix"
)

// isolation is the set of the kernel's means that confine a program. Seccomp is always among them.
type isolation struct {
	Namespaces bool `json:"namespaces"`
	Landlock   int  `json:"landlock"` // the version of its interface, or 0
}

// The versions of Landlock that first guarded something.
const (
	landlockTruncation = 3
	landlockSignals    = 6
)

// nobody is who a program runs as when we are root, whose processes the kernel does not count.
const nobody = 65534

// isolations lists what to try, the strongest first.
func isolations() []isolation {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return []isolation{{Namespaces: true}}
	}
	return []isolation{{Namespaces: true, Landlock: int(version)}, {Landlock: int(version)}}
}

func (i isolation) String() string {
	switch {
	case !i.Namespaces:
		return "Landlock and seccomp"
	case i.Landlock == 0:
		return "namespaces and seccomp"
	}
	return "namespaces, Landlock and seccomp"
}

// user is who the launcher makes the program, inside the namespaces. With 0 it stays as it is.
func (i isolation) user() int {
	if i.Namespaces && os.Geteuid() == 0 {
		return nobody
	}
	return 0
}
