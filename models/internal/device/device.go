// Package device runs GoMLX graphs on an XLA PJRT plugin, which it finds or installs.
//
// Like GoMLX, it reports failures by panicking, so that tensor code reads as
// arithmetic. Catch turns them into errors where such code is entered.
package device

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gomlx/go-xla/pkg/pjrt"
	"github.com/gomlx/gomlx/backends"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"golang.org/x/sync/errgroup"
)

// ErrOutOfMemory means that a device had no room for a tensor or a program.
var ErrOutOfMemory = errors.New("out of device memory")

// client is a loaded plugin. A program that it has compiled runs on any of its devices.
type client struct {
	backend backends.Backend
	plugin  *pjrt.Client
	cpu     bool
	load    func(module, *pjrt.CompileConfig) executable // a test may keep the programs instead
	cache   *compilationCache

	mu            sync.Mutex
	programs      map[string]*compiled
	deterministic bool
}

// Device is one processor.
type Device struct {
	Name   string // such as cuda:0
	Memory int64  // the bytes that its tensors may take; 0 for no bound

	SaturatingTokens int // the tokens at once that keep it busy; 0 if more are always better

	// Busy is held by whoever is computing. A trainer holds it for a whole gradient
	// and a sampler for one token, so a waiting step goes first and is less stale.
	Busy sync.Mutex

	client      *client
	number      backends.DeviceNum
	allocations allocations
}

// Description names the plugin and its version.
func (d *Device) Description() string { return d.client.backend.Description() }

// IsCPU reports whether the device is a part of the CPU.
func (d *Device) IsCPU() bool { return d.client.cpu }

// Catch turns a panic of this package or of GoMLX into an error. It must be deferred.
func Catch(err *error) {
	switch cause := recover().(type) {
	case nil:
	case runtime.Error:
		panic(cause)
	case error:
		*err = classify(cause)
	default:
		*err = fmt.Errorf("%v", cause)
	}
}

// Parallel runs so many calls at once, and then passes on the first panic of any.
func Parallel(count int, work func(i int)) {
	var running errgroup.Group
	for i := range count {
		running.Go(func() (err error) {
			defer Catch(&err)
			work(i)
			return nil
		})
	}
	check(running.Wait())
}

// classify knows PJRT's RESOURCE_EXHAUSTED by its text, which is all that go-xla keeps of it.
func classify(err error) error {
	text := err.Error()
	exhausted := strings.Contains(text, "PJRT error (code=8)") || strings.Contains(text, "RESOURCE_EXHAUSTED")
	if exhausted && !errors.Is(err, ErrOutOfMemory) {
		return fmt.Errorf("%w: %v", ErrOutOfMemory, err)
	}
	return err
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// Program builds a graph from its inputs to its outputs.
type Program func(inputs []*graph.Node) []*graph.Node

// Run runs a program on the device of its first input, and brings the others there. It compiles
// once for each name and set of input shapes, so the name must hold whatever else the graph depends on.
// That goes after a colon, and what is before it is the program's kind in a profile.
func Run(name string, program Program, inputs ...*Tensor) []*Tensor {
	return Update(name, program, inputs)
}

// Update is Run on some inputs and then some state, which must be on the program's device and have no copy.
// The state is freed: the program's last outputs take over its memory, so what they do not change is not copied.
func Update(name string, program Program, inputs []*Tensor, state ...*Tensor) []*Tensor {
	inputs = append(slices.Clip(inputs), state...)
	d := inputs[0].device
	shared := func(t *Tensor) bool { return t.device != d || t.source != nil || len(t.copies) > 0 }
	if slices.ContainsFunc(state, shared) {
		panic(fmt.Errorf("the program %q would write over a tensor that is shared between devices", name))
	}
	buffers, donated := make([]*pjrt.Buffer, len(inputs)), make([]bool, len(inputs))
	for i, input := range inputs {
		buffers[i] = input.On(d).buffer.(*pjrt.Buffer)
		donated[i] = i >= len(inputs)-len(state)
	}
	executable := d.client.compile(name, program, inputs, len(state))
	start := time.Now()
	results, err := executable.execute(buffers, donated, d.number)
	executable.spent.Add(int64(time.Since(start)))
	executable.launches.Add(1)
	runtime.KeepAlive(inputs)
	check(err)
	Free(state...)
	outputs := make([]*Tensor, len(results))
	for i, shape := range executable.outputs {
		outputs[i] = d.track(results[i], shape)
	}
	d.checkMemoryLimit()
	return outputs
}

// Bucket rounds a length up to one of a few, because every new shape is compiled anew.
func Bucket(length int) int {
	for _, small := range []int{8, 16, 32, 48, 64, 96} {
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
