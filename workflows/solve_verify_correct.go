package workflows

import (
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/marsflow/marsflow/activities"
	"github.com/marsflow/marsflow/internal/config"
	"github.com/marsflow/marsflow/internal/replies"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/runs"
)

// An episode has at most 1 + 2·2·2 groups.
const (
	trainingRounds = 2
	picksPerStage  = 2
)

type solution = activities.Sample

// alarm is a report that flags an error in a solution.
type alarm struct {
	report   activities.Sample
	solution solution
}

// SolveVerifyCorrect is an episode of MarsRL: Solver, Verifier, Corrector,
// Verifier, Corrector. No role's reward depends on what a later role does.
func SolveVerifyCorrect(ctx workflow.Context, input EpisodeInput) error {
	selection := input.Plan.SolveVerifyCorrect.Selection
	return play(ctx, input, func(e *episode) error {
		solutions, err := e.group(ctx, solve("solver"))
		for round := 1; round <= trainingRounds && err == nil; round++ {
			verifier, corrector := fmt.Sprint("verifier", round), fmt.Sprint("corrector", round)

			picked := rl.Pick(selection, picksPerStage, usable(solutions), func(s solution) bool { return !s.Right }, e.seed(verifier))
			var alarms []alarm
			if alarms, err = e.verifyEach(ctx, verifier, picked); err != nil {
				break
			}

			heeded := rl.Pick(selection, picksPerStage, alarms, func(a alarm) bool { return !a.solution.Right }, e.seed(corrector))
			solutions, err = e.correctEach(ctx, corrector, heeded)
		}
		return err
	})
}

// verifyEach gives each solution a Verifier group, and returns the reports that flag an error.
func (e *episode) verifyEach(ctx workflow.Context, stage string, solutions []solution) ([]alarm, error) {
	alarms, err := inParallel(ctx, len(solutions), func(ctx workflow.Context, i int) (alarms []alarm, err error) {
		reports, err := e.group(ctx, verify(fmt.Sprintf("%s-%d", stage, i), solutions[i]))
		for _, report := range usable(reports) {
			if report.Verdict == replies.Fail {
				alarms = append(alarms, alarm{report, solutions[i]})
			}
		}
		return alarms, err
	})
	return slices.Concat(alarms...), err
}

// correctEach gives each alarm a Corrector group, and returns the new solutions.
func (e *episode) correctEach(ctx workflow.Context, stage string, alarms []alarm) ([]solution, error) {
	groups, err := inParallel(ctx, len(alarms), func(ctx workflow.Context, i int) ([]solution, error) {
		return e.group(ctx, correct(fmt.Sprintf("%s-%d", stage, i), alarms[i]))
	})
	return slices.Concat(groups...), err
}

// usable leaves out the replies that were cut off or could not be scored.
func usable(samples []activities.Sample) []activities.Sample {
	return slices.DeleteFunc(slices.Clone(samples), func(s activities.Sample) bool { return !s.Finished || s.Reward == nil })
}

func verify(name string, s solution) turn {
	return turn{name, config.Verifier, map[string]string{"solution": s.ID}, s.ID, do.SealReports}
}

func correct(name string, a alarm) turn {
	return turn{name, config.Corrector, map[string]string{"solution": a.solution.ID, "report": a.report.ID}, a.report.ID, do.SealCorrections}
}

// How the inference loop ends.
const (
	accepted    = "accepted"      // the Solver's own solution passed enough times in a row
	corrected   = "corrected"     // a Corrector's did
	outOfRounds = "out_of_rounds" // none did
	cutOff      = "cut_off"       // the Solver never finished
)

// verifyAndCorrect is MarsRL at inference. It sees verdicts, and never whether a solution is right.
func verifyAndCorrect(ctx workflow.Context, t *trial) (runs.Attempt, error) {
	limits := t.Plan.SolveVerifyCorrect
	current, err := t.First, error(nil)
	for try := 2; try <= limits.SolveTries && !current.Finished && err == nil; try++ {
		current, err = t.reply(ctx, solve(fmt.Sprint("solver", try)))
	}
	if err != nil || !current.Finished {
		return t.answer(current, cutOff), err
	}

	best, passes, inARow, ending := current, map[string]int{}, 0, accepted
	for round := 1; round <= limits.Rounds; round++ {
		report, err := t.reply(ctx, verify(fmt.Sprint("verifier", round), current))
		if err != nil {
			return runs.Attempt{}, err
		}
		// A report with no verdict only uses up its round. A correction that is cut off leaves the solution as it was.
		switch {
		case report.Verdict == replies.Pass:
			if inARow++; inARow == limits.Passes {
				return t.answer(current, ending), nil
			}
			if passes[current.ID]++; passes[current.ID] > passes[best.ID] {
				best = current
			}
		case report.Verdict == replies.Fail && round < limits.Rounds:
			correction, err := t.reply(ctx, correct(fmt.Sprint("corrector", round), alarm{report, current}))
			if err != nil {
				return runs.Attempt{}, err
			}
			if inARow = 0; correction.Finished {
				current, ending = correction, corrected
			}
		}
	}
	return t.answer(best, outOfRounds), nil
}
