package transformer

import (
	"math/bits"
	"slices"

	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/shapes"

	"github.com/marsflow/marsflow/models/internal/device"
)

// The most sub-batches that one launch attends for. Each power of two up to that is compiled apart,
// which is worth less on a CPU, where launches are cheap.
const (
	subBatchesPerCardLaunch = 8
	subBatchesPerCPULaunch  = 2
)

// stepAttention is the attention of a decoding step. It takes one program for the KV caches' generated parts and
// then one for their prefilled parts, so that the two lengths are not compiled in every pairing.
type stepAttention struct {
	model      *Model
	subBatches []subBatchInputs
	// The indexes of the sub-batches in each launch of the two programs.
	generatedLaunches, prefilledLaunches [][]int
}

// subBatchInputs has the indexes and masks that a sub-batch's attention needs in every layer.
type subBatchInputs struct {
	SubBatch
	forGenerated, forPrefilled []*Tensor
}

func (m *Model) prepareAttention(subBatches []SubBatch) stepAttention {
	a, first := stepAttention{model: m}, 0
	var generated, prefilled [][2]int
	for _, s := range subBatches {
		a.subBatches = append(a.subBatches, m.uploadSubBatch(s, first))
		first += len(s.SequenceIDs)
		generated = append(generated, [2]int{s.Generated.Sequences, s.Generated.Slots})
		prefilled = append(prefilled, [2]int{s.Generated.Sequences, s.Prefilled.Slots})
	}
	most := subBatchesPerCardLaunch
	if m.Devices[0].IsCPU() {
		most = subBatchesPerCPULaunch
	}
	a.generatedLaunches, a.prefilledLaunches = groupEqual(generated, most), groupEqual(prefilled, most)
	return a
}

// groupEqual returns the indexes of equal shapes, in groups whose sizes are powers of two up to most.
func groupEqual(shapes [][2]int, most int) (groups [][]int) {
	for first, shape := range shapes {
		if slices.Index(shapes, shape) < first {
			continue
		}
		var equal []int
		for i, other := range shapes {
			if other == shape {
				equal = append(equal, i)
			}
		}
		for len(equal) > 0 {
			size := min(1<<(bits.Len(uint(len(equal)))-1), most)
			groups, equal = append(groups, equal[:size]), equal[size:]
		}
	}
	return groups
}

func (a stepAttention) free() {
	for _, s := range a.subBatches {
		device.Free(slices.Concat(s.forGenerated, s.forPrefilled)...)
	}
}

// uploadSubBatch takes the index in the step of the sub-batch's first token.
func (m *Model) uploadSubBatch(s SubBatch, first int) subBatchInputs {
	on, group := m.Devices[0], m.Heads/m.KeyHeads
	sequences, slots := s.Generated.Sequences, s.Generated.Slots
	rowOf := make([]int32, sequences)
	for i, id := range s.SequenceIDs {
		rowOf[id] = int32(first + i)
	}
	bias := make([]float32, sequences*m.KeyHeads*slots*group)
	for i := range bias {
		if slot := i / group; !s.AttendsGenerated(slot/slots/m.KeyHeads, slot%slots) {
			bias[i] = maskedScore
		}
	}
	generatedMask := device.Upload(on, bias, sequences*m.KeyHeads, slots, group)
	prefilledMask := m.mask(s.Prefilled.Slots, sequences, sequences, s.AttendsPrefilled)
	ids := device.Upload(on, padded(s.SequenceIDs, sequences), sequences, 1)
	return subBatchInputs{
		SubBatch:     s,
		forGenerated: []*Tensor{device.Upload(on, rowOf, sequences, 1), device.Index(on, s.Slot), generatedMask},
		forPrefilled: []*Tensor{prefilledMask, ids, device.Index(on, first), device.Index(on, len(s.SequenceIDs))},
	}
}

