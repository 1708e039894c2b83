package rewards

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/marsflow/marsflow/datasets"
)

// runCommand scores one reply. The reply reaches the command only as JSON on
// its standard input, and the last line of its output is the score.
func runCommand(ctx context.Context, reward Reward, problem datasets.Problem, text string) Score {
	input, err := json.Marshal(struct {
		datasets.Problem
		Response string `json:"response"`
	}{problem, text})
	if err != nil {
		return failed(err)
	}
	ctx, cancel := context.WithTimeout(ctx, reward.timeout())
	defer cancel()
	words := reward.Command
	if len(words) == 1 {
		words = []string{"sh", "-c", words[0]}
	}
	var output, diagnostics tail
	command := exec.CommandContext(ctx, words[0], words[1:]...)
	command.Dir, command.Stdin, command.Stdout, command.Stderr = reward.Folder, bytes.NewReader(append(input, '\n')), &output, &diagnostics
	command.Cancel, command.WaitDelay = isolate(command), time.Second
	err = command.Run()
	if command.Process != nil {
		_ = command.Cancel() // ends whatever it left running
	}
	if ctx.Err() != nil {
		return failed(fmt.Errorf("the reward command took more than %g s (reward.timeout)", reward.Timeout))
	} else if err != nil {
		return failed(fmt.Errorf("the reward command failed (%w): %s", err, diagnostics.lastLine()))
	}
	var result any
	if json.Unmarshal([]byte(output.lastLine()), &result) != nil {
		return failed(fmt.Errorf("the reward command printed %.100q, which is neither a number nor JSON", output.lastLine()))
	}
	return readScore(result)
}

const tailBytes = 64 << 10

// tail keeps the end of what a process writes.
type tail struct {
	mu   sync.Mutex
	data []byte
}

func (t *tail) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data = append(t.data, data...)
	t.data = t.data[max(len(t.data)-tailBytes, 0):]
	return len(data), nil
}

func (t *tail) lastLine() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := strings.TrimSpace(string(t.data))
	return text[strings.LastIndex(text, "\n")+1:]
}
