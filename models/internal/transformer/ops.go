package transformer

import (
	"slices"
	"strings"

	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"
)

// span is x[from:to] along an axis.
func span(x *Node, axis, from, to int) *Node {
	return graph.SliceAxis(x, axis, graph.AxisRange(from, to))
}

// resize cuts an axis to a length, or pads it with zeros.
func resize(x *Node, axis, length int) *Node {
	shape := x.Shape().Clone()
	if shape.Dimensions[axis] == length {
		return x
	} else if shape.Dimensions[axis] > length {
		return span(x, axis, 0, length)
	}
	shape.Dimensions[axis] = length - shape.Dimensions[axis]
	return graph.Concatenate([]*Node{x, graph.Zeros(x.Graph(), shape)}, axis)
}

// overwrite puts a part into x at an offset along an axis, which must be long enough:
// XLA would silently move a part that sticks out.
func overwrite(x, part *Node, axis int, offset *Node) *Node {
	starts := slices.Repeat([]*Node{graph.ZerosLike(offset)}, x.Rank())
	starts[axis] = offset
	return graph.DynamicUpdateSlice(x, part, starts)
}

// window is so much of an axis, from an offset that is known only when the program runs.
func window(x *Node, axis int, offset *Node, length int) *Node {
	starts, lengths := slices.Repeat([]*Node{graph.ZerosLike(offset)}, x.Rank()), slices.Clone(x.Shape().Dimensions)
	starts[axis], lengths[axis] = offset, length
	return graph.DynamicSlice(x, starts, lengths)
}

// columns picks columns of a matrix by index.
func columns(x, indexes *Node) *Node {
	return graph.Transpose(graph.Gather(graph.Transpose(x, 0, 1), graph.Reshape(indexes, -1, 1)), 0, 1)
}

// dtype is the type of weights, of the operands of matrix products, and of what is kept for later.
// The residual stream, norms, softmaxes, logits and gradients are always float32.
func (c Config) dtype() dtypes.DType {
	if c.Half {
		return dtypes.BFloat16
	}
	return dtypes.Float32
}

// ValueBytes is the size of a weight, a key or a value.
func (c Config) ValueBytes() int64 { return int64(c.dtype().Size()) }

func toFloat32(x *Node) *Node { return graph.ConvertDType(x, dtypes.Float32) }

// product is an Einsum with a float32 result, which multiplies in bfloat16 if either operand is that.
// The result's axes must be those that both operands have, then a's own, then b's. GoMLX's Einsum would round it.
func product(equation string, a, b *Node) *Node {
	if a.DType() != b.DType() {
		a, b = graph.ConvertDType(a, dtypes.BFloat16), graph.ConvertDType(b, dtypes.BFloat16)
	}
	operands, result, _ := strings.Cut(equation, "->")
	first, second, _ := strings.Cut(operands, ",")
	var summedA, summedB, keptA, keptB []int
	for i, axis := range first {
		if j := strings.IndexRune(second, axis); j >= 0 && strings.ContainsRune(result, axis) {
			keptA, keptB = append(keptA, i), append(keptB, j)
		} else if j >= 0 {
			summedA, summedB = append(summedA, i), append(summedB, j)
		}
	}
	return graph.Dot(a, b).WithOutputDType(dtypes.Float32).General(summedA, keptA, summedB, keptB)
}
