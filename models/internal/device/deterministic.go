package device

import (
	"fmt"
	"io"

	"github.com/gomlx/go-xla/pkg/pjrt"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
)

// deterministicFlags remove the two ways in which a card's results vary. Some kernels add in
// whatever order their threads finish. And autotuning picks kernels by timing them, so that a
// process which takes over from a killed one may pick others, which round differently.
//
// The first two rule out Triton's products, so the last sends products straight to cuBLAS.
// Otherwise XLA would still form them for Triton, and could not take them apart with no card present.
const deterministicFlags = `
	env_option_overrides { key: "xla_gpu_deterministic_ops" value { bool_field: true } }
	env_option_overrides { key: "xla_gpu_exclude_nondeterministic_ops" value { bool_field: true } }
	env_option_overrides { key: "xla_gpu_autotune_level" value { int_field: 0 } }
	env_option_overrides { key: "xla_gpu_enable_triton_gemm" value { bool_field: false } }`

// MakeDeterministic has every later program give the same bits each time, on this device and on the
// cards that were opened with it. That lasts as long as the process. A CPU's programs always do so.
func (d *Device) MakeDeterministic(warnings io.Writer) {
	c := d.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if d.IsCPU() || c.deterministic {
		return
	}
	if len(c.programs) > 0 {
		fmt.Fprintf(warnings, "sampling.deterministic may not hold on %s: this process has done other work there, and "+
			"XLA remembers the kernels that it chose by timing them. Give the run a worker of its own.\n", d.Name)
		c.cache.readOnly = true // or later processes would load those kernels too
	}
	c.deterministic = true
	clear(c.programs)
}

// override sets XLA's flags for one compilation, given as the text of a CompileOptionsProto.
// XLA_FLAGS would not do: XLA reads that once, and a worker opens its devices before it knows its runs.
func override(config *pjrt.CompileConfig, flags string) {
	options := optionsOf(config)
	more := options.ProtoReflect().New().Interface()
	check(prototext.Unmarshal([]byte(flags), more))
	proto.Merge(options, more)
}

// optionsOf returns the CompileOptionsProto that go-xla will send.
func optionsOf(config *pjrt.CompileConfig) proto.Message {
	return privateField[proto.Message](config, "options")
}
