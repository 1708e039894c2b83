package device

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/klauspost/cpuid/v2"
	"github.com/rogpeppe/go-internal/cache"
)

// Compilations returns the number of programs that this process has compiled.
func Compilations() int64 { return compilations.Load() }

// CompileAsADeterministicCard gives a CPU the options that MakeDeterministic gives only to cards.
func CompileAsADeterministicCard(d *Device) { d.client.deterministic = true }

// restart returns a device as a new process would have it, with its programs kept on a disk.
func restart(d *Device, kept *disk) *Device {
	c := &client{backend: d.client.backend, plugin: d.client.plugin, cpu: true, programs: map[string]*compiled{}}
	c.cache = &compilationCache{client: c.plugin, disk: kept, target: d.client.cache.target}
	c.load = c.cache.load
	return c.device(CPU, 0, 0, 0)
}

// compilationsToAdd checks that a sum is right and is written over its operand.
func compilationsToAdd(t *testing.T, d *Device) int64 {
	before := Compilations()
	step, state := Upload(d, []float32{1, 2}, 2), Upload(d, []float32{10, 20}, 2)
	address := state.address()
	state = Update("count", add, []*Tensor{step}, state)[0]
	if got := Download(state); !slices.Equal(got, []float32{11, 22}) || state.address() != address {
		t.Errorf("got %v at %p, from %p", got, state.address(), address)
	}
	return Compilations() - before
}

func rewrite(t *testing.T, pattern string, change func([]byte) []byte) {
	paths, _ := filepath.Glob(pattern)
	if len(paths) != 1 {
		t.Fatalf("%s matches %v", pattern, paths)
	}
	data, err := os.ReadFile(paths[0])
	check(err)
	check(os.WriteFile(paths[0], change(data), 0o666))
}

func TestADamagedProgramIsCompiledAgainAndReplaced(t *testing.T) {
	d, _ := twoCPUs(t)
	halve := func(data []byte) []byte { return data[:len(data)/2] }
	flip := func(data []byte) []byte { data[len(data)/2] ^= 1; return data }
	for name, damage := range map[string]func(*disk){
		"half of a program": func(kept *disk) { rewrite(t, kept.folder+"/*/*-d", halve) },
		"a flipped bit":     func(kept *disk) { rewrite(t, kept.folder+"/*/*-d", flip) },
		"half of an index":  func(kept *disk) { rewrite(t, kept.folder+"/*/*-a", halve) },
		"bytes that the plugin refuses": func(kept *disk) {
			x := Zeros(d, 2)
			defer Free(x)
			m := d.client.trace("count", add, []*Tensor{x, x}, 1)
			kept.put(d.client.cache.key(m, d.client.plugin.Compile()), []byte("no program"))
		},
	} {
		kept := openDisk(t.TempDir(), diskLimit)
		counts := []int64{compilationsToAdd(t, restart(d, kept)), compilationsToAdd(t, restart(d, kept))}
		damage(kept)
		counts = append(counts, compilationsToAdd(t, restart(d, kept)), compilationsToAdd(t, restart(d, kept)))
		if !slices.Equal(counts, []int64{1, 0, 1, 0}) {
			t.Errorf("%s after the second start: the starts compiled %v programs", name, counts)
		}
	}
}

func TestProgramsRunWhereNoneCanBeKept(t *testing.T) {
	d, _ := twoCPUs(t)
	file := filepath.Join(t.TempDir(), "file")
	write(t, file, "")
	removed := openDisk(t.TempDir(), diskLimit)
	check(os.RemoveAll(removed.folder))
	for name, kept := range map[string]*disk{"no folder": openDisk(file, diskLimit), "writes that fail": removed} {
		if count := compilationsToAdd(t, restart(d, kept)) + compilationsToAdd(t, restart(d, kept)); count != 2 {
			t.Errorf("%s: two starts compiled %d programs", name, count)
		}
	}
}

