package sampler

import (
	"errors"
	"math"
	"testing"

	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/models/internal/transformer"
)

// table is one distribution over two blocks, which every column shares.
type table map[int32]float32

func (d table) BlockSums(floors []float32) (sums [][]float32) {
	for _, floor := range floors {
		column := make([]float32, 2)
		for token, weight := range d {
			if !(weight <= floor) {
				column[token/transformer.BlockTokens] += weight
			}
		}
		sums = append(sums, column)
	}
	return sums
}

func (d table) Block(blocks []int32) (weights [][]float32) {
	for _, block := range blocks {
		column := make([]float32, transformer.BlockTokens)
		for token, weight := range d {
			if token/transformer.BlockTokens == block {
				column[token%transformer.BlockTokens] = weight
			}
		}
		weights = append(weights, column)
	}
	return weights
}

func TestDrawsFollowTheDistributionAndItsNucleus(t *testing.T) {
	weights := table{300: 1, 7: 0.5, 301: 0.375, 0: 0.125} // half, a quarter, 3/16 and 1/16
	for _, c := range []struct {
		how  draw
		want map[int32]float64
	}{
		{draw{topP: 1}, map[int32]float64{300: 0.5, 7: 0.25, 301: 0.1875, 0: 0.0625}},
		{draw{topP: 0.8}, map[int32]float64{300: 8. / 15, 7: 4. / 15, 301: 3. / 15}},
		{draw{topP: 0.6}, map[int32]float64{300: 2. / 3, 7: 1. / 3}},
		{draw{topP: 1, greedy: true}, map[int32]float64{300: 1}},
	} {
		draws := make([]draw, 20_000)
		for i := range draws {
			draws[i] = draw{uint64(i % 100), i / 100, c.how.topP, c.how.greedy}
		}
		choices, err := choose(weights, draws)
		shares := map[int32]float64{}
		for _, chosen := range choices {
			if shares[chosen.token] += 1 / float64(len(draws)); math.Abs(math.Exp(float64(chosen.logprob))-float64(weights[chosen.token])/2) > 1e-6 {
				t.Fatalf("got %+v", chosen)
			}
		}
		for token, want := range c.want {
			if err != nil || len(shares) != len(c.want) || math.Abs(shares[token]-want) > 0.012 {
				t.Fatalf("%+v gave %v and %v", c.how, shares, err)
			}
		}
	}
}

func TestANaNIsAnErrorAndNoToken(t *testing.T) {
	if _, err := choose(table{1: 1, 2: float32(math.NaN())}, []draw{{topP: 1}}); !errors.Is(err, rl.ErrNotFinite) {
		t.Errorf("got %v", err)
	}
}
