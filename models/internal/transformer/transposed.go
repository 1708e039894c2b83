package transformer

import (
	"slices"

	"github.com/gomlx/gomlx/pkg/core/graph"

	"github.com/marsflow/marsflow/models/internal/device"
)

// transposed ends the name of a weight's transpose, [in, out].
const transposed = ".transposed"

// maxTransposedBytes bounds the bytes that transposes may add.
const maxTransposedBytes = 2e9

// ForBackward returns the models as the backward pass is fastest with them. The result is to be freed, and before c.
// If the head is frozen, it takes its transpose from what WithTransposedHead returned; otherwise that is nil.
//
// A CPU multiplies by a weight's transpose at two thirds of the speed, unless it holds that too. It does so for
// a small model, if nothing says that memory is short: a bound on it, or bfloat16. On a card the order does not matter.
func (c Copies) ForBackward(frozen Copies) Copies {
	names, head := c[0].worthTransposing(), c[0].head()
	if frozen == nil || len(names) == 0 {
		return c.withTransposes(names)
	}
	derived := c.withTransposes(slices.DeleteFunc(names, func(name string) bool { return name == head }))
	for i, m := range derived {
		m.weights[head+transposed] = frozen[i].weights[head+transposed]
	}
	return derived
}

// WithTransposedHead returns the part of ForBackward that all steps of an adapter have in common.
func (c Copies) WithTransposedHead() Copies {
	return c.withTransposes(slices.DeleteFunc(c[0].worthTransposing(), func(name string) bool {
		return name != c[0].head()
	}))
}

func (m *Model) worthTransposing() (names []string) {
	var bytes int64
	for name, shape := range m.Shapes() {
		if len(shape) == 2 && (name != embeddingName || m.Tied) {
			names, bytes = append(names, name), bytes+int64(shape[0]*shape[1])*m.ValueBytes()
		}
	}
	if d := m.Devices[0]; !d.IsCPU() || d.Memory > 0 || m.Half || bytes > maxTransposedBytes {
		return nil
	}
	slices.Sort(names)
	return names
}

func (c Copies) withTransposes(names []string) Copies {
	return c.derive(names, func(m *Model, name string) map[string]*Tensor {
		return map[string]*Tensor{name + transposed: device.Run("transpose", func(inputs []*Node) []*Node {
			return []*Node{graph.Transpose(inputs[0], 0, 1)}
		}, m.weights[name])[0]}
	})
}

// transposedProduct is Wᵀ·dy, given W and, if it is held, its transpose.
func transposedProduct(weight, transpose, dy *Node) *Node {
	if transpose != nil {
		return product("io,ot->it", transpose, dy)
	}
	return product("oi,ot->it", weight, dy)
}
