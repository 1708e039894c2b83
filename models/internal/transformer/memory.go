package transformer

import (
	"fmt"

	"github.com/marsflow/marsflow/models/internal/device"
)

// The axes along which keys and values hold their tokens.
const (
	keySlots   = 1
	valueSlots = 2
)

// Memory holds the keys and values of earlier tokens, or their gradients, for
// every layer. Which token is in which slot is for its owner to know.
type Memory struct {
	Slots        int
	keys, values []*Tensor
}

// NewMemory returns a memory of zeros.
func (m *Model) NewMemory(slots int) *Memory {
	memory := &Memory{Slots: slots}
	for range m.Layers {
		memory.keys = append(memory.keys, device.Zeros(m.Device, m.KeyHeads, slots, m.HeadWidth))
		memory.values = append(memory.values, device.Zeros(m.Device, m.KeyHeads, m.HeadWidth, slots))
	}
	return memory
}

// Free releases a memory, which may be nil.
func (m *Memory) Free() {
	if m != nil {
		device.Free(m.keys...)
		device.Free(m.values...)
	}
}

func (m *Memory) set(index int, keys, values *Tensor) {
	device.Free(m.keys[index], m.values[index])
	m.keys[index], m.values[index] = keys, values
}

// Join returns a memory of so many slots that holds first up to an offset, and
// as much of second as fits from there. With no first, the offset is 0.
func (m *Model) Join(first, second *Memory, offset, slots int) *Memory {
	if first == nil {
		first = second
	}
	at := device.Index(m.Device, offset)
	defer device.Free(at)
	joined := &Memory{Slots: slots}
	for index := range m.Layers {
		results := m.run(fmt.Sprint("join ", slots), func(inputs []*Node) []*Node {
			join := func(x, part *Node, axis int) *Node {
				return resize(overwrite(resize(x, axis, slots+second.Slots), part, axis, inputs[4]), axis, slots)
			}
			return []*Node{join(inputs[0], inputs[2], keySlots), join(inputs[1], inputs[3], valueSlots)}
		}, first.keys[index], first.values[index], second.keys[index], second.values[index], at)
		joined.keys, joined.values = append(joined.keys, results[0]), append(joined.values, results[1])
	}
	return joined
}

// Cut returns so many slots of a memory from an offset on, and zeroes it from there.
// It is the backward pass of Join.
func (m *Model) Cut(from *Memory, offset, slots int) *Memory {
	at := device.Index(m.Device, offset)
	defer device.Free(at)
	cut := &Memory{Slots: slots}
	for index := range m.Layers {
		results := m.run(fmt.Sprint("cut ", slots), func(inputs []*Node) []*Node {
			keys, values, at := inputs[0], inputs[1], inputs[2]
			return []*Node{
				window(resize(keys, keySlots, from.Slots+slots), keySlots, at, slots),
				window(resize(values, valueSlots, from.Slots+slots), valueSlots, at, slots),
				keepFirst(keys, keySlots, at),
				keepFirst(values, valueSlots, at),
			}
		}, from.keys[index], from.values[index], at)
		cut.keys, cut.values = append(cut.keys, results[0]), append(cut.values, results[1])
		from.set(index, results[2], results[3])
	}
	return cut
}

// mask uploads a source's bias, for so many tokens padded to a size. It is
// spelled out for each head that shares a key, since XLA is slow to broadcast into the middle of an axis.
func (m *Model) mask(slots, tokens, size int, sees func(token, slot int) bool) *Tensor {
	queries := m.Heads / m.KeyHeads * size
	bias := make([]float32, slots*queries)
	for slot := range slots {
		row := bias[slot*queries : (slot+1)*queries]
		for token := range size {
			if token >= tokens || !sees(token, slot) {
				row[token] = hiddenScore
			}
		}
		for at := size; at < queries; at += size {
			copy(row[at:], row[:size])
		}
	}
	return device.Upload(m.Device, bias, 1, slots, queries)
}
