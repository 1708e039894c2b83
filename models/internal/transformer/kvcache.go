package transformer

import (
	"fmt"

	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"

	"github.com/marsflow/marsflow/models/internal/device"
)

// The axes along which keys and values hold their tokens.
const (
	keySlots   = 1
	valueSlots = 2
)

// KVCache holds the keys and values of earlier tokens, or their gradients, for
// every layer. Which token is in which slot is for its owner to know.
type KVCache struct {
	Sequences, Slots int // each sequence has so many slots
	keys, values     []*Tensor
}

// NewKVCache returns a cache of zeros.
func (m *Model) NewKVCache(sequences, slots int) *KVCache {
	return m.zeroCache(sequences, slots, m.dtype())
}

// NewKVGradient returns the gradient of one sequence's cache, at zero.
func (m *Model) NewKVGradient(slots int) *KVCache { return m.zeroCache(1, slots, dtypes.Float32) }

func (m *Model) zeroCache(sequences, slots int, dtype dtypes.DType) *KVCache {
	cache, heads := &KVCache{Slots: slots, Sequences: sequences}, sequences*m.KeyHeads
	for index := range m.Layers {
		zeros := m.zeros(layerPrefix(index), dtype, []int{heads, slots, m.HeadWidth}, []int{heads, m.HeadWidth, slots})
		cache.keys, cache.values = append(cache.keys, zeros[0]), append(cache.values, zeros[1])
	}
	return cache
}

// SlotBytes is what a cache takes for each slot.
func (c Config) SlotBytes() int64 { return int64(2*c.Layers*c.KeyHeads*c.HeadWidth) * c.ValueBytes() }

// Free releases a cache, which may be nil.
func (c *KVCache) Free() {
	if c != nil {
		device.Free(c.keys...)
		device.Free(c.values...)
	}
}

// Grow gives a cache so many sequences and slots. It goes layer by layer, so that the cache is never held twice.
func (c *KVCache) Grow(sequences, slots int) {
	for index := range c.keys {
		heads := c.keys[index].Dimensions()[0] / c.Sequences * sequences
		grown := device.Run(fmt.Sprint("copy: ", heads, slots), func(inputs []*Node) []*Node {
			keys := resize(resize(inputs[0], keySlots, slots), 0, heads)
			return []*Node{keys, resize(resize(inputs[1], valueSlots, slots), 0, heads)}
		}, c.keys[index], c.values[index])
		device.Free(c.keys[index], c.values[index])
		c.keys[index], c.values[index] = grown[0], grown[1]
	}
	c.Sequences, c.Slots = sequences, slots
}

// Keep is the source of a slot that CopySlots leaves as it is.
const Keep = -1

// CopySlots gives each slot i of a cache of one sequence what one of another cache's sequences has in slot sources[i].
// It returns a cache with a slot for each source, and frees into. That may be nil, if there is nothing to keep.
func (m *Model) CopySlots(into, from *KVCache, sequence int, sources []int32) *KVCache {
	if into != nil && into.Slots != len(sources) {
		into.Grow(1, len(sources))
	}
	firstHead := device.Index(m.Devices[0], sequence*m.KeyHeads)
	uploaded := device.Upload(m.Devices[0], sources, len(sources), 1)
	defer device.Free(firstHead, uploaded)
	copied := &KVCache{Sequences: 1, Slots: len(sources)}
	for index := range m.Layers {
		var kept []*Tensor
		if into != nil {
			kept = []*Tensor{into.keys[index], into.values[index]}
		}
		inputs := []*Tensor{from.keys[index], from.values[index], firstHead, uploaded}
		results := device.Update("copy slots"+m.architecture, m.copySlots, inputs, kept...)
		copied.keys, copied.values = append(copied.keys, results[0]), append(copied.values, results[1])
	}
	return copied
}

func (m *Model) copySlots(inputs []*Node) (results []*Node) {
	firstHead, sources, kept := inputs[2], inputs[3], inputs[4:]
	for i, axis := range []int{keySlots, valueSlots} {
		from := graph.Transpose(window(inputs[i], 0, firstHead, m.KeyHeads), 0, axis)
		result := graph.Transpose(graph.Gather(from, graph.MaxScalar(sources, 0)), 0, axis)
		if len(kept) > 0 {
			along := []int{1, 1, 1}
			along[axis] = -1
			keeps := graph.Reshape(graph.LessThan(sources, graph.ZerosLike(sources)), along...)
			result = graph.Where(graph.BroadcastToDims(keeps, result.Shape().Dimensions...), kept[i], result)
		}
		results = append(results, result)
	}
	return results
}

// SetSequence writes a cache of one sequence over the first slots of one of another's, as far as it fits.
func (m *Model) SetSequence(into *KVCache, sequence int, from *KVCache) {
	firstHead := device.Index(m.Devices[0], sequence*m.KeyHeads)
	defer device.Free(firstHead)
	for index := range m.Layers {
		written := device.Update("copy sequence", func(inputs []*Node) []*Node {
			write := func(axis int, from, into *Node) *Node {
				slots := min(from.Shape().Dim(axis), into.Shape().Dim(axis))
				return overwrite(into, resize(from, axis, slots), 0, inputs[2])
			}
			return []*Node{write(keySlots, inputs[0], inputs[3]), write(valueSlots, inputs[1], inputs[4])}
		}, []*Tensor{from.keys[index], from.values[index], firstHead}, into.keys[index], into.values[index])
		into.keys[index], into.values[index] = written[0], written[1]
	}
}
