package transformer

import (
	"fmt"
	"io"
	"maps"
	"math"
	"strconv"
	"strings"

	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/shapes"

	"github.com/marsflow/marsflow/internal/safetensors"
	"github.com/marsflow/marsflow/models/internal/device"
)

// Tensor is an array on one of the model's devices.
type Tensor = device.Tensor

// Model is one version of the weights, with its layers divided among some devices. Once
// filled it never changes, so it is safe for concurrent use. Its methods panic as package device does.
type Model struct {
	Config
	Devices []*device.Device

	weights      map[string]*Tensor
	owned        []*Tensor // the others are shared with the base model
	base         *Model    // without the adapter; nil if it has none
	architecture string    // all that a program may know beyond shapes; models that agree on it share programs
}

// Copies are equal models, each on devices of its own.
type Copies []*Model

// Load reads a model's safetensors files onto each set of devices, a tensor at a time.
func Load(c Config, layout [][]*device.Device, files []io.Reader) (copies Copies, err error) {
	for _, devices := range layout {
		copies = append(copies, c.emptyModel(devices))
	}
	shapes := c.Shapes()
	set := func(name string, values []float32) { copies.Set(name, shapes[name], values) }
	if err := safetensors.Walk(files, shapes, set); err != nil {
		copies.Free()
		return nil, err
	}
	return copies, nil
}

func (c Config) emptyModel(devices []*device.Device) *Model {
	architecture := fmt.Sprint(": of ", c.Heads, c.KeyHeads, c.Epsilon, c.Half, c.TopK, c.Renormalize)
	return &Model{Config: c, Devices: devices, architecture: architecture, weights: map[string]*Tensor{}}
}

// Empty returns models on the same devices that have no weights yet.
func (c Copies) Empty() (empty Copies) {
	for _, m := range c {
		empty = append(empty, m.emptyModel(m.Devices))
	}
	return empty
}

// Set gives empty models one of their weights.
func (c Copies) Set(name string, shape []int, values []float32) {
	c.own(name, device.Upload(c[0].deviceOf(name), values, shape...).Into(c[0].dtype()))
}

// own gives every copy a weight. The first copy frees it.
func (c Copies) own(name string, weight *Tensor) {
	c[0].owned = append(c[0].owned, weight)
	for _, m := range c {
		m.weights[name] = weight.On(m.deviceOf(name))
	}
}

// derive returns models with c's weights, and those that from makes for each name. The copies divide that work.
func (c Copies) derive(names []string, from func(m *Model, name string) map[string]*Tensor) Copies {
	derived, made := c.Empty(), make([]map[string]*Tensor, len(names))
	device.Parallel(len(c), func(i int) {
		maps.Copy(derived[i].weights, c[i].weights)
		for n := i; n < len(names); n += len(c) {
			made[n] = from(c[i], names[n])
		}
	})
	for _, weights := range made {
		for name, weight := range weights {
			derived.own(name, weight)
		}
	}
	return derived
}

// Weight downloads one of the model's tensors.
func (m *Model) Weight(name string) []float32 { return device.Download(m.weights[name]) }

// Free releases the weights that this version does not share with its base.
func (c Copies) Free() {
	for _, m := range c {
		device.Free(m.owned...)
	}
}

// Place says which of so many devices holds a tensor of the model or of an adapter.
func (c Config) Place(name string, devices int) int {
	if _, rest, inLayer := strings.Cut(name, layersPrefix); inLayer {
		digits, _, _ := strings.Cut(rest, ".")
		index, _ := strconv.Atoi(digits)
		return index * devices / c.Layers
	} else if name == embeddingName || c.Tied {
		return 0
	}
	return devices - 1
}

func (m *Model) deviceOf(name string) *device.Device { return m.Devices[m.Place(name, len(m.Devices))] }

// LockDevices takes the model's devices for one computation. They are in ascending order, which prevents deadlock.
func (m *Model) LockDevices() (release func()) {
	for _, d := range m.Devices {
		d.Busy.Lock()
	}
	return func() {
		for _, d := range m.Devices {
			d.Busy.Unlock()
		}
	}
}

// run is device.Run for a program that depends on the architecture.
func (m *Model) run(name string, program device.Program, inputs ...*Tensor) []*Tensor {
	return device.Run(name+m.architecture, program, inputs...)
}

// zeros makes tensors of zeros on the device of a weight or a layer, so that none has to be uploaded.
func (m *Model) zeros(beside string, dtype dtypes.DType, dimensions ...[]int) []*Tensor {
	anchor := device.Index(m.deviceOf(beside), 0) // a program runs where its first input is
	defer device.Free(anchor)
	return device.Run(fmt.Sprint("zeros: ", dtype, dimensions), func(inputs []*Node) (zeros []*Node) {
		for _, each := range dimensions {
			zeros = append(zeros, graph.Zeros(inputs[0].Graph(), shapes.Make(dtype, each...)))
		}
		return zeros
	}, anchor)
}

// embed returns the first hidden state of some tokens, [width, size], and the
// cosines and sines of their positions, [2, headWidth/2, size].
func (m *Model) embed(tokens, positions []int32, size int) (hidden, rotation *Tensor) {
	ids := device.Upload(m.Devices[0], padded(tokens, size), size, 1)
	defer device.Free(ids)
	hidden = device.Run("embed", func(inputs []*Node) []*Node {
		return []*Node{graph.Transpose(toFloat32(graph.Gather(inputs[0], inputs[1])), 0, 1)}
	}, m.weights[embeddingName], ids)[0]

	half := m.HeadWidth / 2
	values := make([]float32, 2*half*size)
	for i, frequency := range m.frequencies() {
		for t, position := range positions {
			sin, cos := math.Sincos(float64(frequency * float32(position)))
			values[i*size+t], values[(half+i)*size+t] = float32(cos), float32(sin)
		}
	}
	return hidden, device.Upload(m.Devices[0], values, 2, half, size)
}

// embedBackward adds the gradient of the first hidden state to its tokens' rows.
func (m *Model) embedBackward(tokens []int32, dHidden *Tensor, gradient *Gradient) {
	size := dHidden.Dimensions()[1]
	ids := device.Upload(m.Devices[0], padded(tokens, size), size, 1)
	defer device.Free(ids)
	gradient.replace([]string{embeddingName}, device.Run("embed backward", func(inputs []*Node) []*Node {
		return []*Node{graph.ScatterSum(inputs[0], inputs[1], graph.Transpose(inputs[2], 0, 1), false, false)}
	}, gradient.sums[embeddingName], ids, dHidden))
}

// padded returns a copy of values with zeros up to a size.
func padded[T any](values []T, size int) []T {
	whole := make([]T, size)
	copy(whole, values)
	return whole
}
