package activities

import (
	"context"
	"encoding/json"

	"github.com/marsflow/marsflow/recipes"
	"github.com/marsflow/marsflow/recipes/grpo"
	"github.com/marsflow/marsflow/recipes/mars"
	"github.com/marsflow/marsflow/recipes/mars2"
	"github.com/marsflow/marsflow/recipes/marsrl"
)

// This file keeps programs working that were written when the recipes were part of this package.

// A program that starts workers itself has the first release's recipes. marsflow.Main replaces them with its own list.
func init() {
	err := recipes.Register(
		grpo.Recipe,
		marsrl.Recipe,
		mars.Recipe,
		mars2.Recipe,
	)
	if err != nil {
		panic(err)
	}
}

// Plan is the few settings that an episode's workflow decides by.
type Plan struct {
	Run       recipes.RunRef `json:"run"`
	Recipe    string         `json:"recipe"`
	Seed      uint64         `json:"seed"`
	GroupSize int            `json:"group_size"`

	SamplerQueues map[string]string `json:"sampler_queues"`         // by role
	AgentQueues   map[string]string `json:"agent_queues,omitempty"` // by agent, for a role that has none of its own
	ScoreQueue    string            `json:"score_queue"`
	// HeartbeatTimeout is in seconds, for the work of samplers, trainers and tools.
	HeartbeatTimeout int `json:"heartbeat_timeout,omitempty"`
	// QuickRewards says that scoring a group is quick enough for a local activity.
	QuickRewards bool `json:"quick_rewards,omitempty"`

	// The recipe's own settings are in one of these. Read them with RecipeSettings.
	SolveVerifyCorrect *marsrl.Settings `json:"solve_verify_correct,omitempty"`
	TreeSearch         *mars2.Settings  `json:"tree_search,omitempty"`
	Settings           json.RawMessage  `json:"settings,omitempty"`
}

// setReleasedSettings puts a recipe's settings where older workers look for them, if they have such a place.
func (p *Plan) setReleasedSettings(own any) bool {
	p.SolveVerifyCorrect, _ = own.(*marsrl.Settings)
	p.TreeSearch, _ = own.(*mars2.Settings)
	return p.releasedSettings() != nil
}

func (p Plan) releasedSettings() any {
	switch {
	case p.SolveVerifyCorrect != nil:
		return p.SolveVerifyCorrect
	case p.TreeSearch != nil:
		return p.TreeSearch
	}
	return nil
}

// SealReports runs marsrl.ScoreReports.
func (a *Activities) SealReports(ctx context.Context, request GroupRequest) (Sealed, error) {
	return runBound[GroupRequest, Sealed](ctx, a, marsrl.ScoreReports, request)
}

// SealCorrections runs marsrl.ScoreCorrections.
func (a *Activities) SealCorrections(ctx context.Context, request GroupRequest) (Sealed, error) {
	return runBound[GroupRequest, Sealed](ctx, a, marsrl.ScoreCorrections, request)
}

// These are in package mars.
type (
	TurnRequest = mars.TurnRequest
	CallRequest = mars.CallRequest
	BinRequest  = mars.BinRequest
	Move        = mars.Move
	Research    = mars.Research
)

// Reason runs mars.Reason.
func (a *Activities) Reason(ctx context.Context, request TurnRequest) ([]Move, error) {
	return runBound[TurnRequest, []Move](ctx, a, mars.Reason, request)
}

// CallTool runs mars.CallTool.
func (a *Activities) CallTool(ctx context.Context, request CallRequest) (distil bool, err error) {
	return runBound[CallRequest, bool](ctx, a, mars.CallTool, request)
}

// Pack runs mars.Pack.
func (a *Activities) Pack(ctx context.Context, request CallRequest) (int, error) {
	return runBound[CallRequest, int](ctx, a, mars.Pack, request)
}

// Distil runs mars.Distil.
func (a *Activities) Distil(ctx context.Context, request BinRequest) error {
	_, err := runBound[BinRequest, struct{}](ctx, a, mars.Distil, request)
	return err
}

// SealResearch runs mars.SealResearch.
func (a *Activities) SealResearch(ctx context.Context, request TurnRequest) (Research, error) {
	return runBound[TurnRequest, Research](ctx, a, mars.SealResearch, request)
}

// These are in package mars2.
type (
	TreeRequest = mars2.TreeRequest
	Node        = mars2.Node
	Tree        = mars2.Tree
)

// SealTree runs mars2.SealTree.
func (a *Activities) SealTree(ctx context.Context, request TreeRequest) (Tree, error) {
	return runBound[TreeRequest, Tree](ctx, a, mars2.SealTree, request)
}
