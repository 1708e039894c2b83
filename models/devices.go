package models

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/safetensors"
	"github.com/marsflow/marsflow/models/internal/device"
	"github.com/marsflow/marsflow/models/internal/hub"
	"github.com/marsflow/marsflow/models/internal/transformer"
)

// How a device's memory is planned. What these leave is for activations.
const (
	weightsShare = 2.0 / 3
	cacheShare   = 1.0 / 4

	// Where the device's memory is not bounded:
	defaultCacheBytes   = 4e9
	defaultWeightsBytes = 8e9 // only for more agents than one
)

// pools are an engine's open devices. One may be in both.
type pools struct{ sampler, trainer []*device.Device }

func (p pools) all() []*device.Device {
	all := slices.Clone(p.sampler)
	for _, d := range p.trainer {
		if !slices.Contains(all, d) {
			all = append(all, d)
		}
	}
	return all
}

func (o Options) selectDevices(ctx context.Context) (sampler, trainer device.Selection, err error) {
	if sampler, err = o.selection(ctx, o.SamplerDevices); err != nil {
		return sampler, trainer, err
	}
	if trainer, err = o.selection(ctx, o.TrainerDevices); err == nil && sampler.Kind != trainer.Kind {
		err = fault.Inputf("the sampler would be on %s and the trainer on %s: "+
			"name devices of one kind for both, or start a worker for each", sampler.Kind, trainer.Kind)
	}
	return sampler, trainer, err
}

// selection leaves the CPU undivided if its memory is bounded, since each part would get all of that bound.
func (o Options) selection(ctx context.Context, own string) (device.Selection, error) {
	list := cmp.Or(own, o.Devices, device.CPU)
	s, err := device.Select(ctx, list)
	if s.Kind == device.CPU && o.DeviceMemory > 0 && !strings.Contains(list, ":") {
		s.Numbers = s.Numbers[:1]
	}
	return s, err
}

func overlap(a, b device.Selection) bool {
	inB := func(number int) bool { return slices.Contains(b.Numbers, number) }
	return a.Kind == b.Kind && slices.ContainsFunc(a.Numbers, inB)
}

// SharedCard returns the bytes of the smallest card if the sampler and the trainer share a card, and otherwise 0.
func (o Options) SharedCard(ctx context.Context) (bytes int64, err error) {
	sampler, err := o.selection(ctx, o.SamplerDevices)
	if err != nil {
		return 0, err
	}
	trainer, err := o.selection(ctx, o.TrainerDevices)
	if err != nil || sampler.Kind != device.CUDA || !overlap(sampler, trainer) {
		return 0, err
	}
	return device.SmallestCard(device.Cards(ctx)), nil
}

func (e *Engine) open(ctx context.Context) (pools, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.pools.sampler != nil {
		return e.pools, nil
	}
	sampler, trainer, err := e.options.selectDevices(ctx)
	if err != nil {
		return pools{}, err
	}
	numbers := slices.Sorted(slices.Values(slices.Concat(sampler.Numbers, trainer.Numbers)))
	both := device.Selection{Kind: sampler.Kind, Numbers: slices.Compact(numbers)}
	devices, err := device.Open(ctx, both, e.options.DeviceMemory, e.options.Progress)
	if err != nil {
		return pools{}, err
	}
	for _, number := range sampler.Numbers {
		e.pools.sampler = append(e.pools.sampler, devices[number])
	}
	for _, number := range trainer.Numbers {
		e.pools.trainer = append(e.pools.trainer, devices[number])
	}
	return e.pools, nil
}

func (e *Engine) samplesOn(d *device.Device) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Contains(e.pools.sampler, d)
}

// layout is the devices of each copy of a model.
type layout [][]*device.Device

func (l layout) String() string {
	var copies []string
	for _, devices := range l {
		copies = append(copies, names(devices))
	}
	return strings.Join(copies, ", ")
}

