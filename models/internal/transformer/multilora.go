package transformer

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gomlx/gomlx/pkg/core/graph"

	"github.com/marsflow/marsflow/models/internal/device"
)

// rankMask names the tensor, [rank, tokens], that leaves each token of a step only the rows of its own adapter.
const rankMask = "rank mask"

// MultiLoRA decodes with several adapters of one base model in one step, so that its weights are read once for all.
// The adapters' factors stand side by side, as those of one adapter of a larger rank.
type MultiLoRA struct {
	joined Copies
	owners []int // for each row of the joined rank, the model that it came from
}

// JoinAdapters takes versions of one base model on the same devices, of which one may be the base itself.
// The result is to be freed, and before the base.
func JoinAdapters(models []*Model) *MultiLoRA {
	base, multi := cmp.Or(models[0].base, models[0]), &MultiLoRA{}
	projections := slices.Sorted(maps.Keys(base.Projections()))
	for i, m := range models {
		if a := m.factor(projections[0] + factorA); a != nil {
			multi.owners = append(multi.owners, slices.Repeat([]int{i}, a.Dimensions()[0])...)
		}
	}
	multi.joined = Copies{base}.derive(projections, func(_ *Model, projection string) map[string]*Tensor {
		var downs, ups []*Tensor
		for _, m := range models {
			if m.base != nil {
				downs, ups = append(downs, m.factor(projection+factorA)), append(ups, m.factor(projection+factorB))
			}
		}
		both := device.Run("join adapters", func(inputs []*Node) []*Node {
			return []*Node{graph.Concatenate(inputs[:len(downs)], 0), graph.Concatenate(inputs[len(downs):], 1)}
		}, slices.Concat(downs, ups)...)
		return map[string]*Tensor{projection + factorA: both[0], projection + factorB: both[1]}
	})
	return multi
}

// factor returns a tensor of the model's adapter, merged or not, and nil if it has no adapter.
func (m *Model) factor(name string) *Tensor { return cmp.Or(m.weights[name], m.weights[name+merged]) }

// Decode is Model.Decode, given for each of the step's tokens the index of its model.
func (multi *MultiLoRA) Decode(step Step, modelOf []int) *NextTokens {
	m, size := multi.joined[0], device.Bucket(len(step.Tokens))
	mask := make([]float32, len(multi.owners)*size)
	for row, owner := range multi.owners {
		for token, model := range modelOf {
			if model == owner {
				mask[row*size+token] = 1
			}
		}
	}
	m.weights[rankMask] = device.Upload(m.Devices[0], mask, len(multi.owners), size)
	defer device.Free(m.weights[rankMask])
	return m.Decode(step)
}

// Free releases the joined factors. A nil MultiLoRA has none.
func (multi *MultiLoRA) Free() {
	if multi != nil {
		multi.joined.Free()
	}
}
