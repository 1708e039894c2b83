package device

import (
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"github.com/gomlx/go-xla/pkg/pjrt"
	"github.com/gomlx/gomlx/backends"
	"github.com/gomlx/gomlx/backends/xla"

	"github.com/marsflow/marsflow/internal/fault"
)

// The CPU's cores are divided among its devices, which read each other's tensors without a copy.
//
// XLA's threads spend much of a small product waiting for each other. Two copies
// of a model, each with a core and half of the work, never wait.

const (
	maxCPUs = 256
	// coreTokens is where a core's products reach full speed. More at once only add masked attention.
	coreTokens = 128
)

var cores = runtime.GOMAXPROCS(0)

// wholeCPU has no more than two devices, because each reads all the weights for every token that it decodes.
func wholeCPU() Selection { return Selection{CPU, []int{0, 1}[:min(cores, 2)]} }

// cpuPart is one of the CPU's devices. A client has one pool of threads, so each part needs a client of its own.
type cpuPart struct{ number, threads int }

func openCPU(plugin string, numbers []int, memory int64) (map[int]*Device, error) {
	devices, threads := map[int]*Device{}, max(cores/len(numbers), 1)
	avoidXNNPACK()
	for _, number := range numbers {
		if number >= maxCPUs {
			return nil, fault.Inputf("there is no device %s:%d: a CPU has at most %d", CPU, number, maxCPUs)
		}
		c, err := connect(plugin, pjrt.NamedValuesMap{"cpu_device_count": int64(1)}, cpuPart{number, threads})
		if err != nil {
			return nil, err
		}
		devices[number] = c.device(CPU, number, 0, memory)
		devices[number].SaturatingTokens = min(threads, 4) * coreTokens
	}
	return devices, nil
}

// avoidXNNPACK leaves products to Eigen, which is as fast. XNNPACK takes a right operand that is a program's input for
// a weight, and keeps its values while its address is the same. A new tensor often has an old one's address.
var avoidXNNPACK = sync.OnceFunc(func() { addXLAFlag("--xla_cpu_use_xnnpack=false") })

// addXLAFlag does not repeat a flag that a parent process added, so that both find the same programs in the cache.
func addXLAFlag(flag string) {
	if flags := os.Getenv("XLA_FLAGS"); !strings.HasSuffix(flags, flag) {
		check(os.Setenv("XLA_FLAGS", strings.TrimSpace(flags+" "+flag)))
	}
}

// limitThreads sizes the pools of the clients that are made until restore is called.
func (p cpuPart) limitThreads() (restore func()) {
	const variable = "PJRT_NPROC"
	if p.threads == 0 || os.Getenv(variable) != "" {
		return func() {}
	}
	check(os.Setenv(variable, strconv.Itoa(p.threads)))
	return func() { check(os.Unsetenv(variable)) }
}

// view returns a buffer of a CPU's client that shares the memory of another's tensor.
func (c *client) view(t *Tensor) (backends.Buffer, error) {
	return c.plugin.CreateViewOfDeviceBuffer(t.address(), xla.DTypeToXLA(t.shape.DType), t.shape.Dimensions)
}

// address is that of a CPU's tensor in the host's memory.
func (t *Tensor) address() unsafe.Pointer {
	address, err := t.buffer.(*pjrt.Buffer).UnsafePointer()
	check(err)
	return address
}
