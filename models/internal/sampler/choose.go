package sampler

import (
	"math"

	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/models/internal/transformer"
)

// distributions is a set of next-token weights, of which each column's highest is 1.
type distributions interface {
	BlockSums(floors []float32) [][]float32
	Block(blocks []int32) [][]float32
}

// draw says how one column's token is chosen.
type draw struct {
	seed     uint64
	position int
	topP     float64
	greedy   bool
}

// uniform returns the draw's n-th random number.
func (d draw) uniform(n int) float64 { return rl.Draw(rl.Mix(d.seed, uint64(d.position)), n) }

type choice struct {
	token   int32
	logprob float32
}

// choose draws a token for each column.
//
// Top-p needs no sort. A token is in the nucleus if the likelier ones weigh less
// than top-p together. If the drawn one is not, then neither is any as unlikely,
// so it becomes the floor of another draw. That is exact, and takes few rounds.
func choose(next distributions, draws []draw) ([]choice, error) {
	floors := make([]float32, len(draws))
	sums := next.BlockSums(floors)
	totals, allowed := make([]float64, len(draws)), make([]float64, len(draws))
	var open []int
	for i, d := range draws {
		if totals[i] = sum(sums[i]); math.IsNaN(totals[i]) || totals[i] == 0 {
			return nil, rl.ErrNotFinite
		}
		if allowed[i] = d.topP * totals[i]; d.greedy {
			allowed[i] = 0
		}
		open = append(open, i)
	}

	choices := make([]choice, len(draws))
	for round := 0; len(open) > 0; round++ {
		blocks := make([]int32, len(draws))
		for _, i := range open {
			blocks[i] = pick(sums[i], 0, draws[i].uniform(2*round))
		}
		weights := next.Block(blocks)
		var unsure []int
		for _, i := range open {
			place := pick(weights[i], floors[i], draws[i].uniform(2*round+1))
			floors[i] = weights[i][place]
			choices[i] = choice{blocks[i]*transformer.BlockTokens + place, float32(math.Log(float64(floors[i]) / totals[i]))}
			if allowed[i] < totals[i] && floors[i] < 1 {
				unsure = append(unsure, i)
			}
		}
		if open = nil; len(unsure) > 0 {
			sums = next.BlockSums(floors)
		}
		for _, i := range unsure {
			if above := sum(sums[i]); above > 0 && above >= allowed[i] {
				open = append(open, i)
			}
		}
	}
	return choices, nil
}

// pick draws an index in proportion to the weights that are above a floor.
func pick(weights []float32, floor float32, uniform float64) int32 {
	var total float64
	for _, weight := range weights {
		if weight > floor {
			total += float64(weight)
		}
	}
	picked, rest := 0, uniform*total
	for i, weight := range weights {
		if weight > floor && rest >= 0 {
			picked, rest = i, rest-float64(weight)
		}
	}
	return int32(picked)
}

func sum(values []float32) (total float64) {
	for _, value := range values {
		total += float64(value)
	}
	return total
}
