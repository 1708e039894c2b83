package transformer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gomlx/gomlx/pkg/core/graph"

	"github.com/marsflow/marsflow/models/internal/device"
)

// stage is a part of a layer that treats each token separately: anything but attention.
type stage struct {
	name           string   // the program's kind, in the profile that marsflow bench prints
	projections    []string // in the order in which build uses them
	norms          []string
	differentiable int  // how many of its inputs, from the first, have gradients
	castOutputs    bool // its outputs are only ever multiplied, and so can have the dtype of the weights
	build          func(l layer, inputs []*Node) []*Node
}

// stageWeights returns the tensors that a stage reads, and their names after the prefix of their layer or expert.
func (m *Model) stageWeights(s stage, prefix string, more ...string) (names []string, tensors []*Tensor) {
	for _, part := range slices.Concat(s.projections, s.norms) {
		for _, suffix := range append([]string{".weight", ".bias", factorA, factorB}, more...) {
			if tensor, ok := m.weights[prefix+part+suffix]; ok {
				names, tensors = append(names, part+suffix), append(tensors, tensor)
			}
		}
	}
	if mask, ok := m.weights[rankMask]; ok {
		names, tensors = append(names, rankMask), append(tensors, mask)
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

func (q *queue) takeNamed(names []string) map[string]*Node {
	named := map[string]*Node{}
	for i, node := range q.take(len(names)) {
		if node.Rank() == 1 { // a norm or a bias
			node = toFloat32(node)
		}
		named[names[i]] = node
	}
	return named
}

// mode says whether a stage also returns the result of each projection, so that backward need not compute it.
type mode string

const (
	keepProducts mode = ": for backward "
	keepNothing  mode = ": "
)

// forward runs a stage.
func (m *Model) forward(s stage, prefix string, mode mode, inputs ...*Tensor) (outputs, products []*Tensor) {
	names, weights := m.stageWeights(s, prefix)
	results := m.run(s.name+string(mode)+strings.Join(names, " "), func(nodes []*Node) []*Node {
		rest := queue(nodes)
		weights := rest.takeNamed(names)
		outputs, products := m.build(s, weights, rest)
		if mode == keepNothing {
			return outputs
		}
		return append(products, outputs...)
	}, slices.Concat(weights, inputs)...)
	if mode == keepNothing {
		return results, nil
	}
	return results[len(s.projections):], results[:len(s.projections)]
}

// build adds a stage to a program. It also returns the result of each projection.
func (m *Model) build(s stage, weights map[string]*Node, inputs []*Node) (outputs, products []*Node) {
	l := layer{Config: m.Config, weights: weights}
	l.multiply = func(projection string, x *Node) *Node {
		y := l.apply(projection, x)
		if projection != router { // rounding could change which experts backward takes to have been chosen
			y = graph.ConvertDType(y, m.dtype())
		}
		products = append(products, y)
		return toFloat32(y)
	}
	for _, output := range s.build(l, inputs) {
		if s.castOutputs {
			output = graph.ConvertDType(output, m.dtype())
		}
		outputs = append(outputs, output)
	}
	return outputs, products
}

// trained returns those of a stage's tensors that a gradient covers: their names in the stage, and in full.
func (g *Gradient) trained(s stage, prefix string, weights []string) (names, full []string) {
	if !g.everyWeight() {
		prefix, weights = adapterPrefix+prefix, nil
		for _, projection := range s.projections {
			weights = append(weights, projection+factorA, projection+factorB)
		}
	}
	for _, name := range weights {
		if g.sums[prefix+name] != nil {
			names, full = append(names, name), append(full, prefix+name)
		}
	}
	return names, full
}

// backward returns the gradients of a stage's differentiable inputs from those of its
// outputs, and adds its weights' or its adapter's share to a gradient. It frees the products.
func (m *Model) backward(s stage, prefix string, inputs, products, dOutputs []*Tensor, gradient *Gradient) []*Tensor {
	names, weights := m.stageWeights(s, prefix, ".weight"+transposed)
	trained, full := gradient.trained(s, prefix, names)
	var sums, factors []*Tensor
	for _, name := range full {
		sums = append(sums, gradient.sums[name])
		if !gradient.everyWeight() {
			factors = append(factors, gradient.factors[name])
		}
	}
	results := m.run(fmt.Sprint(s.name, " backward: ", gradient.everyWeight(), names), func(nodes []*Node) []*Node {
		rest := queue(nodes)
		l := layer{Config: m.Config, weights: rest.takeNamed(names)}
		inputs, products, dOutputs := rest.take(len(inputs)), rest.take(len(products)), rest.take(len(dOutputs))
		objective, byProjection := s.differentiate(l, inputs, products, dOutputs)

		factors, grads := rest.takeNamed(trained[:len(factors)]), map[string]*Node{}
		for _, projection := range s.projections { // in a fixed order, so that every process builds the same program
			f := byProjection[projection]
			if a, b := projection+factorA, projection+factorB; factors[a] != nil {
				grads[a], grads[b] = factorGradients(factors[a], factors[b], f.x, f.dy)
			} else if gradient.everyWeight() {
				grads[projection+".weight"] = product("ot,it->oi", f.dy, graph.ConvertDType(f.x, m.dtype()))
			}
		}
		var results []*Node
		for i, name := range trained {
			if grads[name] == nil { // a norm or a bias
				grads[name] = graph.Gradient(objective, l.weights[name])[0]
			}
			results = append(results, graph.Add(rest[i], grads[name]))
		}
		return append(results, graph.Gradient(objective, inputs[:s.differentiable]...)...)
	}, slices.Concat(weights, inputs, products, dOutputs, factors, sums)...)
	gradient.replace(full, results)
	device.Free(products...)
	return results[len(sums):]
}

// operands are those of a projection's weight gradient: its input, and the gradient of its result.
type operands struct{ x, dy *Node }

// differentiate returns an objective whose gradients are the stage's, and the operands of each projection.
//
// GoMLX differentiates a matrix product as a broadcast and a sum, which is 20
// times too slow. So it never sees one: the saved products are inputs here.
// From the last to the first, it gives the gradient dy of a product W·x, and the
// objective gains the term x·(Wᵀ·dy), which hands that gradient on to x.
func (s stage) differentiate(l layer, inputs, saved, dOutputs []*Node) (*Node, map[string]operands) {
	var objective *Node
	var xs, products []*Node
	l.multiply = func(_ string, x *Node) *Node {
		xs, products = append(xs, x), append(products, toFloat32(saved[len(products)]))
		return products[len(products)-1]
	}
	for i, output := range s.build(l, inputs) {
		objective = fold(graph.Add, objective, surrogate(output, dOutputs[i]))
	}
	byProjection := map[string]operands{}
	for i, x := range slices.Backward(xs) {
		dy := graph.Gradient(objective, products[i])[0]
		objective = graph.Add(objective, surrogate(x, l.applyTransposed(s.projections[i], dy)))
		byProjection[s.projections[i]] = operands{x, dy}
	}
	return objective, byProjection
}

// surrogate is a scalar whose gradient by x is dx.
func surrogate(x, dx *Node) *Node { return graph.ReduceAllSum(graph.Mul(x, graph.StopGradient(dx))) }