// arrange makes as many copies of a model as fit some devices, given the bytes that each of its weights takes.
func (e *Engine) arrange(c transformer.Config, devices []*device.Device, bytesPerWeight int64) layout {
	widest := min(len(devices), c.Layers)
	split := min(e.options.Split, widest)
	if split == 0 {
		room := int64(weightsShare * float64(devices[0].Memory))
		for split = 1; split < widest && room > 0 && mostWeights(c, split)*bytesPerWeight > room; {
			split++
		}
		split = min(len(devices)/(len(devices)/split), widest) // so many copies leave no device idle
	}
	return slices.Collect(slices.Chunk(devices[:len(devices)/split*split], split))
}

// mostWeights counts the weights on the fullest of so many devices.
func mostWeights(c transformer.Config, devices int) int64 {
	counts := make([]int64, devices)
	for name, shape := range c.Shapes() {
		counts[c.Place(name, devices)] += int64(safetensors.Size(shape))
	}
	return slices.Max(counts)
}

// samplerBytes is what a sampler on so many devices holds for each of a model's weights, at most.
func samplerBytes(c transformer.Config, weights rl.Weights, devices int) int64 {
	versions := int64(min(devices, 2)) // one copy may still be on the old version when another takes the new
	switch {
	case weights.Rank == 0:
		return versions * c.ValueBytes()
	case c.Half:
		return c.ValueBytes()
	}
	return (1 + versions) * c.ValueBytes()
}

// maxAgents is how many agents' adapters on one base model are kept loaded, and may share a batch. In float32 each is
// merged into a copy of the weights, and room is left for the base and for one version that is on its way out.
func (p placed) maxAgents() int {
	const most = 8
	if p.config.Half {
		return most
	}
	devices := p.layout[0]
	room := cmp.Or(int64(weightsShare*float64(devices[0].Memory)), defaultWeightsBytes/int64(len(devices)))
	copies := room / (mostWeights(p.config, len(devices)) * p.config.ValueBytes())
	return min(max(int(copies)-2, 1), most)
}

// trainerBytes is what a trainer holds for each of a model's weights, at most.
func trainerBytes(c transformer.Config, update rl.Update) int64 {
	versions := int64(min(max(update.Minibatches, update.Epochs, 1), 2))
	switch {
	case update.From.Rank == 0 && update.Loss.KL != 0:
		return (1+versions)*c.ValueBytes() + 4
	case update.From.Rank == 0:
		return versions*c.ValueBytes() + 4 // the gradient
	case c.Half:
		return c.ValueBytes()
	}
	return (1 + versions) * c.ValueBytes()
}

// cacheBytes is the budget for the KV cache of one copy of a model.
func (e *Engine) cacheBytes(devices []*device.Device) int64 {
	perDevice := cmp.Or(e.options.CacheMemory, int64(cacheShare*float64(devices[0].Memory)))
	return cmp.Or(perDevice*int64(len(devices)), defaultCacheBytes)
}

// Plugin returns the XLA plugin that an engine would use for the CPU, and whether it is installed yet.
func Plugin() (name string, installed bool, err error) {
	return device.FindPlugin(context.Background(), device.CPU)
}

// CUDA describes the machine's cards, of which there may be none, and returns the plugin that would drive them.
func CUDA(ctx context.Context) (cards []string, plugin string, err error) {
	for _, card := range device.Cards(ctx) {
		cards = append(cards, fmt.Sprintf("%s (%.0f GB)", card.Name, float64(card.Memory)/1e9))
	}
	plugin, _, err = device.FindPlugin(ctx, device.CUDA)
	return cards, plugin, err
}

// InstallCUDA puts JAX's CUDA plugin and NVIDIA's libraries in the user's cache, with pip.
func InstallCUDA(ctx context.Context, progress io.Writer) error {
	return device.InstallCUDA(ctx, progress)
}

// Hub says where models are downloaded from, and where they are kept.
func Hub() string {
	h := hub.FromEnvironment(nil)
	return fmt.Sprintf("%s, filled from %s (token: %t, offline: %t)", h.Cache, h.Endpoint, h.Token != "", h.Offline)
}

// Device opens the devices, installing the CPU's plugin if need be, and describes them.
func (e *Engine) Device(ctx context.Context) (string, error) {
	p, err := e.open(ctx)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s, on %s", names(p.all()), p.sampler[0].Description()), nil
}

func names(devices []*device.Device) string {
	var all []string
	for _, d := range devices {
		all = append(all, d.Name)
	}
	return strings.Join(all, "+")
}
