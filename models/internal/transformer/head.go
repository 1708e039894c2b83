package transformer

import (
	"fmt"

	"github.com/gomlx/gomlx/pkg/core/graph"

	"github.com/marsflow/marsflow/models/internal/device"
)

// shiftedLogits returns logits at each column's temperature, less the column's highest, [vocabulary, tokens].
func shiftedLogits(head, tempered *Node) *Node {
	logits := graph.Einsum("vw,wt->vt", head, tempered)
	return graph.Sub(logits, graph.ReduceAndKeep(logits, graph.ReduceMax, 0))
}

// temper applies the final norm, and divides by the temperature: cheaper here than on the logits.
func (c Config) temper(hidden, norm, temperatures *Node) *Node {
	return graph.Div(c.rmsNorm(hidden, norm, 0), graph.Reshape(temperatures, 1, -1))
}

func (m *Model) uploadTemperatures(temperatures []float32, size int) *Tensor {
	whole := padded(temperatures, size)
	for i := len(temperatures); i < size; i++ {
		whole[i] = 1
	}
	return device.Upload(m.Device, whole, size)
}

// Targets are the tokens to score after some columns of a chunk. No other column reaches the head.
type Targets struct {
	Columns, Tokens []int32
	Temperatures    []float32
	Size            int // with padding
	Slopes          Slopes
}

// Slopes says which derivatives Score prepares.
type Slopes int

// Each costs one more product with the head.
const (
	NoSlopes Slopes = iota
	LogprobSlopes
	LogprobAndEntropySlopes
)

// Scored holds a value for each target. It also holds their derivatives by the
// hidden state, so that the logits need not outlive Score, nor be computed twice.
type Scored struct {
	Logprobs, Entropies []float32

	model   *Model
	columns []int32
	slopes  []*Tensor // [width, targets]
}

// Score runs the head on a pass.
func (p *Pass) Score(targets Targets) *Scored {
	m := p.model
	indexes := device.Upload(m.Device, padded(targets.Columns, targets.Size), targets.Size)
	tokens := device.Upload(m.Device, padded(targets.Tokens, targets.Size), targets.Size, 1)
	temperatures := m.uploadTemperatures(targets.Temperatures, targets.Size)
	hidden := m.run("columns", func(inputs []*Node) []*Node { return []*Node{columns(inputs[0], inputs[1])} }, p.Hidden, indexes)[0]
	results := m.run(fmt.Sprint("score ", targets.Slopes), func(inputs []*Node) []*Node {
		return m.score(inputs[0], inputs[1], inputs[2], inputs[3], inputs[4], targets.Slopes)
	}, hidden, m.norm, m.head, temperatures, tokens)
	defer device.Free(indexes, tokens, temperatures, hidden, results[0], results[1])
	count := len(targets.Columns)
	return &Scored{
		Logprobs:  device.Download[float32](results[0])[:count],
		Entropies: device.Download[float32](results[1])[:count],
		model:     m, columns: targets.Columns, slopes: results[2:],
	}
}

func (c Config) score(hidden, norm, head, temperatures, tokens *Node, slopes Slopes) []*Node {
	sum := func(x *Node) *Node { return graph.ReduceAndKeep(x, graph.ReduceSum, 0) }
	tempered := c.temper(hidden, norm, temperatures)
	logits := graph.Einsum("vw,wt->vt", head, tempered)
	highest := graph.ReduceAndKeep(logits, graph.ReduceMax, 0)
	shifted := graph.Sub(logits, highest)
	weights := graph.Exp(shifted)
	total := sum(weights)
	meanLogit := graph.Div(sum(graph.Mul(weights, shifted)), total)
	chosen := graph.Transpose(graph.Gather(head, tokens), 0, 1) // [width, targets]
	results := []*Node{
		graph.Sub(graph.Sub(sum(graph.Mul(chosen, tempered)), highest), graph.Log(total)),
		graph.Sub(graph.Log(total), meanLogit),
	}

	expected := func(weights *Node) *Node { return graph.Div(graph.Einsum("vw,vt->wt", head, weights), total) }
	// Columns do not mix, so one gradient gives each column's own slope.
	slope := func(byTempered *Node) *Node {
		return graph.Gradient(graph.ReduceAllSum(graph.Mul(tempered, graph.StopGradient(byTempered))), hidden)[0]
	}
	if slopes >= LogprobSlopes {
		results = append(results, slope(graph.Sub(chosen, expected(weights))))
	}
	if slopes >= LogprobAndEntropySlopes {
		results = append(results, slope(expected(graph.Mul(weights, graph.Sub(meanLogit, shifted)))))
	}
	return results
}

// ByHidden turns a loss's derivatives by each target's log-probability and
// entropy into its gradient by the hidden state of a chunk of the given size.
func (s *Scored) ByHidden(byLogprob, byEntropy []float32, size int) *Tensor {
	m := s.model
	targetOf := make([]int32, size)
	for target, column := range s.columns {
		targetOf[column] = int32(target)
	}
	inputs := []*Tensor{device.Upload(m.Device, targetOf, size)}
	for _, by := range [][]float32{byLogprob, byEntropy}[:len(s.slopes)] {
		factors := make([]float32, size) // 0 for a column with no target
		for target, column := range s.columns {
			factors[column] = by[target]
		}
		inputs = append(inputs, device.Upload(m.Device, factors, 1, size))
	}
	defer device.Free(inputs...)
	return m.run("by hidden", func(nodes []*Node) []*Node {
		var total *Node
		for i, slope := range nodes[len(inputs):] {
			total = fold(graph.Add, total, graph.Mul(columns(slope, nodes[0]), nodes[1+i]))
		}
		return []*Node{total}
	}, append(inputs, s.slopes...)...)[0]
}

// Free releases the slopes. A nil Scored has none.
func (s *Scored) Free() {
	if s != nil {
		device.Free(s.slopes...)
	}
}
