package device

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/gomlx/go-xla/pkg/pjrt"
	"github.com/gomlx/gomlx/backends"
	"github.com/gomlx/gomlx/pkg/core/shapes"
	"google.golang.org/protobuf/proto"
)

// Compilation is what a card's plugin would be sent.
type Compilation struct {
	Kind          string
	Text, Options []byte
}

// Recording is what has been asked of a recorder.
type Recording struct {
	mu       sync.Mutex
	Programs []Compilation
	Callers  map[string]bool // every "file:line" that was on the stack when a program ran
}

// builderForCUDA is the CPU's plugin under a name that has "cuda" in it. GoMLX goes by
// the name, and so builds the programs that it would build for a card.
var builderForCUDA = sync.OnceValues(func() (*client, error) {
	plugin, _, err := FindPlugin(context.Background(), CPU)
	if err != nil {
		return nil, err
	}
	folder, err := os.MkdirTemp("", "marsflow")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(folder)
	renamed := filepath.Join(folder, "cuda.so")
	if err := os.Symlink(plugin, renamed); err != nil {
		return nil, err
	}
	return connect(renamed, nil, cpuPart{})
})

// NewRecorder returns a card that keeps its programs and computes nothing, so a model of any size
// runs on it at once. Its tensors have only shapes, and every value that is read from one is 1.
func NewRecorder(t *testing.T) (*Device, *Recording) {
	twoCPUs(t) // installs the plugin
	if plugin, _, _ := FindPlugin(t.Context(), CPU); plugin == gomlxPlugin {
		t.Skipf("needs the path of a CPU's plugin: set %s", PluginVariable)
	}
	t.Setenv("GOPJRT_CUDA_CHECKS", "0")
	builder, err := builderForCUDA()
	check(err)
	r := &Recording{Callers: map[string]bool{}}
	c := &client{backend: valueless{builder.backend}, plugin: builder.plugin, load: r.load, cache: &compilationCache{}, programs: map[string]*compiled{}}
	return c.device(CUDA, 0, 0, 0), r
}

func (r *Recording) load(m module, config *pjrt.CompileConfig) executable {
	options, err := proto.MarshalOptions{Deterministic: true}.Marshal(optionsOf(config))
	check(err)
	r.Programs = append(r.Programs, Compilation{m.kind, m.text, options})
	return func([]*pjrt.Buffer, []bool, backends.DeviceNum) (results []*pjrt.Buffer, _ error) {
		r.noteCallers()
		for range m.outputs {
			results = append(results, new(pjrt.Buffer))
		}
		return results, nil
	}
}

func (r *Recording) noteCallers() {
	r.mu.Lock()
	defer r.mu.Unlock()
	stack := make([]uintptr, 16)
	frames := runtime.CallersFrames(stack[:runtime.Callers(0, stack)])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		r.Callers[fmt.Sprint(frame.File, ":", frame.Line)] = true
	}
}

// valueless is a back end whose buffers hold nothing.
type valueless struct{ backends.Backend }

func (valueless) BufferFromFlatData(backends.DeviceNum, any, shapes.Shape) (backends.Buffer, error) {
	return new(pjrt.Buffer), nil
}

func (valueless) BufferToFlatData(_ backends.Buffer, flat any) error {
	values := flat.([]float32)
	for i := range values {
		values[i] = 1
	}
	return nil
}

func (valueless) BufferFinalize(backends.Buffer) error { return nil }
