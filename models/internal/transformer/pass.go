package transformer

import (
	"slices"

	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"

	"github.com/marsflow/marsflow/models/internal/device"
)

// Chunk is some tokens that go through the model together.
type Chunk struct {
	Tokens, Positions []int32
	Size              int // with padding
	// Attends says whether a token attends to one before it in the chunk.
	Attends func(token, earlier int) bool
	Past    []PastKV

	KVOnly          bool // only its keys and values are wanted, which spares most of the last layer
	KeepActivations bool // for Backward
}

// PastKV is some earlier tokens that a chunk attends to.
type PastKV struct {
	Cache    *KVCache
	Gradient *KVCache // Backward adds to it
	// Attends says whether a token attends to a slot. If it is nil, every token attends to the first Count.
	Attends func(token, slot int) bool
	Count   int
}

// bias uploads the mask of some earlier tokens, for a chunk.
func (m *Model) bias(past PastKV, chunk Chunk) *Tensor {
	if past.Attends != nil {
		return m.mask(past.Cache.Slots, len(chunk.Tokens), chunk.Size, past.Attends)
	}
	bias := allMasked(past.Cache.Slots)
	clear(bias[:past.Count])
	return device.Upload(m.Devices[0], bias, 1, len(bias), 1)
}

// ChunkTokens is the longest chunk worth making within a budget.
func (m *Model) ChunkTokens(budget int) int {
	if saturating := m.Devices[0].SaturatingTokens; saturating > 0 {
		return min(saturating, budget)
	}
	return budget
}

// ChunkSize pads a chunk's length. The sampler and the trainer agree on it, and so share their programs.
func ChunkSize(tokens int) int { return device.Bucket((tokens + 31) / 32 * 32) }

// Pass is a chunk that has been through the model.
type Pass struct {
	Hidden *Tensor  // [width, size], before the final norm
	KV     *KVCache // the chunk's keys and values

	model          *Model
	tokens         []int32
	rotation       *Tensor
	emptyAttention []*Tensor
	blocks         []PastKV // its own tokens, and then the past
	masks          []*Tensor
	layers         []activations
}

// activations are what a layer's backward pass needs.
type activations struct {
	hidden, queries *Tensor
	products        []*Tensor // of preAttention
	attention       []*Tensor // nil if the layer ended before it
	mlp             mlpActivations
}

func (a activations) free() {
	device.Free(slices.Concat(a.products, a.attention, []*Tensor{a.hidden, a.queries})...)
	a.mlp.free()
}

// Forward runs a chunk through the layers.
func (m *Model) Forward(chunk Chunk) *Pass {
	p := &Pass{model: m, tokens: chunk.Tokens, KV: &KVCache{Sequences: 1, Slots: chunk.Size}}
	p.emptyAttention = m.emptyAttention(chunk.Size)
	p.Hidden, p.rotation = m.embed(chunk.Tokens, chunk.Positions, chunk.Size)
	causal := func(token, other int) bool { return other == token || other < token && chunk.Attends(token, other) }
	p.blocks = append([]PastKV{{Cache: p.KV, Attends: causal}}, chunk.Past...)
	for _, block := range p.blocks {
		p.masks = append(p.masks, m.bias(block, chunk))
	}
	for index := range m.Layers {
		prefix := layerPrefix(index)
		qkv, products := m.forward(preAttention, prefix, keepProducts, p.Hidden, p.rotation)
		a := activations{hidden: p.Hidden, queries: qkv[0], products: products}
		p.KV.keys, p.KV.values = append(p.KV.keys, qkv[1]), append(p.KV.values, qkv[2])
		p.Hidden = nil
		if !chunk.KVOnly || index < m.Layers-1 {
			a.attention = p.attend(index, a.queries)
			p.Hidden, a.mlp = m.mlpForward(prefix, keepProducts, a.hidden, a.attention[0], len(chunk.Tokens))
		}
		if chunk.KeepActivations {
			p.layers = append(p.layers, a)
		} else {
			a.free()
		}
	}
	return p
}

