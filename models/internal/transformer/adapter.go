package transformer

import (
	"io"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/gomlx/gomlx/pkg/core/graph"

	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/safetensors"
	"github.com/marsflow/marsflow/models/internal/device"
)

// Values are named arrays on the host.
type Values map[string][]float32

// Write writes a safetensors file.
func (v Values) Write(file io.Writer, shapes map[string][]int) error {
	return safetensors.Layout{Shapes: shapes}.Write(file, func(name string) ([]float32, error) { return v[name], nil })
}

// An adapter's tensor is named by its projection, between this prefix and one of these suffixes.
const (
	adapterPrefix = "base_model.model."
	factorA       = ".lora_A.weight" // [rank, in]
	factorB       = ".lora_B.weight" // [out, rank]
)

// merged ends the name of a factor that is already in its projection's weight. A MultiLoRA needs it apart.
const merged = ".merged"

// Adapter is LoRA on every projection but those of experts: W becomes W + (alpha / rank)·B·A.
// Its tensors have the names that PEFT gives them.
type Adapter struct {
	Shapes map[string][]int
	Values Values
	scale  float32
}

// Projections lists those that an adapter covers, with their weights' shapes.
func (c Config) Projections() map[string][]int {
	adapted := slices.Concat(preAttention.projections, postAttention.projections)
	if c.Experts > 0 {
		adapted = append(slices.Clone(preAttention.projections), outProjection)
	}
	projections, shapes := map[string][]int{}, c.layerShapes()
	for index := range c.Layers {
		for _, projection := range adapted {
			projections[layerPrefix(index)+projection] = shapes[projection+".weight"]
		}
	}
	return projections
}

// NewAdapter returns an adapter on some projections, with shapes and no values: Initialize or Read fills it.
func NewAdapter(projections map[string][]int, rank int, alpha float64) *Adapter {
	a := &Adapter{Shapes: map[string][]int{}, scale: float32(alpha / float64(rank))}
	for projection, weight := range projections {
		name := adapterPrefix + projection
		a.Shapes[name+factorA], a.Shapes[name+factorB] = []int{rank, weight[1]}, []int{weight[0], rank}
	}
	return a
}

// SplitFactor takes the name of an adapter's tensor apart: it is prefix + projection + suffix.
func SplitFactor(name string) (prefix, projection, suffix string) {
	for _, suffix := range []string{factorA, factorB} {
		if strings.HasPrefix(name, adapterPrefix) && strings.HasSuffix(name, suffix) {
			return adapterPrefix, strings.TrimSuffix(strings.TrimPrefix(name, adapterPrefix), suffix), suffix
		}
	}
	return "", name, ""
}

// Initialize draws A as PEFT does and sets B to 0, which leaves the model as it is.
func (a *Adapter) Initialize(seed uint64) {
	a.Values = Values{}
	for name, shape := range a.Shapes {
		values := make([]float32, shape[0]*shape[1])
		if strings.HasSuffix(name, factorA) {
			stream, bound := rl.Seed(seed, name), 1/math.Sqrt(float64(shape[1]))
			for i := range values {
				values[i] = float32((2*rl.Draw(stream, i) - 1) * bound)
			}
		}
		a.Values[name] = values
	}
}

// Read fills the adapter from a safetensors file.
func (a *Adapter) Read(file io.Reader) error {
	a.Values = Values{}
	keep := func(name string, values []float32) { a.Values[name] = slices.Clone(values) }
	return safetensors.Walk([]io.Reader{file}, a.Shapes, keep)
}

// factors returns A of a projection, and B with the scale multiplied in. The rank is 0 if the adapter leaves it alone.
func (a *Adapter) factors(projection string) (down, up []float32, rank int) {
	name := adapterPrefix + projection
	if a.Shapes[name+factorA] == nil {
		return nil, nil, 0
	}
	up = slices.Clone(a.Values[name+factorB])
	for i := range up {
		up[i] *= a.scale
	}
	return a.Values[name+factorA], up, a.Shapes[name+factorA][0]
}

// AddTo merges the adapter into one of a model's tensors, on the host.
func (a *Adapter) AddTo(name string, weight []float32) {
	down, up, rank := a.factors(strings.TrimSuffix(name, ".weight"))
	for i, factor := range up {
		width := len(down) / rank
		row := weight[i/rank*width:][:width]
		for j, value := range down[i%rank*width:][:width] {
			row[j] += factor * value
		}
	}
}

// With returns the models with an adapter, which share their other tensors with c.
//
// In float32 the adapter is added into the weights, so that no token pays for it.
// In bfloat16 it stays beside them, because rounding the sum would lose small updates.
func (c Copies) With(a *Adapter) Copies { return c.with(a, !c[0].Half) }

// Unmerged is With for a few tokens, which are not worth a copy of the weights.
func (c Copies) Unmerged(a *Adapter) Copies { return c.with(a, false) }

func (c Copies) with(adapter *Adapter, merge bool) Copies {
	projections := slices.Sorted(maps.Keys(c[0].Projections()))
	adapted := c.derive(projections, func(m *Model, projection string) map[string]*Tensor {
		down, up, rank := adapter.factors(projection)
		a := device.Upload(m.deviceOf(projection), down, rank, len(down)/rank)
		b := device.Upload(m.deviceOf(projection), up, len(up)/rank, rank)
		if !merge {
			return map[string]*Tensor{projection + factorA: a, projection + factorB: b}
		}
		sum := device.Run("merge", func(inputs []*Node) []*Node {
			return []*Node{graph.Add(inputs[0], product("or,ri->oi", inputs[2], inputs[1]))}
		}, m.weights[projection+".weight"], a, b)[0]
		return map[string]*Tensor{
			projection + ".weight": sum, projection + factorA + merged: a, projection + factorB + merged: b,
		}
	})
	for i, m := range adapted {
		m.base = c[i]
	}
	return adapted
}

// factorGradients differentiates B·A·x, for inputs x and output gradients dy, without forming dy·xᵀ.
func factorGradients(a, b, x, dy *Node) (dA, dB *Node) {
	dA = product("it,rt->ir", x, product("ro,ot->rt", graph.Transpose(b, 0, 1), dy))
	dB = product("ot,rt->or", dy, product("ri,it->rt", a, x))
	return graph.Transpose(dA, 0, 1), dB
}
