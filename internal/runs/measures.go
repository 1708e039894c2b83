package runs

import (
	"strings"

	"github.com/marsflow/marsflow/internal/rl"
)

// The names in a tally. The first ones are followed by a role's or a metric's name.
const (
	RewardOf    = "reward/"
	LengthOf    = "length/"
	TruncatedOf = "truncated/"
	UnscoredOf  = "unscored/"
	OutscoredOf = "outscored/" // finished replies that earned less than a cut-off one is given
	MetricOf    = "metric/"

	WrongFlagged = "team/wrong_flagged"
	RightPassed  = "team/right_passed"
	NoVerdict    = "team/no_verdict"
	Mended       = "team/mended"
	Broke        = "team/broke"

	researchPrefix = "research/"
	Turns          = researchPrefix + "turns"         // of a trajectory
	CallsOf        = researchPrefix + "calls/"        // of a tool, in a trajectory
	Malformed      = researchPrefix + "malformed"     // the share of calls
	FailedCalls    = researchPrefix + "failed_calls"  // the share of those that were made
	BinsPerCall    = researchPrefix + "bins_per_call" // this and the next count the calls that were distilled
	TokensSaved    = researchPrefix + "tokens_saved"

	treePrefix = "tree/"
	ShareOf    = treePrefix + "share/" // an agent's, of the nodes
	Depth      = treePrefix + "depth"
	TreeMended = treePrefix + "mended" // of refinements of wrong solutions
	TreeBroke  = treePrefix + "broke"
)

// Habits says how System 2 uses its tools, or how trees grow. Its keys are the rest of the names above.
type Habits struct {
	Research map[string]float64 `json:"research,omitempty"`
	Tree     map[string]float64 `json:"tree,omitempty"`
}

// HabitsOf reads the means from a tally.
func HabitsOf(tally rl.Tally) Habits {
	return Habits{Means(tally, researchPrefix), Means(tally, treePrefix)}
}

// Means returns the means whose names start with a prefix, by the rest of their names.
func Means(tally rl.Tally, prefix string) map[string]float64 {
	means := map[string]float64{}
	for name, mean := range tally {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			means[rest] = mean.Value()
		}
	}
	return means
}

// Teamwork says how well the Verifier and Corrector do their jobs. A share with no cases is nil.
type Teamwork struct {
	WrongFlagged *float64 `json:"wrong_flagged"` // of reports on wrong solutions
	RightPassed  *float64 `json:"right_passed"`  // of reports on right solutions
	NoVerdict    *float64 `json:"no_verdict"`    // of all reports
	Mended       *float64 `json:"mended"`        // of corrections of wrong solutions
	Broke        *float64 `json:"broke"`         // of corrections of right solutions
}

// TeamworkOf reads the shares from a tally.
func TeamworkOf(tally rl.Tally) Teamwork {
	share := func(name string) *float64 {
		if tally[name].Count == 0 {
			return nil
		}
		return new(tally[name].Value())
	}
	return Teamwork{share(WrongFlagged), share(RightPassed), share(NoVerdict), share(Mended), share(Broke)}
}
