package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/marsflow/marsflow/internal/runs"
)

// With this variable set, the test binary is the command itself, so that tests can kill real processes.
const asCommand = "MARSFLOW_TEST_AS_COMMAND"

// With an empty cache, compiling the tiny model takes far longer than running it. Package models tests the code that
// XLA makes by default, and a test with a real model asks for that with fullSpeed.
const quickCompiling, fullSpeed = "XLA_FLAGS=--xla_backend_optimization_level=0", "XLA_FLAGS="

// Exit codes that scripts rely on.
const exitBadInput, exitInterrupted = 2, 130

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	} else if os.Getenv(asTemporal) != "" {
		serveTemporal(os.Args[1], os.Args[2:])
	}
	for _, name := range []string{"MARSFLOW_HOME", "MARSFLOW_STORE", "TEMPORAL_ADDRESS"} {
		check(os.Unsetenv(name))
	}
	os.Exit(m.Run())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(err error) { must(0, err) }

// The reward is the share of small letters, which a random model can learn to raise.
const (
	letterReward = "def compute_score(data_source, solution_str, ground_truth, extra_info):\n" +
		"    return sum('a' <= c <= 'z' for c in solution_str) / max(len(solution_str), 8)\n"
	tinyRun = `
agents:
  policy: {model: ./model, lora: {rank: 4}}
data: {train: problems.jsonl}
reward: {kind: python, file: reward.py, truncated: grade}
sampling: {group_size: 8, temperature: 1, max_tokens: 8, segment_tokens: 4}
training: {steps: 2, groups_per_step: 2, learning_rate: 0.02, micro_batch_tokens: 64}
eval: {every: 0, limit: 2, samples: 8, temperature: 1}
`
)

// user is someone in a folder that holds tiny.yaml and all that it names.
type user struct {
	t      *testing.T
	folder string
	binary string
	env    []string
}

func newUser(t *testing.T) *user {
	u := &user{t: t, folder: t.TempDir(), binary: must(os.Executable())}
	check(os.CopyFS(u.path("model"), os.DirFS("../../models/testdata/llama")))
	var problems strings.Builder
	for i := range 20 {
		fmt.Fprintf(&problems, `{"question": "What is %d?", "answer": %[1]d}`+"\n", 10+i)
	}
	u.write("problems.jsonl", problems.String())
	u.write("reward.py", letterReward)
	u.write("tiny.yaml", tinyRun)
	return u
}

// elsewhere is another machine, with none of the user's files.
func (u *user) elsewhere(env ...string) *user {
	return &user{u.t, u.t.TempDir(), u.binary, append(u.env[:len(u.env):len(u.env)], env...)}
}

func (u *user) path(name string) string    { return filepath.Join(u.folder, name) }
func (u *user) write(name, content string) { check(os.WriteFile(u.path(name), []byte(content), 0o600)) }

func (u *user) stored(pattern string) []string {
	return must(filepath.Glob(u.path(".marsflow/store/runs/" + pattern)))
}

// output is a buffer that a process writes while a test reads.
type output struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.data.Write(data)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.data.String()
}

type process struct {
	*exec.Cmd
	out, log output
	ended    chan struct{}
}

// spawn starts a program that ends with the test at the latest.
func spawn(t *testing.T, folder string, env []string, program string, args ...string) *process {
	p := &process{Cmd: exec.CommandContext(t.Context(), program, args...), ended: make(chan struct{})}
	p.Dir, p.Env, p.Stdout, p.Stderr = folder, append(os.Environ(), env...), &p.out, &p.log
	if err := p.Start(); err != nil {
		fmt.Fprintln(&p.log, err)
		close(p.ended)
		return p
	}
	go func() {
		_ = p.Wait()
		close(p.ended)
	}()
	t.Cleanup(func() { <-p.ended })
	return p
}

func (p *process) exitCode() int {
	<-p.ended
	return p.ProcessState.ExitCode()
}

func (p *process) kill() {
	_ = p.Process.Kill()
	<-p.ended
}

func (u *user) start(args ...string) *process {
	return spawn(u.t, u.folder, append([]string{asCommand + "=1", quickCompiling}, u.env...), u.binary, args...)
}

// run runs a command that must exit with a code, and whose messages must hold some texts.
func (u *user) run(code int, command string, messages ...string) *process {
	u.t.Helper()
	p := u.start(strings.Fields(command)...)
	if got := p.exitCode(); got != code {
		u.t.Fatalf("%s: exit code %d, want %d\n%s%s", command, got, code, &p.out, &p.log)
	}
	for _, message := range messages {
		if !strings.Contains(p.out.String()+p.log.String(), message) {
			u.t.Errorf("%s: it does not say %q:\n%s%s", command, message, &p.out, &p.log)
		}
	}
	return p
}

func decode[T any](p *process) (value T) {
	check(json.Unmarshal([]byte(p.out.String()), &value))
	return value
}

func (u *user) status(name string) runs.Status {
	u.t.Helper()
	return decode[runs.Status](u.run(0, "status --json "+name))
}

func until(t *testing.T, what string, holds func() bool) {
	t.Helper()
	within(t, 3*time.Minute, what, holds)
}

func within(t *testing.T, limit time.Duration, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(limit); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until", what)
		}
	}
}
