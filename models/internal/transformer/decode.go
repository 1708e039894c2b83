package transformer

import (
	"fmt"
	"slices"

	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/shapes"

	"github.com/marsflow/marsflow/models/internal/device"
)

// SubBatch is a few sequences of a decoding step that share a KV cache. The cache has two parts.
type SubBatch struct {
	SequenceIDs []int32  // of each of its tokens; below Generated.Sequences
	Prefilled   *KVCache // what the sequences were given, in which common prefixes share slots
	Generated   *KVCache // what each has generated since, in slots that no other reads
	Slot        int      // of Generated, to which the step's tokens go

	AttendsPrefilled, AttendsGenerated func(sequenceID, slot int) bool
}

// Step is one token for each of many sequences, in the order of their sub-batches.
type Step struct {
	Tokens, Positions []int32
	Temperatures      []float32
	SubBatches        []SubBatch
	// PaddedRows is a round number with room for the step's tokens and one more sub-batch.
	// Attention is compiled for it, and so not again for every size of batch.
	PaddedRows int
}

// Decode adds a step's tokens to their KV caches, and returns the distributions of the next ones.
func (m *Model) Decode(step Step) *NextTokens {
	hidden, rotation := m.embed(step.Tokens, step.Positions, device.Bucket(len(step.Tokens)))
	defer func() { device.Free(hidden, rotation) }()
	attention := m.prepareAttention(step.SubBatches)
	defer attention.free()

	enter := preAttentionInRows(step.PaddedRows)
	var entered []*Tensor // the outputs of enter, if the layer before has made them already
	for index := range m.Layers {
		prefix := layerPrefix(index)
		if entered == nil {
			entered, _ = m.forward(enter, prefix, keepNothing, hidden, rotation)
		}
		before, qkv := hidden, entered[0]
		attended := attention.run(index, qkv, entered[1])
		if m.Experts == 0 && index+1 < m.Layers && m.deviceOf(prefix) == m.deviceOf(layerPrefix(index+1)) {
			outputs := m.leaveAndEnter(index, enter, hidden, attended, rotation)
			hidden, entered = outputs[0], outputs[1:]
		} else {
			var activations mlpActivations
			hidden, activations = m.mlpForward(prefix, keepNothing, hidden, attended, len(step.Tokens))
			activations.free()
			entered = nil
		}
		device.Free(before, qkv, attended)
	}
	return m.nextTokens(hidden, step.Temperatures)
}

// leaveAndEnter runs all that lies between the attention of a dense layer and that of the next, in one launch.
// It returns the hidden state between the layers, and then the outputs of enter.
func (m *Model) leaveAndEnter(index int, enter stage, hidden, attended, rotation *Tensor) []*Tensor {
	leaving, ofThis := m.stageWeights(postAttention, layerPrefix(index))
	entering, ofNext := m.stageWeights(enter, layerPrefix(index+1))
	return m.run(fmt.Sprint("leave and ", enter.name, leaving, entering), func(nodes []*Node) []*Node {
		rest := queue(nodes)
		ofThis, ofNext := rest.takeNamed(leaving), rest.takeNamed(entering)
		left, _ := m.build(postAttention, ofThis, rest.take(2))
		entered, _ := m.build(enter, ofNext, []*Node{left[0], rest[0]})
		return append(left, entered...)
	}, slices.Concat(ofThis, ofNext, []*Tensor{hidden, attended, rotation})...)
}

// preAttentionInRows is preAttention with a row for each token, from which a sub-batch can pick its own.
// It returns their queries, keys and values side by side, and rows of zeros for their attention.
func preAttentionInRows(rows int) stage {
	s := preAttention
	s.name, s.castOutputs = fmt.Sprint(s.name, ": rows ", rows), false
	s.build = func(l layer, inputs []*Node) []*Node {
		parts := preAttention.build(l, inputs)
		parts[1] = graph.Transpose(parts[1], 1, 2) // so that the keys too have their tokens last
		for i, part := range parts {
			parts[i] = graph.Reshape(part, -1, inputs[0].Shape().Dim(1))
		}
		qkv := graph.ConvertDType(graph.Transpose(graph.Concatenate(parts, 0), 0, 1), l.dtype())
		attended := shapes.Make(dtypes.Float32, rows, l.Heads*l.HeadWidth)
		return []*Node{resize(qkv, 0, rows), graph.Zeros(qkv.Graph(), attended)}
	}
	return s
}
