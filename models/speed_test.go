package models

import (
	"bytes"
	"slices"
	"sync"
	"testing"

	"github.com/marsflow/marsflow/internal/rl"
)

// The benchmarks do the model's share of one step of `make bench`: 4 groups of 8, with 128 tokens a reply.
const (
	benchModel                             = "HuggingFaceTB/SmolLM2-135M-Instruct"
	benchGroups, benchSamples, benchTokens = 4, 8, 128
)

func benchPrompt(group int) []int32 {
	prompt := make([]int32, 90)
	for i := range prompt {
		prompt[i] = int32(1000 + 100*group + i)
	}
	return prompt
}

func BenchmarkSample(b *testing.B) {
	sample := func() (tokens int) {
		var counts [benchGroups]int
		var running sync.WaitGroup
		for group := range benchGroups {
			running.Go(func() {
				d := decoding(benchPrompt(group), benchSamples, benchTokens)
				d.Temperature = 3 // so that few replies end early
				for _, reply := range must(engine.Sample(b.Context(), rl.Weights{Model: benchModel}, d)) {
					counts[group] += len(reply.Tokens)
				}
			})
		}
		running.Wait()
		for _, count := range counts {
			tokens += count
		}
		return tokens
	}
	sample() // compiles
	tokens := 0
	for b.Loop() {
		tokens += sample()
	}
	b.ReportMetric(float64(tokens)/b.Elapsed().Seconds(), "tokens/s")
}

func BenchmarkTrain(b *testing.B) {
	update := rl.Update{From: rl.Weights{Model: benchModel, Rank: 16, Alpha: 32}, MicroBatchTokens: 256}
	sample := rl.Sample{
		Tokens: slices.Repeat([]int32{500}, benchTokens), Logprobs: make([]float32, benchTokens),
		Mask: slices.Repeat([]bool{true}, benchTokens), Advantage: 1, Weight: 1,
	}
	for group := range benchGroups {
		update.Groups = append(update.Groups, rl.Group{Prompt: benchPrompt(group), Temperature: 1, Samples: slices.Repeat([]rl.Sample{sample}, benchSamples)})
	}
	train := func() {
		update.SaveWeights, update.SaveOptimizer = saveTo(new(bytes.Buffer)), saveTo(new(bytes.Buffer))
		must(engine.Train(b.Context(), update))
	}
	train() // compiles
	for b.Loop() {
		train()
	}
	b.ReportMetric(float64(b.N*benchGroups*benchSamples*benchTokens)/b.Elapsed().Seconds(), "tokens/s")
}
