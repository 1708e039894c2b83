package report

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/marsflow/marsflow/datasets"
	"github.com/marsflow/marsflow/internal/replies"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/runs"
)

var methods = []struct{ key, name string }{{runs.BySolver, "Solver alone"}, {runs.ByTeam, "Whole loop"}, {runs.ByVote, "Majority vote"}}

func estimate(e rl.Estimate) string { return fmt.Sprintf("%.3f (%.3f to %.3f)", e.Mean, e.Low, e.High) }

// Eval writes an evaluation's result.
func Eval(w io.Writer, r runs.EvalResult) {
	fmt.Fprintf(w, "Step %d, on %d distinct problems, with 95%% intervals:\n\n", r.Step, r.Problems)
	rows := [][]string{{"", fmt.Sprint("avg@", r.Samples), fmt.Sprint("pass@", r.Samples), "tokens"}}
	for _, method := range methods {
		if m, ok := r.Methods[method.key]; ok {
			rows = append(rows, []string{method.name, estimate(m.Average), estimate(m.Pass), fmt.Sprint(m.Tokens)})
		}
	}
	Table(w, rows)
	if len(r.Sources) > 0 {
		rows = [][]string{{}, {"data_source", "score"}}
		for _, source := range slices.Sorted(maps.Keys(r.Sources)) {
			rows = append(rows, []string{source, score(new(r.Sources[source]))})
		}
		Table(w, rows)
	}
	if len(r.Endings) > 0 {
		Table(w, [][]string{{}, teamworkHeadings, teamwork(r.Team)})
		var endings []string
		for _, ending := range slices.Sorted(maps.Keys(r.Endings)) {
			endings = append(endings, fmt.Sprint(r.Endings[ending], " ", strings.ReplaceAll(ending, "_", " ")))
		}
		fmt.Fprintf(w, "\nThe loop ended: %s.\n", strings.Join(endings, ", "))
	}
	unscored(w, r)
}

func unscored(w io.Writer, r runs.EvalResult) {
	if r.Unscored > 0 {
		fmt.Fprintf(w, "\nWarning: %d attempts could not be scored, and count in no score: %s\n", r.Unscored, Plain(r.Error))
	}
}

// Conversation is a team's work on one question.
type Conversation struct {
	Question string `json:"question"`
	Answer   string `json:"answer"`
	Ending   string `json:"ending,omitempty"`
	Tokens   int    `json:"tokens"`
	Turns    []Turn `json:"turns"`
}

// Turn is one reply of a conversation.
type Turn struct {
	Round      int    `json:"round"` // 0 before the first Verifier
	Role       string `json:"role"`
	Text       string `json:"text"`
	Verdict    string `json:"verdict,omitempty"`
	StopReason string `json:"stop_reason"`
}

// Add appends a sample, which may be the one that the team answers with.
func (c *Conversation) Add(sample datasets.Sample, answers bool) {
	turn := Turn{Role: sample.Role, Text: sample.Completion, Verdict: sample.Verdict, StopReason: sample.StopReason}
	if len(c.Turns) > 0 {
		turn.Round = c.Turns[len(c.Turns)-1].Round
	}
	if sample.Role == "verifier" {
		turn.Round++
	}
	if c.Turns = append(c.Turns, turn); answers {
		c.Answer = replies.WithoutThinking(sample.Completion)
	}
}

// Write shows each turn, and then the answer. Replies are indented, so that none can pass for a heading.
func (c Conversation) Write(w io.Writer) {
	block := func(heading, text string) {
		fmt.Fprintf(w, "%s\n    %s\n\n", heading, strings.ReplaceAll(Plain(strings.TrimSpace(text)), "\n", "\n    "))
	}
	for _, turn := range c.Turns {
		heading := turn.Role
		if turn.Round > 0 {
			heading = fmt.Sprintf("round %d, %s", turn.Round, turn.Role)
		}
		if turn.Verdict != "" {
			heading += ": " + turn.Verdict
		} else if turn.StopReason == string(rl.StopLength) {
			heading += ": cut off"
		}
		block(heading, turn.Text)
	}
	if c.Ending != "" {
		block(fmt.Sprintf("answer (%s, %d tokens)", strings.ReplaceAll(c.Ending, "_", " "), c.Tokens), c.Answer)
	}
}
