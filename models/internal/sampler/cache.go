package sampler

import (
	"slices"

	"github.com/marsflow/marsflow/models/internal/transformer"
)

const (
	prefillChunkTokens = 256
	minSlots           = 64
)

// sequenceSet has a bit for each sequence ID of a sub-batch.
type sequenceSet uint16

// kvCache is a KV cache, with the sequences that attend to each slot that is in use.
type kvCache struct {
	kv     *transformer.KVCache
	owners []sequenceSet
}

func (c *kvCache) ownedBy(all sequenceSet, slot int) bool {
	return slot < len(c.owners) && c.owners[slot]&all == all
}

func (c *kvCache) release(id int) {
	for slot := range c.owners {
		c.owners[slot] &^= 1 << id
	}
}

// slotsFor rounds up finely, because every token attends over the empty slots too.
func slotsFor(used int) int {
	multiple := minSlots
	if used > 256 {
		multiple = max(128, nextPowerOfTwo(used)/16)
	}
	return max((used+multiple-1)/multiple, 1) * multiple
}

// text is some tokens, and the slots of a cache that hold the last so many of them.
type text struct {
	tokens []int32
	slots  []int
}

// start is the position of the first token that has a slot.
func (t text) start() int { return len(t.tokens) - len(t.slots) }

func commonLength(a, b []int32) (length int) {
	for length < min(len(a), len(b)) && a[length] == b[length] {
		length++
	}
	return length
}

// prefillCache holds tokens that rows were given: a sub-batch's prompts, or one row's earlier segments and turns.
// Rows with a common prefix share its slots, even after the first of them has left.
type prefillCache struct {
	kvCache
	texts    []text
	contents []slotContent
}

type slotContent struct {
	token, position int32
	filled          bool // with the token's keys and values
}

// longestPrefix returns the slots of the longest prefix of some tokens that has slots already.
func (p *prefillCache) longestPrefix(tokens []int32) (slots []int) {
	for _, t := range p.texts {
		if common := commonLength(tokens, t.tokens); common > len(slots) {
			slots = t.slots[:common:common]
		}
	}
	return slots
}

// add gives a sequence slots for its tokens, and shares those of a prefix that another has.
func (p *prefillCache) add(tokens []int32, owner sequenceSet) text {
	shared := p.longestPrefix(tokens)
	for _, slot := range shared {
		p.owners[slot] |= owner
	}
	added := text{tokens, append(shared, p.allocate(tokens, len(shared), owner)...)}
	if len(shared) < len(tokens) {
		p.texts = append(p.texts, added)
	}
	return added
}

// allocate returns new slots for some tokens, from a position on.
func (p *prefillCache) allocate(tokens []int32, start int, owner sequenceSet) (slots []int) {
	for position := start; position < len(tokens); position++ {
		slots = append(slots, len(p.owners))
		p.owners = append(p.owners, owner)
		p.contents = append(p.contents, slotContent{token: tokens[position], position: int32(position)})
	}
	return slots
}

// fill copies keys and values into some slots, from as many consecutive slots of another cache.
func (p *prefillCache) fill(model *transformer.Model, slots []int, from *transformer.KVCache, first int) {
	size := slotsFor(slices.Max(slots) + 1)
	if p.kv != nil {
		size = max(size, p.kv.Slots)
	}
	sources := slices.Repeat([]int32{transformer.Keep}, size)
	for i, slot := range slots {
		sources[slot] = int32(first + i)
		p.contents[slot].filled = true
	}
	p.kv = model.CopySlots(p.kv, from, 0, sources)
}

// pendingSlot is a slot that is not filled yet.
type pendingSlot struct {
	cache *prefillCache
	slot  int
}

func (p *prefillCache) pending() (slots []pendingSlot) {
	for slot, content := range p.contents {
		if !content.filled {
			slots = append(slots, pendingSlot{p, slot})
		}
	}
	return slots
}

// attends reports whether a pending token attends to an earlier slot: to one that all of its owners have.
func (s pendingSlot) attends(cache *prefillCache, slot int) bool {
	return cache.ownedBy(s.cache.owners[s.slot], slot)
}
