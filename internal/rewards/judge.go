package rewards

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/marsflow/marsflow/datasets"
	"github.com/marsflow/marsflow/internal/config"
	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/remote"
	"github.com/marsflow/marsflow/internal/replies"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/template"
)

const (
	judgeTokens   = 2048 // room for a judge that thinks first
	judgeRequests = 8
)

// judgeAll asks a remote agent whether each reply matches the reference.
func judgeAll(ctx context.Context, reward Reward, problem datasets.Problem, texts []string) ([]Score, error) {
	prompt, err := template.Compile(reward.Prompt)
	if err != nil {
		return nil, fault.Inputf("reward.prompt: %w", err)
	}
	scores := make([]Score, len(texts))
	asking, ctx := errgroup.WithContext(ctx)
	asking.SetLimit(judgeRequests)
	for i, text := range texts {
		asking.Go(func() error {
			question, err := prompt.Render(map[string]any{
				"question": problem.Question, "answer": problem.Answer, "response": replies.WithoutThinking(text),
			})
			if err != nil {
				return fault.Inputf("reward.prompt: %w", err)
			}
			scores[i], err = judge(ctx, reward, question)
			return err
		})
	}
	return scores, asking.Wait()
}

func judge(ctx context.Context, reward Reward, question string) (Score, error) {
	reply, err := remote.Complete(ctx, remote.Request{
		Agent: reward.Judge, Chat: rl.Chat{Messages: []rl.Message{{Role: "user", Content: question}}},
		Drawing: config.Drawing{TopP: 1, MaxTokens: judgeTokens}, Timeout: reward.timeout(),
	})
	if errors.Is(err, remote.ErrRejected) {
		return failed(err), nil
	} else if err != nil {
		return Score{}, err
	}
	verdict := replies.ReadVerdict(reply.Text, []string{"correct"}, []string{"incorrect"})
	if verdict == "" || reply.Stop == rl.StopLength {
		return failed(fmt.Errorf("the judge gave no verdict: %.200q", replies.WithoutThinking(reply.Text))), nil
	}
	return scored(verdict == replies.Pass), nil
}
