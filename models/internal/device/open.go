package device

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/gomlx/go-xla/pkg/pjrt"
	"github.com/gomlx/gomlx/backends"
	"github.com/gomlx/gomlx/backends/xla"
	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/shapes"

	"github.com/marsflow/marsflow/internal/fault"
)

// The kinds of device.
const (
	CPU  = "cpu"
	CUDA = "cuda"
)

// Selection is some devices of one kind.
type Selection struct {
	Kind    string
	Numbers []int // ascending
}

// Select reads a list such as "cuda:0,cuda:1", in which a bare kind is its device 0. "cpu" on its own is
// the usual division of the CPU, and "auto" is every CUDA card that this process can see, or else that.
func Select(ctx context.Context, list string) (Selection, error) {
	switch list {
	case "auto":
		return autoSelect(ctx), nil
	case CPU:
		return wholeCPU(), nil
	}
	var s Selection
	for name := range strings.SplitSeq(list, ",") {
		kind, digits, numbered := strings.Cut(strings.TrimSpace(name), ":")
		number, err := strconv.Atoi(digits)
		switch {
		case kind != CPU && kind != CUDA || numbered && (err != nil || number < 0):
			return s, fault.Inputf("%q is not a device: give auto, cpu, or a list such as cuda:0,cuda:1", name)
		case s.Kind != "" && s.Kind != kind:
			return s, fault.Inputf("the devices %s are of two kinds; start a worker for each kind", list)
		case slices.Contains(s.Numbers, number):
			return s, fault.Inputf("the devices %s name one twice", list)
		}
		s.Kind = kind
		s.Numbers = append(s.Numbers, number)
	}
	slices.Sort(s.Numbers)
	return s, nil
}

// Open returns the selected devices, by number. Memory bounds each one's tensors;
// 0 leaves a CPU unbounded, and lets a card fill nearly all of its own.
func Open(ctx context.Context, s Selection, memory int64, progress io.Writer) (devices map[int]*Device, err error) {
	defer Catch(&err)
	plugin, err := ensurePlugin(ctx, s.Kind, progress)
	if err != nil {
		return nil, err
	}
	if s.Kind == CPU {
		return openCPU(plugin, s.Numbers, memory)
	}
	prepareCUDA(plugin)
	cards := Cards(ctx)
	options, memory := cudaOptions(s.Numbers, memory, cards)
	c, err := connect(plugin, options, cpuPart{}, cudaLibraries(plugin, cards)...)
	if err != nil {
		return nil, err
	}
	if platform := c.plugin.Platform(); platform != CUDA {
		return nil, fault.Inputf("the XLA plugin %s is for %s, not for CUDA: unset %s, "+
			"or set it to JAX's xla_cuda_plugin.so", plugin, platform, PluginVariable)
	}
	devices = map[int]*Device{}
	for index, number := range s.Numbers { // the plugin shows only the cards that it was asked for
		if count := c.backend.NumDevices(); index >= count {
			return nil, fault.Inputf("there is no device %s:%d: the plugin offers %d", s.Kind, number, count)
		}
		devices[number] = c.device(CUDA, number, index, memory)
	}
	return devices, nil
}

func (c *client) device(kind string, number, index int, memory int64) *Device {
	d := &Device{Name: fmt.Sprintf("%s:%d", kind, number), Memory: memory, client: c, number: backends.DeviceNum(index)}
	d.allocations.entries = map[backends.Buffer]allocation{}
	return d
}

// clients keeps each plugin open for the life of the process, so that its programs are compiled once.
var clients = struct {
	sync.Mutex
	open map[string]*client
}{open: map[string]*client{}}

// connect returns the client of some cards, or of a part of the CPU.
// Libraries identify whatever the plugin compiles with, beyond its own file.
func connect(plugin string, options pjrt.NamedValuesMap, part cpuPart, libraries ...string) (*client, error) {
	clients.Lock()
	defer clients.Unlock()
	key := fmt.Sprint(plugin, options, part)
	if c := clients.open[key]; c != nil {
		return c, nil
	}
	keepFreedMemory()
	xla.EnableAutoInstall(plugin == gomlxPlugin)
	defer part.limitThreads()()
	var backend *xla.Backend
	var err error
	withoutSignals(func() { backend, err = xla.NewWithOptions(plugin, options) })
	if err != nil {
		return nil, fmt.Errorf("loading the XLA plugin %s: %w", plugin, err)
	}
	c := &client{backend: backend, plugin: pjrtClient(backend), programs: map[string]*compiled{}}
	c.cache = newCompilationCache(c.plugin, libraries)
	c.load = c.cache.load
	c.cpu = part != cpuPart{}
	// On CUDA, XLA rounds float32 operands to TF32 unless it is asked for the highest
	// precision. For all its name, this setting is how GoMLX v0.27 asks for that.
	backend.DotGeneralUseTF32 = !c.cpu
	clients.open[key] = c
	return c, nil
}

// pjrtClient returns a back end's PJRT client, which GoMLX shows only through its buffers.
func pjrtClient(backend backends.Backend) *pjrt.Client {
	buffer, err := backend.BufferFromFlatData(0, []float32{0}, shapes.Make(dtypes.Float32))
	check(err)
	defer func() { check(backend.BufferFinalize(buffer)) }()
	return buffer.(*pjrt.Buffer).Client()
}
