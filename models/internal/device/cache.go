package device

import (
	"crypto/sha256"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync/atomic"

	"github.com/gomlx/go-xla/pkg/pjrt"
	"github.com/klauspost/cpuid/v2"
	"github.com/rogpeppe/go-internal/cache"
	"golang.org/x/sync/singleflight"
	"google.golang.org/protobuf/proto"
)

// compilationCache spares a client the compilations that any of the user's processes has done.
type compilationCache struct {
	client   *pjrt.Client
	disk     *disk
	target   string // whatever shapes the machine code, other than a program and its options
	readOnly bool
}

var (
	// loading lets the parts of a CPU, which need the same programs at the same time, compile each only once.
	loading singleflight.Group
	// compilations counts the programs that this process has had XLA compile.
	compilations atomic.Int64
)

// newCompilationCache must be called with the environment in which the client was made.
func newCompilationCache(client *pjrt.Client, libraries []string) *compilationCache {
	c := &compilationCache{client: client, target: describeTarget(client, libraries)}
	if !strings.Contains(os.Getenv("XLA_FLAGS"), "--xla_dump") { // only a compilation writes dumps
		c.disk = userDisk()
	}
	return c
}

// describeTarget tells apart the machines that may share a home folder, and the settings of one machine.
func describeTarget(client *pjrt.Client, libraries []string) string {
	cpu := &cpuid.CPU
	return fmt.Sprintln(
		describeFile(client.Plugin().Path()), client.Platform(), client.PlatformVersion(), libraries,
		deviceKinds(client),
		runtime.GOOS, runtime.GOARCH, cpu.VendorString, cpu.Family, cpu.Model, cpu.Stepping, cpu.FeatureSet(),
		// On a CPU, XLA divides a loop by the number of threads.
		"threads:", runtime.NumCPU(), variables("PJRT_NPROC", "NPROC"),
		variables("XLA_FLAGS", "NVIDIA_TF32_OVERRIDE"),
	)
}

// describeFile stands in for a hash, which would read hundreds of megabytes at each start.
func describeFile(path string) string {
	info, err := os.Stat(path)
	if err != nil {
		return path
	}
	return fmt.Sprintln(path, info.Size(), info.ModTime().UnixNano())
}

func variables(names ...string) (settings []string) {
	for _, name := range names {
		settings = append(settings, fmt.Sprintf("%s=%q", name, os.Getenv(name)))
	}
	return settings
}

func (c *compilationCache) key(m module, config *pjrt.CompileConfig) cache.ActionID {
	options, err := proto.MarshalOptions{Deterministic: true}.Marshal(optionsOf(config))
	check(err)
	return sha256.Sum256(fmt.Appendf(nil, "%q %x %s", c.target, options, m.text))
}

// load returns a module's program from the cache, or else compiles it.
func (c *compilationCache) load(m module, config *pjrt.CompileConfig) executable {
	key := c.key(m, config)
	var loaded *pjrt.LoadedExecutable
	shared, err, _ := loading.Do(string(key[:]), func() (serialized any, err error) {
		if kept := c.disk.get(key); kept != nil {
			return kept, nil
		}
		loaded, serialized, err = c.compile(key, config)
		return serialized, err
	})
	if serialized := shared.([]byte); loaded == nil && serialized != nil {
		loaded, _ = deserialize(c.client, serialized) // what the plugin refuses is compiled again, and replaced
	}
	if loaded == nil && err == nil {
		loaded, _, err = c.compile(key, config)
	}
	if err != nil {
		panic(fmt.Errorf("compiling the program %q: %w", m.kind, err))
	}
	return launcher(loaded)
}

// compile has XLA compile a program, and keeps it. It returns no bytes if the plugin cannot serialize the program.
func (c *compilationCache) compile(key cache.ActionID, config *pjrt.CompileConfig) (
	*pjrt.LoadedExecutable, []byte, error,
) {
	compilations.Add(1)
	loaded, err := config.Done()
	if err != nil {
		return nil, nil, err
	}
	serialized, err := serialize(c.client, loaded)
	if err == nil && !c.readOnly {
		c.disk.put(key, serialized)
	}
	return loaded, serialized, nil
}
