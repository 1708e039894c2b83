package transformer

import (
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/gomlx/gomlx/pkg/core/graph"

	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/models/internal/device"
	"github.com/marsflow/marsflow/models/internal/safetensors"
)

// Values are named arrays on the host.
type Values map[string][]float32

// ReadValues reads the tensors of the given shapes from a safetensors file.
func ReadValues(file io.Reader, shapes map[string][]int) (Values, error) {
	values := Values{}
	return values, readAll(shapes, []io.Reader{file}, func(t safetensors.Tensor) { values[t.Name] = slices.Clone(t.Values) })
}

// Write writes a safetensors file.
func (v Values) Write(file io.Writer, shapes map[string][]int) error {
	return safetensors.Write(file, shapes, func(name string) ([]float32, error) { return v[name], nil })
}

// Adapter is LoRA on every projection: W becomes W + (alpha / rank)·B·A.
// Its tensors have the names that PEFT gives them.
type Adapter struct {
	Shapes map[string][]int
	Values Values
	scale  float32
}

func factorNames(index int, projection string) []string {
	prefix := "base_model.model." + layerName(index, projection)
	return []string{prefix + ".lora_A.weight", prefix + ".lora_B.weight"}
}

var projections = slices.Concat(enter.projections, leave.projections)

// NewAdapter returns an adapter with shapes and no values: Initialize or Read fills it.
func (c Config) NewAdapter(rank int, alpha float64) *Adapter {
	a := &Adapter{Shapes: map[string][]int{}, scale: float32(alpha / float64(rank))}
	shapes := c.layerShapes()
	for index := range c.Layers {
		for _, projection := range projections {
			names, weight := factorNames(index, projection), shapes[projection+".weight"]
			a.Shapes[names[0]], a.Shapes[names[1]] = []int{rank, weight[1]}, []int{weight[0], rank}
		}
	}
	return a
}

// Initialize draws A as PEFT does and sets B to 0, which leaves the model as it is.
func (a *Adapter) Initialize(seed uint64) {
	a.Values = Values{}
	for name, shape := range a.Shapes {
		values := make([]float32, shape[0]*shape[1])
		if strings.HasSuffix(name, ".lora_A.weight") {
			stream, bound := rl.Seed(seed, name), 1/math.Sqrt(float64(shape[1]))
			for i := range values {
				values[i] = float32((2*rl.Draw(stream, i) - 1) * bound)
			}
		}
		a.Values[name] = values
	}
}

// Read fills the adapter from a safetensors file.
func (a *Adapter) Read(file io.Reader) (err error) {
	a.Values, err = ReadValues(file, a.Shapes)
	return err
}

// Merge returns the model with an adapter added into its weights, so that no
// token pays for the adapter. The result shares the other tensors with m.
func (m *Model) Merge(a *Adapter) *Model {
	merged := *m
	merged.layers, merged.owned = nil, nil
	for index, weights := range m.layers {
		weights = maps.Clone(weights)
		for _, projection := range projections {
			inputs := []*Tensor{weights[projection+".weight"]}
			for _, name := range factorNames(index, projection) {
				inputs = append(inputs, device.Upload(m.Device, a.Values[name], a.Shapes[name]...))
			}
			sum := m.run(fmt.Sprint("merge ", a.scale), func(inputs []*Node) []*Node {
				return []*Node{graph.Add(inputs[0], graph.Einsum("or,ri->oi", graph.MulScalar(inputs[2], a.scale), inputs[1]))}
			}, inputs...)[0]
			device.Free(inputs[1:]...)
			weights[projection+".weight"], merged.owned = sum, append(merged.owned, sum)
		}
		merged.layers = append(merged.layers, weights)
	}
	return &merged
}

// Gradient adds up the gradient of an adapter over backward passes of the model that it is merged into.
type Gradient struct {
	factors, sums map[string]*Tensor
	scale         float32
}

// NewGradient starts at zero.
func (m *Model) NewGradient(a *Adapter) *Gradient {
	g := &Gradient{factors: map[string]*Tensor{}, sums: map[string]*Tensor{}, scale: a.scale}
	for name, shape := range a.Shapes {
		g.factors[name] = device.Upload(m.Device, a.Values[name], shape...)
		g.sums[name] = device.Zeros(m.Device, shape...)
	}
	return g
}

// factorGradients differentiates B·A·x, for inputs x and output gradients dy, without forming dy·xᵀ.
func factorGradients(a, b, x, dy *Node) (byA, byB *Node) {
	byA = graph.Einsum("it,rt->ir", x, graph.Einsum("or,ot->rt", b, dy))
	byB = graph.Einsum("ot,rt->or", dy, graph.Einsum("ri,it->rt", a, x))
	return graph.Transpose(byA, 0, 1), byB
}

// of returns A and B of each projection in turn, and their sums so far.
func (g *Gradient) of(index int, projections []string) (factors, sums []*Tensor) {
	for _, projection := range projections {
		for _, name := range factorNames(index, projection) {
			factors, sums = append(factors, g.factors[name]), append(sums, g.sums[name])
		}
	}
	return factors, sums
}

func (g *Gradient) replace(index int, projections []string, sums []*Tensor) {
	for i, projection := range projections {
		for j, name := range factorNames(index, projection) {
			device.Free(g.sums[name])
			g.sums[name] = sums[2*i+j]
		}
	}
}

// Values downloads the gradient.
func (g *Gradient) Values() Values {
	values := Values{}
	for name, sum := range g.sums {
		values[name] = device.Download[float32](sum)
		for i := range values[name] {
			values[name][i] *= g.scale
		}
	}
	return values
}

// Free releases the gradient.
func (g *Gradient) Free() {
	for name := range g.sums {
		device.Free(g.factors[name], g.sums[name])
	}
}
