package activities

import (
	"context"

	"github.com/marsflow/marsflow/datasets"
	"github.com/marsflow/marsflow/internal/replies"
	"github.com/marsflow/marsflow/internal/runs"
)

// SealReports reads a Verifier group's verdicts, and stores it as a shard.
// A report earns 1 if it is right about the solution that it read, and otherwise 0.
func (a *Activities) SealReports(ctx context.Context, request GroupRequest) (Sealed, error) {
	return a.seal(ctx, request, func(ctx context.Context, j *job, _ datasets.Problem, shard *runs.Shard) error {
		solution, err := j.scope.Sample(ctx, request.Inputs["solution"])
		if err != nil {
			return lost(err)
		}
		truth, measure := replies.Fail, runs.WrongFlagged
		if j.right(solution) {
			truth, measure = replies.Pass, runs.RightPassed
		}
		words := j.Settings.SolveVerifyCorrect
		for i := range shard.Samples {
			report := &shard.Samples[i]
			if report.Error != "" {
				continue
			}
			// A verdict earns 0 or 1 whatever the scale of the answers' reward, so reward.truncated counts here only as "grade".
			if finished(*report) || j.Settings.Reward.Truncated.Grade {
				report.Verdict = string(replies.ReadVerdict(report.Completion, words.PassWords, words.FailWords))
			}
			shard.Tally.AddShare(runs.NoVerdict, report.Verdict == "")
			if solution.Reward == nil {
				report.Error = "the solution has no reward: " + solution.Error
				continue
			}
			if report.Reward = new(0.0); report.Verdict == string(truth) {
				*report.Reward = 1
			}
			shard.Tally.Add(measure, *report.Reward)
		}
		return nil
	})
}

// SealCorrections is SealAnswers that also counts how often a solution is mended or broken.
func (a *Activities) SealCorrections(ctx context.Context, request GroupRequest) (Sealed, error) {
	return a.seal(ctx, request, func(ctx context.Context, j *job, problem datasets.Problem, shard *runs.Shard) error {
		solution, err := j.scope.Sample(ctx, request.Inputs["solution"])
		if err != nil {
			return lost(err)
		}
		if err := a.scoreAnswers(ctx, j, problem, shard); err != nil {
			return err
		}
		for _, correction := range shard.Samples {
			switch {
			case solution.Reward == nil || correction.Reward == nil:
			case j.right(solution):
				shard.Tally.AddShare(runs.Broke, !j.right(correction))
			default:
				shard.Tally.AddShare(runs.Mended, j.right(correction))
			}
		}
		return nil
	})
}
