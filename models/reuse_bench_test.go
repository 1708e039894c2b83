package models

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/marsflow/marsflow/internal/rl"
)

var (
	reuseRounds = flag.Int("rounds", 3, "how often BenchmarkReuse times each way, after a round that compiles")
	reuseTokens = flag.Int("piece-tokens", 16, "the length of each of its 8 segments or turns")
)

// BenchmarkReuse times ways of sampling the same number of tokens: 4 groups of 8 replies, to prompts of 96 tokens.
// The ways take turns, so that a drift in the machine's speed reaches them all. It prints the seconds as JSON.
func BenchmarkReuse(b *testing.B) {
	const pieces = 8
	piece, random := *reuseTokens, rand.New(rand.NewPCG(1, 2))
	model := rl.Weights{Model: "HuggingFaceTB/SmolLM2-135M-Instruct", Rank: 16, Alpha: 32}
	writer := must(engine.describe(b.Context(), model.Model)).withNewAdapter(model)
	critic := writer
	critic.Agent, critic.Checksum = "critic", "another"

	tokens := func(count int) (drawn []int32) {
		for range count {
			drawn = append(drawn, 100+random.Int32N(40_000))
		}
		return drawn
	}
	// sample decodes a group for each agent at once. Every row is given some tokens before its first piece,
	// and some between its pieces.
	sample := func(agents []rl.Weights, count, length, before, between int) {
		var running sync.WaitGroup
		for _, agent := range agents {
			d, observation := endless(tokens(96), 8, length), tokens(between)
			for i := range d.Rows {
				d.Rows[i].Tokens = tokens(before)
			}
			running.Go(func() {
				for range count {
					d = after(d, must(engine.Sample(b.Context(), agent, d)), observation)
				}
			})
		}
		running.Wait()
	}
	all := func(agent rl.Weights) []rl.Weights { return slices.Repeat([]rl.Weights{agent}, 4) }
	inTurn := func(first, second rl.Weights) {
		for _, agent := range []rl.Weights{first, second, first, second} {
			sample(all(agent), 1, piece, 0, 0)
		}
	}
	ways := []struct {
		name string
		run  func()
	}{
		{"segments", func() { sample(all(writer), pieces, piece, 0, 0) }},
		{"one_piece", func() { sample(all(writer), 1, pieces*piece, 0, 0) }},
		{"two_agents_at_once", func() { sample([]rl.Weights{writer, writer, critic, critic}, 1, pieces*piece, 0, 0) }},
		// A tool's result is half as long as a turn. In one piece, the rows are given all seven at the start.
		{"turns", func() { sample(all(writer), pieces, piece, 0, piece/2) }},
		{"one_turn", func() { sample(all(writer), 1, pieces*piece, (pieces-1)*(piece/2), 0) }},
		{"two_agents_in_turn", func() { inTurn(writer, critic) }},
		{"one_agent_in_turn", func() { inTurn(writer, writer) }},
	}
	seconds := map[string][]float64{}
	for round := range 1 + *reuseRounds {
		for _, way := range ways {
			engine.samplers.ForgetAll()
			began := time.Now()
			way.run()
			if round > 0 {
				seconds[way.name] = append(seconds[way.name], time.Since(began).Seconds())
			}
		}
	}
	fmt.Printf("\n%s\n", must(json.Marshal(seconds)))
}
