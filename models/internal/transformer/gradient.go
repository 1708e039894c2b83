package transformer

import (
	"maps"
	"slices"

	"github.com/gomlx/gomlx/pkg/core/dtypes"

	"github.com/marsflow/marsflow/models/internal/device"
)

// Gradient adds up, over a model's backward passes, the gradient of its adapter or of all its weights.
type Gradient struct {
	sums    map[string]*Tensor
	factors map[string]*Tensor // the adapter's; nil if every weight is trained
	scale   float32
}

// NewGradient starts at zero. The adapter is the one that the model was given, or nil to train every weight.
func (m *Model) NewGradient(a *Adapter) *Gradient {
	g := &Gradient{sums: map[string]*Tensor{}, scale: 1}
	if a == nil {
		g.startAtZero(m, m.Shapes())
		return g
	}
	g.factors, g.scale = map[string]*Tensor{}, a.scale
	for name, shape := range a.Shapes {
		g.factors[name] = device.Upload(m.deviceOf(name), a.Values[name], shape...)
	}
	g.startAtZero(m, a.Shapes)
	return g
}

func (g *Gradient) startAtZero(m *Model, shapes map[string][]int) {
	for _, name := range slices.Sorted(maps.Keys(shapes)) {
		g.sums[name] = m.zeros(name, dtypes.Float32, shapes[name])[0]
	}
}

func (g *Gradient) everyWeight() bool { return g.factors == nil }

func (g *Gradient) replace(names []string, sums []*Tensor) {
	for i, name := range names {
		device.Free(g.sums[name])
		g.sums[name] = sums[i]
	}
}

// AddAndFree adds in the gradient of another copy of the model, and frees that.
func (g *Gradient) AddAndFree(other *Gradient) {
	for name, sum := range g.sums {
		g.sums[name] = addTo(sum, other.sums[name])
		other.FreeTensor(name)
	}
}

// Download returns the gradient of one tensor.
func (g *Gradient) Download(name string) []float32 {
	values := device.Download(g.sums[name])
	for i := range values {
		values[i] *= g.scale
	}
	return values
}

// FreeTensor releases one tensor's part.
func (g *Gradient) FreeTensor(name string) { device.Free(g.factors[name], g.sums[name]) }

// Free releases the gradient, which may be nil.
func (g *Gradient) Free() {
	if g != nil {
		for name := range g.sums {
			g.FreeTensor(name)
		}
	}
}