// run writes a layer's new keys and values to the KV caches, and returns attended with its rows filled in.
func (a stepAttention) run(layer int, qkv, attended *Tensor) *Tensor {
	partial := make([][]*Tensor, len(a.subBatches))
	for _, launch := range a.generatedLaunches {
		for i, results := range a.overGenerated(layer, launch, qkv) {
			partial[launch[i]] = results
		}
	}
	defer device.Free(slices.Concat(partial...)...)
	for _, launch := range a.prefilledLaunches {
		var inputs []*Tensor
		for _, i := range launch {
			s := a.subBatches[i]
			cache := []*Tensor{s.Prefilled.keys[layer], s.Prefilled.values[layer]}
			inputs = slices.Concat(inputs, partial[i], cache, s.forPrefilled)
		}
		attended = device.Update("attend prefilled", func(nodes []*Node) []*Node {
			attended := nodes[len(inputs)]
			for own := range slices.Chunk(nodes[:len(inputs)], len(inputs)/len(launch)) {
				attended = attendPrefilled(own, attended)
			}
			return []*Node{attended}
		}, inputs, attended)[0]
	}
	return attended
}

// overGenerated launches attendGenerated for some sub-batches, and returns the partial attention of each.
func (a stepAttention) overGenerated(layer int, launch []int, qkv *Tensor) [][]*Tensor {
	inputs := []*Tensor{qkv}
	var caches []*Tensor
	for _, i := range launch {
		s := a.subBatches[i]
		inputs = append(inputs, s.forGenerated...)
		caches = append(caches, s.Generated.keys[layer], s.Generated.values[layer])
	}
	results := device.Update("attend generated"+a.model.architecture, func(nodes []*Node) []*Node {
		indexes, caches := queue(nodes[1:len(inputs)]), queue(nodes[len(inputs):])
		var partials, updated []*Node
		for range launch {
			partial, cache := a.model.attendGenerated(nodes[0], indexes.take(3), caches.take(2))
			partials, updated = append(partials, partial...), append(updated, cache...)
		}
		return append(partials, updated...)
	}, inputs, caches...)
	partials, updated := results[:len(results)-len(caches)], results[len(results)-len(caches):]
	for n, i := range launch {
		cache := a.subBatches[i].Generated
		cache.keys[layer], cache.values[layer] = updated[2*n], updated[2*n+1]
	}
	return slices.Collect(slices.Chunk(partials, len(partials)/len(launch)))
}

// attendGenerated treats each head of each sequence as a head with one token. It returns the
// queries and their attention with the sequences as tokens, and the cache with the step's keys and values.
func (m *Model) attendGenerated(all *Node, indexes, cache []*Node) (partial, updated []*Node) {
	qkv, slot, bias, keys, values := graph.Gather(all, indexes[0]), indexes[1], indexes[2], cache[0], cache[1]
	sequences, heads, width, group := qkv.Shape().Dim(0), keys.Shape().Dim(0), keys.Shape().Dim(2), m.Heads/m.KeyHeads
	part := func(from, to int) *Node { return span(qkv, 1, from*m.KeyHeads*width, to*m.KeyHeads*width) }
	queries := graph.Reshape(part(0, group), heads, width, group, 1)
	keys = overwrite(keys, graph.Reshape(part(group, group+1), heads, 1, width), keySlots, slot)
	values = overwrite(values, graph.Reshape(part(group+1, group+2), heads, width, 1), valueSlots, slot)

	empty := attention{graph.ZerosLike(toFloat32(queries)), graph.Scalar(qkv.Graph(), bias.DType(), maskedScore)}
	a := empty.with(queries, kvBlock{keys, values, bias})
	asTokens := func(x *Node, dimensions ...int) *Node {
		return graph.Reshape(graph.Transpose(graph.Reshape(x, sequences, -1), 0, 1), dimensions...)
	}
	shape := []int{m.KeyHeads, width, group, sequences}
	partial = []*Node{
		asTokens(queries, shape...), asTokens(a.output, shape...), asTokens(a.logSumExp, m.KeyHeads, 1, -1),
	}
	return partial, []*Node{keys, values}
}

// attendPrefilled finishes a sub-batch's partial attention, and writes it over the sub-batch's rows of attended.
func attendPrefilled(inputs []*Node, attended *Node) *Node {
	queries, ids, first, count := inputs[0], inputs[6], inputs[7], inputs[8]
	output := attention{inputs[1], inputs[2]}.with(queries, kvBlock{inputs[3], inputs[4], inputs[5]}).output
	rows := graph.Gather(graph.Transpose(graph.Reshape(output, -1, ids.Shape().Dim(0)), 0, 1), ids)
	used := graph.LessThan(graph.Iota(rows.Graph(), shapes.Make(count.DType(), rows.Shape().Dimensions...), 0), count)
	return overwrite(attended, graph.Where(used, rows, window(attended, 0, first, ids.Shape().Dim(0))), 0, first)
}
