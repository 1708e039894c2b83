package sampler

import (
	"slices"
	"sync"

	"github.com/marsflow/marsflow/models/internal/transformer"
)

// prefixCache keeps the keys and values of recent prompts, and of the rows that have left. A later segment or turn
// under the same weights starts as one of them does, and so does a prompt with the same instructions.
// It takes only the part of the KV cache's budget that running rows do not need.
type prefixCache struct {
	limit int // of its entries

	mu      sync.Mutex
	entries []*prefix // least recently used first
}

// prefix holds the keys and values of tokens[start:], in its first slots. A prompt's start is 0. A row's is the end of
// its prompt, which is kept once for the whole group.
type prefix struct {
	version, agent string
	tokens         []int32
	start          int
	kv             *transformer.KVCache
	bytes          int64
}

// stretch is the positions from..to of some tokens, which an entry holds.
type stretch struct {
	entry    *prefix
	from, to int
}

// match returns the stretches that hold as many of some tokens as can be had, from a position on and with no gap.
// It marks their entries as used.
func (p *prefixCache) match(version string, tokens []int32, position int) (found []stretch) {
	for position < len(tokens) {
		best := stretch{from: position, to: position}
		for _, e := range p.entries {
			if e.version != version || e.start > position || len(e.tokens) <= best.to {
				continue
			}
			if common := commonLength(tokens, e.tokens); common > best.to {
				best.entry, best.to = e, common
			}
		}
		if best.entry == nil {
			break
		}
		p.entries = append(slices.DeleteFunc(p.entries, func(e *prefix) bool { return e == best.entry }), best.entry)
		found, position = append(found, best), best.to
	}
	return found
}

// continues reports whether some tokens go on from the end of a row that is kept. It marks what they need as used.
func (p *prefixCache) continues(version string, tokens []int32) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.match(version, tokens, 0)
	return slices.ContainsFunc(p.entries, func(e *prefix) bool {
		return e.version == version && e.start > 0 && commonLength(tokens, e.tokens) == len(e.tokens)
	})
}

// restore fills as many of a text's pending slots as it can.
func (p *prefixCache) restore(v *version, into *prefillCache, t text) {
	pending := slices.IndexFunc(t.slots, func(slot int) bool { return !into.contents[slot].filled })
	if pending < 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.match(v.name, t.tokens, t.start()+pending) {
		into.fill(v.model, t.slots[s.from-t.start():s.to-t.start()], s.entry.kv, s.from-s.entry.start)
	}
}

// lend calls use with a cache whose first slots are a text's, and reports whether there was one.
func (p *prefixCache) lend(v *version, t text, use func(*transformer.KVCache)) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	found := p.match(v.name, t.tokens, t.start())
	if len(found) != 1 || found[0].entry.start != t.start() || found[0].to != len(t.tokens) {
		return false
	}
	use(found[0].entry.kv)
	return true
}

// keep copies a text out of one of a cache's sequences, if so many slots are enough for it.
// It replaces the entries that the text goes on from.
func (p *prefixCache) keep(v *version, t text, from *transformer.KVCache, sequence, freeSlots int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	slots, found := slotsFor(len(t.slots)), p.match(v.name, t.tokens, t.start())
	if len(t.slots) == 0 || slots > freeSlots || len(found) == 1 && found[0].to == len(t.tokens) {
		return
	}
	p.drop(func(e *prefix) bool {
		return e.version == v.name && e.start >= t.start() && commonLength(t.tokens, e.tokens) == len(e.tokens)
	})
	p.evict(p.limit-1, int64(freeSlots-slots)*v.model.SlotBytes())
	sources := slices.Repeat([]int32{transformer.Keep}, slots)
	for i, slot := range t.slots {
		sources[i] = int32(slot)
	}
	p.entries = append(p.entries, &prefix{
		version: v.name, agent: v.agent, tokens: slices.Clone(t.tokens), start: t.start(),
		kv: v.model.CopySlots(nil, from, sequence, sources), bytes: int64(slots) * v.model.SlotBytes(),
	})
}

// shrink drops the least recently used entries, until the others take at most so many bytes.
func (p *prefixCache) shrink(bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.evict(p.limit, bytes)
}

// forget drops the entries of an agent.
func (p *prefixCache) forget(agent string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drop(func(e *prefix) bool { return e.agent == agent })
}

func (p *prefixCache) evict(count int, bytes int64) {
	for _, e := range p.entries {
		bytes -= e.bytes
	}
	for len(p.entries) > count || bytes < 0 && len(p.entries) > 0 {
		bytes += p.entries[0].bytes
		p.entries[0].kv.Free()
		p.entries = p.entries[1:]
	}
}

func (p *prefixCache) drop(unwanted func(*prefix) bool) {
	p.entries = slices.DeleteFunc(p.entries, func(e *prefix) bool {
		if !unwanted(e) {
			return false
		}
		e.kv.Free()
		return true
	})
}
