// Package device runs GoMLX graphs on an XLA PJRT plugin, which it finds or installs.
//
// Like GoMLX, it reports failures by panicking, so that tensor code reads as
// arithmetic. Catch turns them into errors where such code is entered.
package device

import (
	"fmt"
	"runtime"
	"strconv"
	"sync"

	"github.com/gomlx/gomlx/backends"
	"github.com/gomlx/gomlx/backends/xla"
	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/shapes"
)

// Device is one processor, with the programs that have been compiled for it.
type Device struct {
	backend backends.Backend
	number  backends.DeviceNum

	// Turn is held by whoever is computing. A trainer holds it for a whole step
	// and a sampler for one token, so a waiting step goes first and is less stale.
	Turn sync.Mutex

	mu       sync.Mutex
	programs map[string]*graph.Graph
}

// Open loads a plugin that EnsurePlugin named.
func Open(plugin string) (d *Device, err error) {
	defer Catch(&err)
	keepFreedMemory()
	xla.EnableAutoInstall(plugin == gomlxPlugin)
	backend, err := xla.NewWithOptions(plugin, nil)
	if err != nil {
		return nil, fmt.Errorf("loading the XLA plugin %s: %w", plugin, err)
	}
	return &Device{backend: backend, programs: map[string]*graph.Graph{}}, nil
}

// Description names the plugin and its version.
func (d *Device) Description() string { return d.backend.Description() }

// Catch turns a panic of this package or of GoMLX into an error. It must be deferred.
func Catch(err *error) {
	switch cause := recover().(type) {
	case nil:
	case runtime.Error:
		panic(cause)
	case error:
		*err = cause
	default:
		*err = fmt.Errorf("%v", cause)
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// Tensor is an array on a device. Go's collector does not feel its size, so Free it.
type Tensor struct {
	device *Device
	buffer backends.Buffer
	shape  shapes.Shape
}

// Upload copies values, in row-major order, to a device.
func Upload[T float32 | int32](d *Device, values []T, dimensions ...int) *Tensor {
	shape := shapes.Make(dtypes.FromGenericsType[T](), dimensions...)
	buffer, err := d.backend.BufferFromFlatData(d.number, values, shape)
	check(err)
	return &Tensor{d, buffer, shape}
}

// Zeros makes a float32 tensor of zeros.
func Zeros(d *Device, dimensions ...int) *Tensor {
	return Upload(d, make([]float32, shapes.Make(dtypes.Float32, dimensions...).Size()), dimensions...)
}

// Index uploads one number, which a program can then use without being compiled for it.
func Index(d *Device, value int) *Tensor { return Upload(d, []int32{int32(value)}) }

// Download copies a tensor's values to the host.
func Download[T float32 | int32](t *Tensor) []T {
	values := make([]T, t.shape.Size())
	check(t.device.backend.BufferToFlatData(t.buffer, values))
	return values
}

// Dimensions returns the tensor's shape, which the caller must not change.
func (t *Tensor) Dimensions() []int { return t.shape.Dimensions }

// Free releases tensors. It skips nil ones, and those that it has released.
func Free(tensors ...*Tensor) {
	for _, t := range tensors {
		if t != nil && t.buffer != nil {
			check(t.device.backend.BufferFinalize(t.buffer))
			t.buffer = nil
		}
	}
}

// Program builds a graph from its inputs to its outputs.
type Program func(inputs []*graph.Node) []*graph.Node

// Run runs a program, which it compiles once for each name and set of input
// shapes. So the name must hold whatever else the graph depends on.
func (d *Device) Run(name string, program Program, inputs ...*Tensor) []*Tensor {
	buffers := make([]backends.Buffer, len(inputs))
	for i, input := range inputs {
		buffers[i] = input.buffer
	}
	results := d.compile(name, program, inputs).RunWithBuffers(buffers, make([]bool, len(inputs)), d.number)
	outputs := make([]*Tensor, len(results))
	for i, result := range results {
		shape := result.Shape()
		buffer, err := result.DonateBuffer(d.backend, d.number)
		check(err)
		outputs[i] = &Tensor{d, buffer, shape}
	}
	return outputs
}

func (d *Device) compile(name string, program Program, inputs []*Tensor) *graph.Graph {
	key := []byte(name)
	for _, input := range inputs {
		key = append(key, ';')
		for _, length := range input.shape.Dimensions {
			key = strconv.AppendInt(append(key, ','), int64(length), 10)
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if compiled, ok := d.programs[string(key)]; ok {
		return compiled
	}
	g := graph.NewGraph(d.backend, fmt.Sprint("program", len(d.programs)))
	parameters := make([]*graph.Node, len(inputs))
	for i, input := range inputs {
		parameters[i] = graph.Parameter(g, fmt.Sprint("input", i), input.shape)
	}
	g.Compile(program(parameters)...)
	d.programs[string(key)] = g
	return g
}

// Bucket rounds a length up to one of a few, because every new shape is compiled anew.
func Bucket(length int) int {
	for _, small := range []int{8, 16, 32, 48, 64} {
		if length <= small {
			return small
		}
	}
	for power := 128; ; power *= 2 {
		if length <= power {
			return power
		} else if length <= power*3/2 {
			return power * 3 / 2
		}
	}
}
