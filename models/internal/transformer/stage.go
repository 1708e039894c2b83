package transformer

import (
	"slices"

	"github.com/gomlx/gomlx/pkg/core/graph"

	"github.com/marsflow/marsflow/models/internal/device"
)

// stage is a part of a layer in which every token is on its own.
type stage struct {
	name        string
	projections []string // in the order in which build uses them
	norms       []string
	build       func(l layer, inputs []*Node) []*Node
}

// stageWeights returns the tensors of a layer that a stage reads, and their names.
func (m *Model) stageWeights(s stage, index int) (names []string, tensors []*Tensor) {
	for _, part := range slices.Concat(s.projections, s.norms) {
		for _, name := range []string{part + ".weight", part + ".bias"} {
			if tensor, ok := m.layers[index][name]; ok {
				names, tensors = append(names, name), append(tensors, tensor)
			}
		}
	}
	return names, tensors
}

// queue hands out a program's inputs in the order in which they were passed.
type queue []*Node

func (q *queue) take(count int) []*Node {
	taken := (*q)[:count]
	*q = (*q)[count:]
	return taken
}

func (q *queue) takeLayer(c Config, names []string) layer {
	l := layer{Config: c, weights: map[string]*Node{}}
	for i, weight := range q.take(len(names)) {
		l.weights[names[i]] = weight
	}
	return l
}

// forward runs a stage of one layer. It also returns the result of each
// projection, which spares backward from computing them again.
func (m *Model) forward(s stage, index int, inputs ...*Tensor) (outputs, products []*Tensor) {
	names, weights := m.stageWeights(s, index)
	results := m.run(s.name, func(nodes []*Node) []*Node {
		rest := queue(nodes)
		l := rest.takeLayer(m.Config, names)
		var products []*Node
		l.multiply = func(projection string, x *Node) *Node {
			products = append(products, graph.Einsum("oi,it->ot", l.weights[projection+".weight"], x))
			return products[len(products)-1]
		}
		outputs := s.build(l, rest)
		return append(products, outputs...)
	}, slices.Concat(weights, inputs)...)
	return results[len(s.projections):], results[:len(s.projections)]
}

// backward returns the gradients of a stage's two inputs from those of its
// outputs, and adds the adapter's share to a gradient.
//
// GoMLX differentiates a matrix product as a broadcast and a sum, which is 20
// times too slow. So it never sees one: the saved products are inputs here.
// From the last to the first, it gives the gradient dy of a product W·x, and the
// objective gains the term x·(Wᵀ·dy), which hands that gradient on to x.
func (m *Model) backward(s stage, index int, inputs, products, byOutputs []*Tensor, gradient *Gradient) []*Tensor {
	names, weights := m.stageWeights(s, index)
	factors, sums := gradient.of(index, s.projections)
	results := m.run(s.name+" backward", func(nodes []*Node) []*Node {
		rest := queue(nodes)
		l := rest.takeLayer(m.Config, names)
		inputs, products, byOutputs := rest.take(len(inputs)), rest.take(len(products)), rest.take(len(byOutputs))
		factors, sums := rest.take(len(factors)), slices.Clone(rest.take(len(sums)))

		var operands []*Node
		l.multiply = func(_ string, x *Node) *Node {
			operands = append(operands, x)
			return products[len(operands)-1]
		}
		objective := graph.ScalarZero(inputs[0].Graph(), inputs[0].DType())
		pull := func(x, by *Node) {
			objective = graph.Add(objective, graph.ReduceAllSum(graph.Mul(x, graph.StopGradient(by))))
		}
		for i, output := range s.build(l, inputs) {
			pull(output, byOutputs[i])
		}
		for i, x := range slices.Backward(operands) {
			dy := graph.Gradient(objective, products[i])[0]
			pull(x, graph.Einsum("oi,ot->it", l.weights[s.projections[i]+".weight"], dy))
			byA, byB := factorGradients(factors[2*i], factors[2*i+1], x, dy)
			sums[2*i], sums[2*i+1] = graph.Add(sums[2*i], byA), graph.Add(sums[2*i+1], byB)
		}
		return append(sums, graph.Gradient(objective, inputs...)...)
	}, slices.Concat(weights, inputs, products, byOutputs, factors, sums)...)
	gradient.replace(index, s.projections, results[:len(sums)])
	device.Free(products...)
	return results[len(sums):]
}
