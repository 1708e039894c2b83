package mars

import (
	"context"
	"fmt"
	"slices"

	"github.com/marsflow/marsflow/datasets"
	"github.com/marsflow/marsflow/models/engine"
	"github.com/marsflow/marsflow/recipes"
)

// Reason has System 2 take a turn in every trajectory that is open, after the result of its last call.
var Reason = &recipes.Activity[TurnRequest, []Move]{Name: "Reason", OnSampler: true, Sticky: true, Run: reason}

// TurnRequest names a turn, from 1, of a System 2 group. Its open trajectories take it together, to share their prompt.
type TurnRequest struct {
	recipes.GroupRequest
	Turn int `json:"turn"`
}

// part names some of the turn's work.
func (t TurnRequest) part(suffix string, rows int) recipes.GroupRequest {
	part := t.GroupRequest
	part.Name, part.Into, part.Size = fmt.Sprintf("%s-turn%d%s", t.Name, t.Turn, suffix), t.Name, rows
	return part
}

// keep is recipes.Once for something that a turn stores.
func keep[T any](ctx context.Context, w recipes.Worker, t TurnRequest, name string, f func() (T, error)) (T, error) {
	return recipes.Once(ctx, w, t.part("", 0), name, f)
}

// What a turn stores besides its replies.
const (
	observationsKey = "openings" // []observation
	actionsKey      = "moves"    // []action
)

// observation is what a trajectory reads before a turn: the result of its last call.
type observation struct {
	Row      int              `json:"row"`
	Result   string           `json:"result,omitempty"`
	Messages []engine.Message `json:"messages,omitempty"`
	Text     string           `json:"text,omitempty"`
	Tokens   []int32          `json:"tokens,omitempty"`
	Saved    int              `json:"saved,omitempty"` // tokens, by distilling
	Last     bool             `json:"last,omitempty"`  // it asks for the answer
	Error    string           `json:"error,omitempty"` // why there is no result, and so no turn
}

func (o observation) failed() bool { return o.Error != "" }

// action is what a trajectory did in a turn.
type action struct {
	Row int `json:"row"`
	toolCall
	Ending string `json:"ending,omitempty"`
}

// How a trajectory ends, unless it is recipes.Failed.
const (
	answered   = "answered"
	outOfTurns = "out_of_turns"
	cutOff     = "cut_off"
)

// Move is a trajectory that goes on after a turn. It has no tool if its call was malformed.
type Move struct {
	Row   int    `json:"row"`
	Tool  string `json:"tool,omitempty"`
	Queue string `json:"queue,omitempty"`
}

func reason(ctx context.Context, w recipes.Worker, turn TurnRequest) (open []Move, err error) {
	actions, err := keep(ctx, w, turn, actionsKey, func() ([]action, error) { return takeTurn(ctx, w, turn) })
	for _, a := range actions {
		if a.Ending == "" {
			tool, _ := w.Settings().Toolset().Tool(a.Tool)
			open = append(open, Move{Row: a.Row, Tool: a.Tool, Queue: recipes.ToolQueue(tool)})
		}
	}
	return open, err
}

func takeTurn(ctx context.Context, w recipes.Worker, turn TurnRequest) ([]action, error) {
	settings := own(w.Settings())
	all, err := readTrajectories(ctx, w, turn.GroupRequest, turn.Turn-1)
	if err != nil {
		return nil, err
	}
	prompt, err := w.Prompt(ctx, turn.GroupRequest, nil)
	if err != nil {
		return nil, err
	}
	prompt.Stop, prompt.IgnoreStopsInThinking = slices.Concat(prompt.Stop, stopTexts(settings)), true
	if settings.ContextTokens > 0 && (settings.ContextTokens < prompt.Context || prompt.Context == 0) {
		prompt.Context = settings.ContextTokens
	}
	if turn.Turn > 1 {
		prompt.IDs = all[0].PromptIDs
	}
	observations, err := keep(ctx, w, turn, observationsKey, func() ([]observation, error) {
		return observe(ctx, w, turn, prompt, all)
	})
	if err != nil {
		return nil, err
	}
	observations = slices.DeleteFunc(observations, observation.failed)
	if turn.Turn > 1 {
		for _, o := range observations {
			all[o.Row].addObservation(o)
			prompt.Histories = append(prompt.Histories, all[o.Row].history())
		}
	}

	rows := turn.part("", len(observations))
	if err := w.Generate(ctx, rows, func() (*recipes.Prompt, error) { return prompt, nil }); err != nil {
		return nil, err
	}
	replies, err := w.Generated(ctx, rows)
	if err != nil {
		return nil, err
	}
	actions := []action{}
	for i, o := range observations {
		actions = append(actions, readAction(settings, o, replies[i]))
	}
	return actions, nil
}

func readAction(settings *Settings, o observation, reply datasets.Sample) action {
	a := action{Row: o.Row, toolCall: readCall(settings, reply.Completion)}
	switch {
	case reply.Error != "":
		return action{Row: o.Row, Ending: recipes.Failed}
	case reply.StopReason == string(engine.StopLength):
		return action{Row: o.Row, Ending: cutOff}
	case a.toolCall == toolCall{}:
		a.Ending = answered
	case o.Last:
		a.Ending = outOfTurns
	}
	return a
}
