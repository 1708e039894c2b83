// Package process runs a program, such as an inference server, so that it and its children end with this process.
package process

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// guardScript leads the process group of a program and its children. Its input is a pipe that only this process
// holds, so the read returns when this process closes it or dies, even by kill -9. Then it ends the whole group.
// The pause lets Python remove its shared memory.
const guardScript = `trap '' TERM; read _; kill -TERM 0; sleep 2; kill -KILL 0`

// Process is a program, with all that it starts.
type Process struct {
	Log    string
	Exited chan struct{}
	State  *os.ProcessState // once it has exited

	guard      *exec.Cmd
	guardStdin io.Closer
}

// Start starts a program, whose output goes to a log.
func Start(program string, args, env []string, log *os.File) (*Process, error) {
	p := &Process{Log: log.Name(), Exited: make(chan struct{}), guard: exec.Command("/bin/sh", "-c", guardScript)}
	joinGroup(p.guard, 0)
	var err error
	if p.guardStdin, err = p.guard.StdinPipe(); err != nil {
		return nil, err
	} else if err := p.guard.Start(); err != nil {
		return nil, err
	}
	command := exec.Command(program, args...)
	command.Env, command.Stdout, command.Stderr = env, log, log
	joinGroup(command, p.guard.Process.Pid)
	if err := command.Start(); err != nil {
		p.Stop()
		return nil, err
	}
	go func() {
		_ = command.Wait() // the state says how it ended
		p.State = command.ProcessState
		close(p.Exited)
	}()
	return p, nil
}

// Stop ends the process group, and returns once it has been killed.
func (p *Process) Stop() {
	_ = p.guardStdin.Close()
	frozen := time.AfterFunc(5*time.Second, func() { killGroup(p.guard.Process.Pid) })
	defer frozen.Stop()
	_ = p.guard.Wait() // it kills itself with the rest
}

// WasKilled reports whether a program that has exited did so by one of the signals that people and schedulers send.
func (p *Process) WasKilled() bool { return wasKilled(p.State) }

// FreePort returns a port that was free a moment ago. An empty host stands for every interface.
func FreePort(host string) (int, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port, nil
}

const keptLogs = 20

// How much of a log to read.
const (
	ShortTail = 4 << 10  // for its newest line
	LongTail  = 64 << 20 // for the cause of a failure, which is followed by a traceback for each request in flight
)

// LogTail returns so many bytes from the end of the program's log.
func (p *Process) LogTail(bytes int64) string {
	file, err := os.Open(p.Log)
	if err != nil {
		return ""
	}
	defer file.Close()
	_, _ = file.Seek(-bytes, io.SeekEnd) // a shorter log is read whole
	data, _ := io.ReadAll(file)
	return string(data)
}

// CreateLog opens a new log in a folder, and removes the oldest of those that are there.
func CreateLog(folder, program string) (*os.File, error) {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return nil, err
	}
	old, _ := os.ReadDir(folder) // by name, and so by time
	for _, entry := range old[:max(len(old)-keptLogs, 0)] {
		_ = os.Remove(filepath.Join(folder, entry.Name())) // another worker may have
	}
	return os.CreateTemp(folder, fmt.Sprintf("%s-%s-*.log", time.Now().UTC().Format("20060102T150405"), program))
}

// errorLine matches Python's exceptions and argparse's complaints, without the prefix that a log gives them.
var errorLine = regexp.MustCompile(`[\w.]*(Error|Exception|: error): .*`)

// LinesOf cuts a log into lines, and a progress bar into its updates.
func LinesOf(log string) []string {
	return strings.FieldsFunc(log, func(r rune) bool { return r == '\n' || r == '\r' })
}

// ErrorsIn returns the distinct errors that a log reports.
func ErrorsIn(log string) (failures []string) {
	for _, line := range LinesOf(log) {
		if !strings.Contains(line, ": ") || strings.Contains(line, "WARNING") {
			continue
		} else if failure := errorLine.FindString(line); failure != "" && !slices.Contains(failures, failure) {
			failures = append(failures, failure)
		}
	}
	return failures
}

// FailureSummary picks the lines of a log that say why its program ended: the last errors, or else the last lines.
func FailureSummary(log string) string {
	lines := ErrorsIn(log)
	if lines == nil {
		lines = LinesOf(log)
	}
	var words strings.Builder
	for _, line := range lines[max(len(lines)-4, 0):] {
		fmt.Fprintf(&words, "  %.500s\n", line)
	}
	return words.String()
}

// KeepFreedMemory is the environment for a program that computes on the CPU. Without it, glibc would unmap every large
// tensor and fault it in again, which takes longer than the arithmetic.
func KeepFreedMemory() []string {
	return []string{"MALLOC_MMAP_MAX_=0", "MALLOC_TRIM_THRESHOLD_=2000000000"}
}
