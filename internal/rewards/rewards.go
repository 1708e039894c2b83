// Package rewards scores replies against their problem. A reply that cannot be
// scored gets an error and no number: a failure is never a reward of 0.
package rewards

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/marsflow/marsflow/datasets"
	"github.com/marsflow/marsflow/internal/config"
	"github.com/marsflow/marsflow/internal/maths"
	"github.com/marsflow/marsflow/internal/replies"
)

// Score is what a reward says of one reply.
type Score struct {
	Value   *float64           `json:"score"`
	Metrics map[string]float64 `json:"metrics,omitempty"`
	Error   string             `json:"error,omitempty"` // set if Value is not
}

func scored(right bool) Score {
	if right {
		return Score{Value: new(1.0)}
	}
	return Score{Value: new(0.0)}
}

func failed(err error) Score { return Score{Error: fmt.Sprintf("%.600s", err)} }

// Reward is a reward's settings, with what they refer to.
type Reward struct {
	config.Reward
	Folder string        // where its files are, and its code runs
	Judge  *config.Agent // for the kind judge
}

func (r Reward) timeout() time.Duration { return time.Duration(r.Timeout * float64(time.Second)) }

// Graders holds the processes of Python rewards between calls. The zero value is ready, and safe for concurrent use.
type Graders struct{ pythons pool }

// Close ends the processes that are kept.
func (g *Graders) Close() { g.pythons.close() }

// Check finds what would keep a reward from scoring any reply.
func (g *Graders) Check(ctx context.Context, reward Reward) error {
	if reward.Kind != config.Python {
		return nil
	}
	process, err := g.pythons.take(ctx, reward)
	if err == nil {
		g.pythons.put(process)
	}
	return err
}

// Grade scores some replies to one problem. An error means that none was scored:
// it is an outage, to be tried again, or a fault in the reward's settings.
func (g *Graders) Grade(ctx context.Context, reward Reward, problem datasets.Problem, texts []string) ([]Score, error) {
	switch reward.Kind {
	case config.Python:
		return g.pythons.grade(ctx, reward, problem, texts)
	case config.Judge:
		return judgeAll(ctx, reward, problem, texts)
	}
	scores := make([]Score, len(texts))
	for i, text := range texts {
		switch {
		case reward.Kind == config.Command:
			scores[i] = runCommand(ctx, reward, problem, text)
		case strings.TrimSpace(problem.Answer) == "":
			scores[i] = failed(errors.New("the problem has no answer to compare with"))
		case reward.Kind == config.Exact:
			scores[i] = scored(normalized(replies.WithoutThinking(text)) == normalized(problem.Answer))
		default:
			scores[i] = scored(maths.Grade(replies.WithoutThinking(text), problem.Answer))
		}
	}
	return scores, ctx.Err()
}

// normalized drops what an exact match ignores: letter case, spacing, and a final full stop.
func normalized(text string) string {
	return strings.TrimSuffix(strings.ToLower(strings.Join(strings.Fields(text), " ")), ".")
}

// readScore reads what user code returned: a number, a boolean, null, or an object with "score".
// An object's other numbers and booleans are metrics.
func readScore(result any) Score {
	var score Score
	if fields, ok := result.(map[string]any); ok {
		if result, ok = fields["score"]; !ok {
			return failed(errors.New(`the reward returned a dict with no "score"`))
		}
		score.Metrics = map[string]float64{}
		for name, field := range fields {
			if value, ok := asNumber(field); ok && name != "score" {
				score.Metrics[name] = value
			}
		}
	}
	value, ok := asNumber(result)
	if result == nil {
		return failed(errors.New("the reward returned no score (None)"))
	} else if !ok {
		shown, _ := json.Marshal(result)
		return failed(fmt.Errorf("the reward returned %.100s, which is not a finite number", shown))
	}
	score.Value = &value
	return score
}

// largestScore keeps a group's squares and sums finite.
const largestScore = 1e30

func asNumber(value any) (float64, bool) {
	if right, ok := value.(bool); ok {
		return *scored(right).Value, true
	}
	number, ok := value.(float64)
	return number, ok && math.Abs(number) <= largestScore
}
