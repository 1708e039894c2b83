package runs

import (
	"strings"
	"testing"

	"github.com/marsflow/marsflow/internal/config"
	"github.com/marsflow/marsflow/internal/rl"
)

func TestCollapsedVerdictsRaiseAWarningAndSoundOnesDoNot(t *testing.T) {
	for _, c := range []struct {
		flagged, passed, silent rl.Mean
		want                    string
	}{
		{rl.Mean{Sum: 180, Count: 180}, rl.Mean{Sum: 1, Count: 20}, rl.Mean{Count: 200}, "passes only 5% of right solutions"},
		{rl.Mean{Sum: 2, Count: 100}, rl.Mean{Sum: 97, Count: 100}, rl.Mean{Count: 200}, "flags only 2% of wrong solutions"},
		{rl.Mean{Sum: 199, Count: 200}, rl.Mean{}, rl.Mean{Count: 200}, "no right solution"},
		{rl.Mean{Count: 100}, rl.Mean{Count: 100}, rl.Mean{Sum: 195, Count: 200}, "no clear verdict"},
		{rl.Mean{Sum: 98, Count: 100}, rl.Mean{Sum: 97, Count: 100}, rl.Mean{Count: 200}, ""},
		{rl.Mean{Sum: 8, Count: 8}, rl.Mean{Count: 8}, rl.Mean{Count: 16}, ""},
	} {
		warnings := Warnings(rl.Tally{WrongFlagged: c.flagged, RightPassed: c.passed, NoVerdict: c.silent}, "")
		if c.want == "" && len(warnings) > 0 || c.want != "" && (len(warnings) != 1 || !strings.Contains(warnings[0].Message, c.want)) {
			t.Errorf("%+v gave %v", c, warnings)
		}
	}
}

func TestScoresGoByDistinctProblemAndLeaveOutTheUnscored(t *testing.T) {
	hit, miss := Attempt{Solver: Answer{Reward: new(1.0), Right: true, Tokens: 2}}, Attempt{Solver: Answer{Reward: new(0.0), Tokens: 1}}
	outcomes := []Outcome{{Key: "hard", Attempts: []Attempt{miss, {Error: "why"}}}}
	for range 32 {
		outcomes = append(outcomes, Outcome{Key: "repeated", Attempts: []Attempt{hit, miss}})
	}
	result := Summarize(EvalRequest{Setup: Setup{Settings: config.Defaults(config.GRPO)}}, outcomes)
	solver := result.Methods[BySolver]
	if *result.Score != 0.25 || solver.Pass.Mean != 0.5 || result.Problems != 2 || result.Unscored != 1 || solver.Tokens != 97 || solver.Pass.High < 0.9 {
		t.Errorf("got %+v", result)
	}
}
