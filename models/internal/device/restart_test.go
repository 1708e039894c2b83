package device_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/models/internal/device"
	"github.com/marsflow/marsflow/models/internal/trainer"
	"github.com/marsflow/marsflow/models/internal/transformer"
)

const modeVariable = "MARSFLOW_TEST_COMPILE_MODE"

func TestTheNextProcessCompilesNothingAndGetsTheSameBits(t *testing.T) {
	d := must(device.Open(t.Context(), device.Selection{Kind: device.CPU, Numbers: []int{0}}, 0, io.Discard))[0]
	if mode := os.Getenv(modeVariable); mode != "" {
		if mode == "deterministic" {
			device.CompileAsADeterministicCard(d)
		}
		hash := hashOfAGradient(t, d)
		fmt.Println(device.Compilations(), hash)
		return
	}
	plugin, _, _ := device.FindPlugin(t.Context(), device.CPU)
	if _, err := os.Stat(plugin); err != nil {
		t.Skipf("needs the path of a CPU's plugin: set %s", device.PluginVariable)
	}
	home := t.TempDir()
	start := func(mode string) (compilations int, hash string) {
		command := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name())
		command.Env = append(os.Environ(), modeVariable+"="+mode, "HOME="+home, "XDG_CACHE_HOME="+home, device.PluginVariable+"="+plugin)
		command.Stderr = t.Output()
		must(fmt.Sscan(string(must(command.Output())), &compilations, &hash))
		return compilations, hash
	}
	for _, mode := range []string{"usual", "deterministic"} { // the second must not load the programs of the first
		cold, fresh := start(mode)
		warm, loaded := start(mode)
		if cold == 0 || warm != 0 || fresh != loaded {
			t.Errorf("%s: %d compilations gave %s, and then %d gave %s", mode, cold, fresh, warm, loaded)
		}
	}
}

// hashOfAGradient runs a tiny model of random weights forward and backward.
func hashOfAGradient(t *testing.T, d *device.Device) string {
	config := must(transformer.ParseConfig(must(os.ReadFile(tinyConfigs["qwen2"]))))
	config.Layers = 1
	model := transformer.Copies{{Config: config, Devices: []*device.Device{d}}}.Empty()
	names, random := slices.Sorted(maps.Keys(config.Shapes())), rand.New(rand.NewPCG(1, 2))
	for _, name := range names {
		size := 1
		for _, length := range config.Shapes()[name] {
			size *= length
		}
		values := make([]float32, size)
		for i := range values {
			values[i] = random.Float32() - 0.5
		}
		model.Set(name, config.Shapes()[name], values)
	}
	reply := rl.Sample{Tokens: []int32{9, 5, 9}, Logprobs: []float32{-6, -6, -6}, Mask: []bool{true, true, true}, Advantage: 1, Weight: 1}
	update := rl.Update{Groups: []rl.Group{{Prompt: []int32{3, 4}, Temperature: 1, Samples: []rl.Sample{reply}}}, MicroBatchTokens: 512}
	gradient, _, err := (&trainer.Trainer{Base: model, Current: model}).Gradient(t.Context(), update)
	defer must(gradient, err).Free()
	hash := sha256.New()
	for _, name := range names {
		values := gradient.Download(name)
		if !slices.ContainsFunc(values, func(value float32) bool { return value*value > 0 }) {
			t.Errorf("the gradient of %s is %v", name, values)
		}
		fmt.Fprintf(hash, "%x", values)
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}
