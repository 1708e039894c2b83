package workflows

import (
	"cmp"
	"fmt"

	"go.temporal.io/sdk/workflow"

	"github.com/marsflow/marsflow/activities"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/runs"
)

// mostVoters bounds a majority vote, where the Solver's replies are very short beside the loop's.
const mostVoters = 256

// AttemptInput is one of a problem's k attempts, with the Solver's first reply.
type AttemptInput struct {
	Plan    activities.EvalPlan `json:"plan"`
	Problem int                 `json:"problem"`
	Attempt int                 `json:"attempt"`
	First   activities.Sample   `json:"first"`
}

// trial is an attempt under way, and what it has spent.
type trial struct {
	AttemptInput
	record runs.Attempt
	tokens int
}

// EvaluateAttempt runs a recipe's inference loop once, and then the majority vote that the loop has to beat.
func EvaluateAttempt(ctx workflow.Context, input AttemptInput) (runs.Attempt, error) {
	t := &trial{AttemptInput: input, tokens: input.First.Tokens, record: runs.Attempt{Turns: []string{input.First.ID}, Tally: rl.Tally{}}}
	attempt, err := recipeNamed(input.Plan.Recipe).infer(ctx, t)
	if err == nil && input.Plan.Vote {
		attempt.Vote, err = t.vote(ctx, attempt.Team.Tokens)
		attempt.Error = t.record.Error
	}
	return attempt, err
}

func (t *trial) sample(ctx workflow.Context, next turn, size int) (activities.Sealed, error) {
	next.name = fmt.Sprintf("attempt%d-%s", t.Attempt, next.name)
	sealed, err := sample(ctx, t.Plan.Plan, activities.GroupRequest{Eval: t.Plan.ID, Episode: t.Problem, Size: size}, next)
	t.record.Error = cmp.Or(t.record.Error, sealed.Group.Error)
	return sealed, err
}

// reply takes one turn of the loop.
func (t *trial) reply(ctx workflow.Context, next turn) (activities.Sample, error) {
	sealed, err := t.sample(ctx, next, 1)
	if err != nil {
		return activities.Sample{}, err
	}
	t.tokens += sealed.Samples[0].Tokens
	t.record.Turns = append(t.record.Turns, sealed.Samples[0].ID)
	for _, name := range []string{runs.WrongFlagged, runs.RightPassed, runs.NoVerdict, runs.Mended, runs.Broke} {
		if mean := sealed.Group.Tally[name]; mean.Count > 0 {
			t.record.Tally.Add(name, mean.Sum)
		}
	}
	return sealed.Samples[0], nil
}

// answer ends the loop.
func (t *trial) answer(final activities.Sample, ending string) runs.Attempt {
	t.record.Team, t.record.Ending = answerOf(final, t.tokens), ending
	return t.record
}

// vote draws Solver replies, the attempt's first among them, for as long as
// another one brings their tokens nearer to a budget. The commonest answer wins, and the earliest on a tie.
func (t *trial) vote(ctx workflow.Context, budget int) (*runs.Answer, error) {
	voters, spent := []activities.Sample{t.First}, t.First.Tokens
	for batch := 1; spent > 0; batch++ {
		each := max(spent/len(voters), 1)
		// A batch at most triples the voters, since the length of one or two says little about the next.
		more := min((budget-spent+each/2)/each, 2*len(voters), mostVoters-len(voters))
		if more <= 0 {
			break
		}
		sealed, err := t.sample(ctx, solve(fmt.Sprint("vote", batch)), more)
		if err != nil {
			return nil, err
		}
		for _, voter := range sealed.Samples {
			voters, spent = append(voters, voter), spent+voter.Tokens
		}
	}
	votes := map[string]int{}
	for _, voter := range voters {
		if voter.Finished {
			votes[voter.Answer]++
		}
	}
	winner := t.First
	for _, voter := range voters {
		if votes[voter.Answer] > votes[winner.Answer] {
			winner = voter
		}
	}
	return answerOf(winner, spent), nil
}