func TestAReadOnlyCacheLoadsProgramsAndKeepsNone(t *testing.T) {
	d, _ := twoCPUs(t)
	kept := openDisk(t.TempDir(), diskLimit)
	var counts []int64
	for _, readOnly := range []bool{true, false, true} {
		started := restart(d, kept)
		started.client.cache.readOnly = readOnly
		counts = append(counts, compilationsToAdd(t, started))
	}
	if !slices.Equal(counts, []int64{1, 1, 0}) {
		t.Errorf("the starts compiled %v programs", counts)
	}
}

func TestThePartsOfTheCPUCompileAProgramOnceBetweenThem(t *testing.T) {
	first, second := twoCPUs(t)
	kept := openDisk(t.TempDir(), diskLimit)
	parts, before := []*Device{restart(first, kept), restart(second, kept)}, Compilations()
	Parallel(len(parts), func(i int) { compilationsToAdd(t, parts[i]) })
	if count := Compilations() - before; count != 1 {
		t.Errorf("they compiled %d programs", count)
	}
}

func TestWhateverChangesTheMachineCodeChangesTheKey(t *testing.T) {
	d, _ := twoCPUs(t)
	processor := cpuid.CPU
	defer func() { cpuid.CPU = processor }()
	folder := t.TempDir()
	plugin, cards, text, flags := folder+"/jax_plugins/xla_cuda13/xla_cuda_plugin.so", []Card{{driver: 580}}, "a program", ""
	t.Setenv("PATH", folder)
	key := func() cache.ActionID {
		config := d.client.plugin.Compile()
		override(config, flags)
		c := compilationCache{target: describeTarget(d.client.plugin, cudaLibraries(plugin, cards))}
		return c.key(module{text: []byte(text)}, config)
	}
	for name, change := range map[string]func(){
		"the program":           func() { text = "another" },
		"deterministic mode":    func() { flags = deterministicFlags },
		"XLA's flags":           func() { t.Setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true") },
		"the threads":           func() { t.Setenv("PJRT_NPROC", "77") },
		"the processor's model": func() { cpuid.CPU.Model++ },
		"its instructions":      func() { cpuid.CPU.Enable(cpuid.SVE, cpuid.AMXBF16) },
		"the driver":            func() { cards[0].driver++ },
		"NVIDIA's packages":     func() { write(t, folder+"/nvidia_cublas-13.1.dist-info/RECORD", "") },
		"the assembler":         func() { write(t, folder+"/ptxas", "") },
	} {
		before, again := key(), key()
		if change(); before != again || key() == before {
			t.Errorf("%s: the key was %x, then %x, and after the change %x", name, before, again, key())
		}
	}
	if kinds := deviceKinds(d.client.plugin); !slices.Equal(kinds, []string{"cpu"}) {
		t.Errorf("the kinds of device are %q", kinds)
	}
}

func TestAPluginThatIsReplacedHasAnotherDescription(t *testing.T) {
	plugin := filepath.Join(t.TempDir(), "plugin.so")
	write(t, plugin, "old")
	check(os.Chtimes(plugin, time.Time{}, time.Now().Add(-time.Hour)))
	before := describeFile(plugin)
	if write(t, plugin, "new"); describeFile(plugin) == before {
		t.Errorf("both are %q", before)
	}
}

func TestTheLeastRecentlyUsedProgramsGoToStayWithinTheLimit(t *testing.T) {
	const size = 10_000
	kept := openDisk(t.TempDir(), 4*size) // three programs, with their indexes
	for i := range byte(8) {
		paths, _ := filepath.Glob(kept.folder + "/*/*")
		for _, path := range paths { // a day passes
			info, err := os.Stat(path)
			check(err)
			check(os.Chtimes(path, time.Time{}, info.ModTime().Add(-24*time.Hour)))
		}
		kept.get(cache.ActionID{0})
		kept.put(cache.ActionID{i}, bytes.Repeat([]byte{i}, size))
	}
	var left []byte
	for i := range byte(8) {
		if kept.get(cache.ActionID{i}) != nil {
			left = append(left, i)
		}
	}
	if !slices.Equal(left, []byte{0, 6, 7}) {
		t.Errorf("the programs %v are left", left)
	}
}
