package vllm

import (
	"context"
	"path/filepath"
	"slices"
	"testing"

	"github.com/marsflow/marsflow/models/engine"
	"github.com/marsflow/marsflow/models/engine/enginetest"
)

// preparedRanks is a server that only records the ranks of the agents that it is prepared for.
type preparedRanks struct {
	engine.Server
	ranks []int
}

func (p *preparedRanks) Prepare(_ context.Context, agents []engine.Weights) error {
	for _, agent := range agents {
		p.ranks = append(p.ranks, agent.Rank)
	}
	return nil
}

func TestOnlyALoneAdapterInFloat32IsMerged(t *testing.T) {
	dense, experts := must(filepath.Abs("../testdata/qwen3")), must(filepath.Abs("../testdata/qwen3_moe"))
	for name, c := range map[string]struct {
		agents []engine.Weights
		served []int
	}{
		"alone":           {[]engine.Weights{{Model: dense, Rank: 4}}, []int{0}},
		"in bfloat16":     {[]engine.Weights{{Model: dense, Rank: 4, Half: true}}, []int{4}},
		"with another":    {[]engine.Weights{{Model: dense, Rank: 4}, {Model: dense, Rank: 2}}, []int{4, 2}},
		"two base models": {[]engine.Weights{{Model: experts, Rank: 4}, {Model: dense, Rank: 2}}, []int{4, 0}},
	} {
		server := &preparedRanks{}
		m := &merging{Server: server, bases: xla, ranks: map[string]int{}}
		check(m.Prepare(t.Context(), c.agents))
		if !slices.Equal(server.ranks, c.served) {
			t.Errorf("%s: the server gets the ranks %v, and not %v", name, server.ranks, c.served)
		}
	}
	for _, options := range []engine.ServerOptions{{URL: "http://127.0.0.1:1"}, {Args: []string{"--dtype=bfloat16"}}} {
		if must(canMerge(t.Context(), options)) {
			t.Errorf("a server with %+v gets merged weights", options)
		}
	}
}

func TestAMergedAdapterKeepsTheContract(t *testing.T) {
	needVLLM(t)
	p := pair(t, enginetest.Model(t), engine.ServerOptions{})
	server := p.Sampler.(*merging)
	check(server.Prepare(t.Context(), []engine.Weights{{Model: p.Model, Rank: 4}}))
	if server.ranks[p.Model] != 4 {
		t.Fatal("the adapter is not merged")
	}
	p.RunWithRank(t, 4)
}
