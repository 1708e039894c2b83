package transformer

import (
	"slices"

	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/shapes"

	"github.com/marsflow/marsflow/models/internal/device"
)

// BlockTokens is the length of the blocks that the vocabulary is cut into. A
// draw picks a block and then a token in it, so the logits stay on the device.
const BlockTokens = 256

// NextTokens is each column's distribution over its next token, as weights: exp(logit - the highest logit).
type NextTokens struct {
	model   *Model
	weights *Tensor // [blocks, BlockTokens, size]
	count   int
	size    int
}

func (m *Model) nextTokens(hidden *Tensor, temperatures []float32) *NextTokens {
	size := hidden.Dimensions()[1]
	uploaded := m.uploadTemperatures(temperatures, size)
	defer device.Free(uploaded)
	weights := m.run("next", func(inputs []*Node) []*Node {
		logits := product("vw,wt->vt", inputs[0], m.headInput(inputs[2], toFloat32(inputs[1]), inputs[3]))
		weights := graph.Exp(graph.Sub(logits, graph.ReduceAndKeep(logits, graph.ReduceMax, 0)))
		blocks := (weights.Shape().Dim(0) + BlockTokens - 1) / BlockTokens
		return []*Node{graph.Reshape(resize(weights, 0, blocks*BlockTokens), blocks, BlockTokens, size)}
	}, m.weights[m.head()], m.weights[normName], hidden, uploaded)[0]
	return &NextTokens{model: m, weights: weights, count: len(temperatures), size: size}
}

// BlockSums returns for each column the sum of every block's weights, leaving out those at or below its floor.
func (n *NextTokens) BlockSums(floors []float32) [][]float32 {
	return reduceColumns(n, "block sums", floors, func(weights, floors *Node) *Node {
		// Written so that a NaN is kept, and shows in the sum.
		return graph.ReduceSum(graph.Where(graph.LessOrEqual(weights, floors), graph.ZerosLike(weights), weights), 1)
	})
}

// Block returns for each column the weights in its chosen block.
func (n *NextTokens) Block(blocks []int32) [][]float32 {
	return reduceColumns(n, "block", blocks, func(weights, blocks *Node) *Node {
		all := graph.Iota(weights.Graph(), shapes.Make(blocks.DType(), weights.Shape().Dimensions...), 0)
		return graph.ReduceSum(graph.Where(graph.Equal(all, blocks), weights, graph.ZerosLike(weights)), 0)
	})
}

type reducer func(weights, argument *Node) *Node

// reduceColumns runs a program on the weights and one argument for each column, and returns each column's results.
func reduceColumns[T float32 | int32](n *NextTokens, name string, arguments []T, reduce reducer) [][]float32 {
	argument := device.Upload(n.model.Devices[0], padded(arguments, n.size), 1, 1, n.size)
	result := device.Run(name, func(inputs []*Node) []*Node {
		return []*Node{graph.Transpose(reduce(inputs[0], inputs[1]), 0, 1)}
	}, n.weights, argument)[0]
	defer device.Free(argument, result)
	return slices.Collect(slices.Chunk(device.Download(result), result.Dimensions()[1]))[:n.count]
}

// Free releases the distributions.
func (n *NextTokens) Free() { device.Free(n.weights) }
