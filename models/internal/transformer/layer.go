package transformer

import (
	"math"
	"slices"

	"github.com/gomlx/gomlx/pkg/core/graph"
)

// Node is a value in a program that is being built.
type Node = graph.Node

// The parts of a layer, named as in its weights.
const (
	attentionNorm   = "input_layernorm"
	queryProjection = "self_attn.q_proj"
	keyProjection   = "self_attn.k_proj"
	valueProjection = "self_attn.v_proj"
	queryNorm       = "self_attn.q_norm"
	keyNorm         = "self_attn.k_norm"
	outProjection   = "self_attn.o_proj"
	mlpNorm         = "post_attention_layernorm"
	gateProjection  = "mlp.gate_proj"
	upProjection    = "mlp.up_proj"
	downProjection  = "mlp.down_proj"
)

// layer is one layer's weights inside a program.
type layer struct {
	Config
	weights  map[string]*Node
	multiply func(projection string, x *Node) *Node
}

// preAttention is a layer up to its attention.
var preAttention = stage{
	name:           "enter",
	projections:    []string{queryProjection, keyProjection, valueProjection},
	norms:          []string{attentionNorm, queryNorm, keyNorm},
	differentiable: 1,
	castOutputs:    true,
	build: func(l layer, inputs []*Node) []*Node {
		hidden := inputs[0]   // [width, tokens]
		rotation := inputs[1] // [2, headWidth/2, tokens]
		normed := l.norm(attentionNorm, hidden, 0)
		heads := func(projection string, count int) *Node { // [count, headWidth, tokens]
			return graph.Reshape(l.project(projection, normed), count, l.HeadWidth, -1)
		}
		queries := rotate(l.norm(queryNorm, heads(queryProjection, l.Heads), 1), rotation)
		keys := rotate(l.norm(keyNorm, heads(keyProjection, l.KeyHeads), 1), rotation)
		values := heads(valueProjection, l.KeyHeads)

		queries = graph.DivScalar(queries, math.Sqrt(float64(l.HeadWidth)))
		queries = graph.Reshape(queries, l.KeyHeads, l.Heads/l.KeyHeads, l.HeadWidth, -1)
		return []*Node{
			graph.Transpose(queries, 1, 2), // [keyHeads, headWidth, heads per key, tokens]
			graph.Transpose(keys, 1, 2),    // [keyHeads, tokens, headWidth]
			values,                         // [keyHeads, headWidth, tokens]
		}
	},
}

// postAttention is a layer after its attention.
var postAttention = stage{
	name:           "leave",
	projections:    []string{outProjection, gateProjection, upProjection, downProjection},
	norms:          []string{mlpNorm},
	differentiable: 2,
	build: func(l layer, inputs []*Node) []*Node {
		hidden := l.addAttended(inputs[0], inputs[1])
		normed := l.norm(mlpNorm, hidden, 0)
		return []*Node{graph.Add(hidden, l.mlp(gateProjection, upProjection, downProjection, normed))}
	},
}

// addAttended adds attention's output to a hidden state. It has the queries' shape, or in decoding a row per token.
func (l layer) addAttended(hidden, attended *Node) *Node {
	if tokens := hidden.Shape().Dim(1); attended.Rank() == 2 {
		attended = graph.Transpose(resize(attended, 0, tokens), 0, 1)
		attended = graph.Reshape(attended, l.KeyHeads, l.HeadWidth, -1, tokens)
	}
	attended = graph.Reshape(graph.Transpose(attended, 1, 2), l.Heads*l.HeadWidth, -1)
	return graph.Add(hidden, l.project(outProjection, attended))
}

func (l layer) mlp(gate, up, down string, x *Node) *Node {
	gateOutput, upOutput := l.project(gate, x), l.project(up, x)
	return l.project(down, graph.Mul(graph.Mul(gateOutput, graph.Sigmoid(gateOutput)), upOutput))
}

// apply is W·x, plus B·A·x for an adapter that is not merged in.
func (l layer) apply(projection string, x *Node) *Node {
	y := product("oi,it->ot", l.weights[projection+".weight"], x)
	if a, b := l.weights[projection+factorA], l.weights[projection+factorB]; a != nil {
		down := product("ri,it->rt", a, x)
		if mask := l.weights[rankMask]; mask != nil {
			down = graph.Mul(down, mask)
		}
		y = graph.Add(y, product("or,rt->ot", b, down))
	}
	return y
}

func (l layer) applyTransposed(projection string, dy *Node) *Node {
	dx := transposedProduct(l.weights[projection+".weight"], l.weights[projection+".weight"+transposed], dy)
	if a, b := l.weights[projection+factorA], l.weights[projection+factorB]; a != nil {
		dx = graph.Add(dx, product("ri,rt->it", a, product("or,ot->rt", b, dy)))
	}
	return dx
}

func (l layer) project(projection string, x *Node) *Node {
	y := l.multiply(projection, x)
	if bias, ok := l.weights[projection+".bias"]; ok {
		y = graph.Add(y, graph.Reshape(bias, -1, 1))
	}
	return y
}

// norm applies a named norm, if the architecture has it.
func (l layer) norm(name string, x *Node, axis int) *Node {
	if scale, ok := l.weights[name+".weight"]; ok {
		return l.rmsNorm(x, scale, axis)
	}
	return x
}

func (c Config) rmsNorm(x, scale *Node, axis int) *Node {
	along := slices.Repeat([]int{1}, x.Rank())
	along[axis] = -1
	meanSquare := graph.ReduceAndKeep(graph.Square(x), graph.ReduceMean, axis)
	inverse := graph.Reciprocal(graph.Sqrt(graph.AddScalar(meanSquare, c.Epsilon))) // Rsqrt has no gradient
	return graph.Mul(graph.Mul(x, inverse), graph.Reshape(scale, along...))
}

// rotate turns the two halves of each head, [heads, headWidth, tokens], by their position's angles.
func rotate(x, rotation *Node) *Node {
	half := rotation.Shape().Dim(1)
	cos, sin := span(rotation, 0, 0, 1), span(rotation, 0, 1, 2)
	first, second := span(x, 1, 0, half), span(x, 1, half, 2*half)
	return graph.Concatenate([]*Node{
		graph.Sub(graph.Mul(first, cos), graph.Mul(second, sin)),
		graph.Add(graph.Mul(second, cos), graph.Mul(first, sin)),
	}, 1)
}
