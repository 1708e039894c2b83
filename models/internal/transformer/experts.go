package transformer

import (
	"fmt"
	"math"
	"slices"

	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/shapes"

	"github.com/marsflow/marsflow/models/internal/device"
)

// The parts of a mixture of experts. An expert's are named after its own prefix.
const (
	router     = "mlp.gate"
	expertGate = "gate_proj"
	expertUp   = "up_proj"
	expertDown = "down_proj"
)

func expertPrefix(layer string, index int) string {
	return fmt.Sprintf("%smlp.experts.%d.", layer, index)
}

// route takes the place of postAttention in a mixture of experts. It stops once the router has chosen.
var route = stage{
	name:           "route",
	projections:    []string{outProjection, router},
	norms:          []string{mlpNorm},
	differentiable: 2,
	build: func(l layer, inputs []*Node) []*Node {
		hidden := l.addAttended(inputs[0], inputs[1])
		normed := l.norm(mlpNorm, hidden, 0)
		return []*Node{hidden, normed, l.gates(l.project(router, normed))}
	},
}

// gates turns a router's logits, [experts, tokens], into each expert's weight, which is 0 unless it is chosen.
func (c Config) gates(logits *Node) *Node {
	remaining := graph.StopGradient(logits)
	ids := graph.Iota(logits.Graph(), shapes.Make(dtypes.Int32, logits.Shape().Dimensions...), 0)
	highest := func(x *Node) *Node { return graph.ReduceAndKeep(x, graph.ReduceMax, 0) }
	weights := graph.Exp(graph.Sub(logits, highest(remaining)))
	var chosen *Node
	for range c.TopK {
		tied := graph.Equal(remaining, highest(remaining))
		best := graph.Equal(ids, highest(graph.Where(tied, ids, graph.ZerosLike(ids))))
		chosen = fold(graph.LogicalOr, chosen, best)
		remaining = graph.Where(best, graph.AddScalar(graph.ZerosLike(remaining), -math.MaxFloat32), remaining)
	}
	gates := graph.Mul(weights, graph.StopGradient(graph.ConvertDType(chosen, dtypes.Float32)))
	if c.Renormalize {
		weights = gates
	}
	return graph.Div(gates, graph.ReduceAndKeep(weights, graph.ReduceSum, 0))
}

// expert adds one expert's share to the hidden state. It multiplies only the tokens that chose it.
var expert = stage{
	name:           "expert",
	projections:    []string{expertGate, expertUp, expertDown},
	differentiable: 2,
	build: func(l layer, inputs []*Node) []*Node {
		normed, gates, hidden := inputs[0], inputs[1], inputs[2] // [width, tokens], [experts, tokens], [width, tokens]
		routing, tokens := inputs[3], normed.Shape().Dim(1)
		index, columnOf := span(routing, 0, 0, 1), span(routing, 0, 1, 1+tokens)
		picked := span(routing, 0, 1+tokens, routing.Shape().Dim(0))
		results := columns(l.mlp(expertGate, expertUp, expertDown, columns(normed, picked)), columnOf)
		return []*Node{graph.Add(hidden, graph.Mul(results, graph.Gather(gates, graph.Reshape(index, 1, 1))))}
	},
}

// expertCall is one expert's run on the tokens that chose it.
type expertCall struct {
	prefix   string
	routing  *Tensor // the expert's index, each token's index among those that chose it, and those tokens
	products []*Tensor
}

// mlpActivations are what the backward pass of a layer's second half needs.
type mlpActivations struct {
	products      []*Tensor
	normed, gates *Tensor // only with experts
	calls         []expertCall
}

func (a mlpActivations) free() {
	device.Free(a.products...)
	device.Free(a.normed, a.gates)
	for _, call := range a.calls {
		device.Free(call.products...)
		device.Free(call.routing)
	}
}

// mlpForward runs a layer after its attention, on so many tokens and their padding.
func (m *Model) mlpForward(prefix string, mode mode, hidden, attended *Tensor, tokens int) (*Tensor, mlpActivations) {
	if m.Experts == 0 {
		outputs, products := m.forward(postAttention, prefix, mode, hidden, attended)
		return outputs[0], mlpActivations{products: products}
	}
	outputs, products := m.forward(route, prefix, mode, hidden, attended)
	hidden = outputs[0]
	a := mlpActivations{products: products, normed: outputs[1], gates: outputs[2]}
	gates, size := device.Download(a.gates), hidden.Dimensions()[1]
	for index := range m.Experts {
		columnOf, picked := make([]int32, size), []int32(nil)
		for token, gate := range gates[index*size:][:tokens] {
			if gate != 0 {
				columnOf[token] = int32(len(picked))
				picked = append(picked, int32(token))
			}
		}
		if len(picked) == 0 {
			continue
		}
		routing := slices.Concat([]int32{int32(index)}, columnOf, padded(picked, device.Bucket(len(picked))))
		call := expertCall{prefix: expertPrefix(prefix, index)}
		call.routing = device.Upload(m.deviceOf(prefix), routing, len(routing))
		outputs, call.products = m.forward(expert, call.prefix, mode, a.normed, a.gates, hidden, call.routing)
		a.calls = append(a.calls, call)
		device.Free(hidden)
		hidden = outputs[0]
	}
	return hidden, a
}

// mlpBackward returns the gradients of the hidden state and the attention that mlpForward was given.
func (m *Model) mlpBackward(prefix string, a activations, dHidden *Tensor, gradient *Gradient) []*Tensor {
	inputs, dOutputs, mlp := []*Tensor{a.hidden, a.attention[0]}, []*Tensor{dHidden}, a.mlp
	if m.Experts == 0 {
		return m.backward(postAttention, prefix, inputs, mlp.products, dOutputs, gradient)
	}
	zeros := m.zeros(prefix, dtypes.Float32, mlp.normed.Dimensions(), mlp.gates.Dimensions())
	dNormed, dGates := zeros[0], zeros[1]
	for _, call := range mlp.calls {
		// An expert only adds to the hidden state, so any will do for the one that it was given.
		given := []*Tensor{mlp.normed, mlp.gates, a.hidden, call.routing}
		dGiven := m.backward(expert, call.prefix, given, call.products, dOutputs, gradient)
		dNormed, dGates = addTo(dNormed, dGiven[0]), addTo(dGates, dGiven[1])
		device.Free(dGiven...)
	}
	defer device.Free(dNormed, dGates)
	return m.backward(route, prefix, inputs, mlp.products, append(dOutputs, dNormed, dGates), gradient)
}
