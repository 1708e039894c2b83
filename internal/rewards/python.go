package rewards

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/marsflow/marsflow/datasets"
	"github.com/marsflow/marsflow/internal/fault"
)

// PythonVariable names the interpreter for rewards, in place of python3.
const PythonVariable = "MARSFLOW_PYTHON"

const (
	idleProcesses = 8
	importTimeout = 5 * time.Minute // a reward may load a model of its own
)

//go:embed serve_reward.py
var serveReward string

// python is a process that has imported a reward file, and takes one request at a time.
type python struct {
	key         string
	requests    io.Writer
	answers     *json.Decoder
	diagnostics tail
	kill        func() error
	stop        func() error // kills it, and says how it ended
}

// result is what serve_reward.py answers for each reply.
type result struct {
	Value any    `json:"value"`
	Error string `json:"error"`
}

func keyOf(reward Reward) string {
	return filepath.Join(reward.Folder, filepath.Base(reward.File)) + ":" + reward.Function
}

func startPython(ctx context.Context, reward Reward) (*python, error) {
	p := &python{key: keyOf(reward)}
	interpreter, err := exec.LookPath(cmp.Or(os.Getenv(PythonVariable), "python3"))
	if err == nil {
		interpreter, err = filepath.Abs(interpreter)
	}
	if err != nil {
		return nil, fault.Inputf("a python reward needs Python: %w; set %s", err, PythonVariable)
	}
	command := exec.Command(interpreter, "-B", "-c", serveReward, filepath.Base(reward.File), reward.Function) //nolint:noctx // it outlives the call
	command.Dir, command.Stderr, command.WaitDelay = reward.Folder, &p.diagnostics, time.Second
	p.kill = isolate(command)
	requests, err := command.StdinPipe()
	if err != nil {
		return nil, err
	}
	answers, err := command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	p.requests, p.answers = requests, json.NewDecoder(answers)
	p.stop = sync.OnceValue(func() error {
		_ = p.kill()
		return command.Wait()
	})
	failures, err := p.ask(ctx, nil, importTimeout)
	if err == nil && len(failures) > 0 {
		_ = p.stop()
		err = errors.New(failures[0].Error)
	}
	if err != nil {
		return nil, cmp.Or(ctx.Err(), fault.Inputf("the reward file cannot be loaded: %w", err))
	}
	return p, nil
}

// ask sends a request, if there is one, and reads an answer. After an error the process is gone.
func (p *python) ask(ctx context.Context, request any, timeout time.Duration) (results []result, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	spare := context.AfterFunc(ctx, func() { _ = p.kill() })
	if request != nil {
		err = json.NewEncoder(p.requests).Encode(request)
	}
	if err == nil {
		err = p.answers.Decode(&results)
	}
	if !spare() {
		_ = p.stop()
		return nil, fmt.Errorf("the reward function took more than %g s (reward.timeout)", timeout.Seconds())
	} else if err != nil {
		return nil, fmt.Errorf("the reward's Python process ended (%v): %s", p.stop(), p.diagnostics.lastLine())
	}
	return results, nil
}

// pool keeps idle processes, so that a reward's imports are paid for once.
type pool struct {
	mu   sync.Mutex
	idle []*python
}

func (p *pool) take(ctx context.Context, reward Reward) (*python, error) {
	p.mu.Lock()
	if i := slices.IndexFunc(p.idle, func(process *python) bool { return process.key == keyOf(reward) }); i >= 0 {
		defer p.mu.Unlock()
		process := p.idle[i]
		p.idle = slices.Delete(p.idle, i, i+1)
		return process, nil
	}
	p.mu.Unlock()
	return startPython(ctx, reward)
}

func (p *pool) put(process *python) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle = append(p.idle, process); len(p.idle) > idleProcesses {
		_ = p.idle[0].stop()
		p.idle = p.idle[1:]
	}
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, process := range p.idle {
		_ = process.stop()
	}
	p.idle = nil
}

// grade calls the function on a group. If that kills its process, each reply is tried alone, to find the ones at fault.
func (p *pool) grade(ctx context.Context, reward Reward, problem datasets.Problem, texts []string) ([]Score, error) {
	if len(texts) == 0 {
		return nil, nil
	}
	process, err := p.take(ctx, reward)
	if err != nil {
		return nil, err
	}
	results, err := process.ask(ctx, map[string]any{"problem": problem, "texts": texts}, reward.timeout())
	var scores []Score
	switch {
	case err == nil:
		p.put(process)
		for _, r := range results {
			if r.Error != "" {
				scores = append(scores, failed(errors.New(r.Error)))
			} else {
				scores = append(scores, readScore(r.Value))
			}
		}
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case len(texts) == 1:
		scores = []Score{failed(err)}
	default:
		for i := range texts {
			one, err := p.grade(ctx, reward, problem, texts[i:i+1])
			if err != nil {
				return nil, err
			}
			scores = append(scores, one...)
		}
	}
	return scores, nil
}