func (p *Pass) attend(index int, queries *Tensor) []*Tensor {
	before := p.emptyAttention
	for i, block := range p.blocks {
		after := device.Run("attend", func(inputs []*Node) []*Node {
			a := attention{inputs[1], inputs[2]}.with(inputs[0], kvBlock{inputs[3], inputs[4], inputs[5]})
			return []*Node{a.output, a.logSumExp}
		}, queries, before[0], before[1], block.Cache.keys[index], block.Cache.values[index], p.masks[i])
		if i > 0 {
			device.Free(before...)
		}
		before = after
	}
	return before
}

// Backward adds the share of a pass that kept its activations to the model's gradient, and to those of its past.
// It frees dHidden, which is [width, size]. Later chunks that attended to this one have added to dKV, which it
// also frees. If there were none, and the chunk is not KVOnly, dKV may be nil.
func (p *Pass) Backward(dHidden *Tensor, dKV *KVCache, gradient *Gradient) {
	m := p.model
	for index, a := range slices.Backward(p.layers) {
		prefix := layerPrefix(index)
		var dQKV []*Tensor
		if dKV != nil {
			dQKV = []*Tensor{dKV.keys[index], dKV.values[index]}
		}
		if a.attention == nil {
			dQKV = append(m.zeros(prefix, dtypes.Float32, a.queries.Dimensions()), dQKV...)
		} else {
			dInputs := m.mlpBackward(prefix, a, dHidden, gradient)
			dQKV = p.attendBackward(index, dInputs[1], dQKV)
			device.Free(dHidden, dInputs[1])
			dHidden = dInputs[0]
		}
		dInput := m.backward(preAttention, prefix, []*Tensor{a.hidden, p.rotation}, a.products, dQKV, gradient)[0]
		dHidden = addTo(dHidden, dInput)
		device.Free(append(dQKV, dInput)...)
		a.free()
	}
	if gradient.everyWeight() {
		m.embedBackward(p.tokens, dHidden, gradient)
	}
	device.Free(dHidden)
}

// attendBackward returns the gradients of a layer's queries, keys and values, and adds to those of its past.
// It is given what later chunks have added to the last two, if anything, and frees that.
func (p *Pass) attendBackward(index int, dOutput *Tensor, dKV []*Tensor) []*Tensor {
	a := p.layers[index]
	// add returns a block's three gradients, and adds the last of them to as many sums as it is given.
	add := func(block int, sums ...*Tensor) []*Tensor {
		kv := p.blocks[block].Cache
		inputs := []*Tensor{a.queries, dOutput, a.attention[0], a.attention[1], kv.keys[index], kv.values[index]}
		return device.Update("attend backward", func(in []*Node) []*Node {
			dQ, dK, dV := attention{in[2], in[3]}.backward(in[0], in[1], kvBlock{in[4], in[5], in[6]})
			results := []*Node{dQ, dK, dV}
			added := results[len(results)-len(sums):]
			for i, sum := range in[7:] {
				added[i] = graph.Add(sum, added[i])
			}
			return results
		}, append(inputs, p.masks[block]), sums...)
	}
	own := add(0, dKV...)
	for i, past := range p.blocks[1:] {
		sums := add(1+i, own[0], past.Gradient.keys[index], past.Gradient.values[index])
		own[0], past.Gradient.keys[index], past.Gradient.values[index] = sums[0], sums[1], sums[2]
	}
	return own
}

// addTo returns a + b, and frees a.
func addTo(a, b *Tensor) *Tensor {
	defer device.Free(a)
	return device.Run("add", func(inputs []*Node) []*Node { return []*Node{graph.Add(inputs[0], inputs[1])} }, a, b)[0]
}

// FreeActivations releases all of a pass but its keys and values.
func (p *Pass) FreeActivations() {
	device.Free(slices.Concat(p.masks, p.emptyAttention, []*Tensor{p.Hidden, p.rotation})...)
	for _, a := range p.layers {
		a.free()
	}
}

// Free releases a pass.
func (p *Pass) Free() {
	p.FreeActivations()
	p.KV.Free()
}
