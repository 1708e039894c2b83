package device

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/gomlx/go-xla/pkg/pjrt"
	"github.com/gomlx/go-xla/pkg/stablehlo"
	"github.com/gomlx/gomlx/backends"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/shapes"
)

// compiled is a program that is ready to run. Running it through PJRT spares the queries and
// finalizers that GoMLX spends on every result, which add up in a decoding step.
type compiled struct {
	execute  executable
	kind     string
	outputs  []shapes.Shape
	spent    atomic.Int64 // nanoseconds
	launches atomic.Int64
}

// executable runs a program on one of its client's devices, and waits for it.
type executable func(inputs []*pjrt.Buffer, donated []bool, on backends.DeviceNum) ([]*pjrt.Buffer, error)

// compile returns a program whose last so many outputs are written over its last inputs.
func (c *client) compile(name string, program Program, inputs []*Tensor, updated int) *compiled {
	key := append(make([]byte, 0, 512), name...)
	for _, input := range inputs {
		key = append(key, ';', byte(input.shape.DType))
		for _, length := range input.shape.Dimensions {
			key = strconv.AppendInt(append(key, ','), int64(length), 10)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if known, ok := c.programs[string(key)]; ok {
		return known
	}
	kind, _, _ := strings.Cut(name, ":")
	m := c.trace(kind, program, inputs, updated)
	config := c.plugin.Compile().WithStableHLO(m.text)
	if c.deterministic {
		override(config, deterministicFlags)
	}
	result := &compiled{execute: c.load(m, config), kind: kind, outputs: m.outputs}
	c.programs[string(key)] = result
	return result
}

func launcher(loaded *pjrt.LoadedExecutable) executable {
	return func(inputs []*pjrt.Buffer, donated []bool, on backends.DeviceNum) ([]*pjrt.Buffer, error) {
		return loaded.Execute(inputs...).SetDonate(donated).OnDeviceByNum(int(on)).Done()
	}
}

// module is a program for inputs of known shapes, as XLA reads it.
type module struct {
	kind    string
	text    []byte // StableHLO
	outputs []shapes.Shape
}

// trace has GoMLX build a program whose last so many outputs are written over its last inputs.
func (c *client) trace(kind string, program Program, inputs []*Tensor, updated int) module {
	m := module{kind: kind}
	g := graph.NewGraph(tracer{c.backend, updated, &m.text}, kind)
	parameters := make([]*graph.Node, len(inputs))
	for i, input := range inputs {
		parameters[i] = graph.Parameter(g, fmt.Sprint("input", i), input.shape)
	}
	outputs := program(parameters)
	for _, output := range outputs {
		m.outputs = append(m.outputs, output.Shape())
	}
	g.Compile(outputs...)
	return m
}

// tracer is a back end that hands over a graph's StableHLO instead of compiling it.
// GoMLX can neither alias an input to an output, nor give XLA an option.
type tracer struct {
	backends.Backend
	updated int
	text    *[]byte
}

type tracingBuilder struct {
	backends.Builder
	tracer tracer
}

func (t tracer) Builder(name string) backends.Builder {
	return tracingBuilder{t.Backend.Builder(name), t}
}

func (b tracingBuilder) Compile() (_ backends.Executable, err error) {
	main := privateField[*stablehlo.Function](b.Main(), "fn")
	for i := 1; i <= b.tracer.updated; i++ {
		main.Inputs[len(main.Inputs)-i].Attributes = map[string]any{"tf.aliasing_output": int32(len(main.Outputs) - i)}
	}
	*b.tracer.text, err = main.Builder.Build()
	return nil, err
}

// privateField returns a pointer that a library keeps to itself, given a pointer to the struct that holds it.
func privateField[T any](holder any, name string) T {
	if field := reflect.ValueOf(holder).Elem().FieldByName(name); field.Kind() == reflect.Pointer {
		if value, ok := reflect.NewAt(field.Type().Elem(), field.UnsafePointer()).Interface().(T); ok {
			return value
		}
	}
	panic(fmt.Errorf("this version of %T keeps no %v in its field %s", holder, reflect.TypeFor[T](), name))
}
