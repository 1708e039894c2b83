package sampler

import (
	"slices"

	"github.com/marsflow/marsflow/models/internal/transformer"
)

// prefill fills the KV cache of the sub-batch's new rows: from the prefix cache where it can, and otherwise by
// computing. It leaves their prompts in the prefix cache, which may take so many slots.
func (s *subBatch) prefill(prefixes *prefixCache, freeSlots int) {
	model := s.version.model
	added := slices.DeleteFunc(slices.Clone(s.running), func(seq *sequence) bool { return !seq.isNew() })
	var prompts []text
	for i, seq := range added {
		if length := len(seq.job.Prompt) - 1; i == 0 || seq.job != added[i-1].job {
			prompts = append(prompts, text{seq.prompt.tokens[:length], seq.prompt.slots[:length]})
		}
		seq.prefilled = true
	}
	for _, prompt := range prompts {
		prefixes.restore(s.version, &s.prefilled, prompt)
	}
	prefillSlots(model, &s.prefilled, s.prefilled.pending())
	if s.prefilled.kv == nil { // the prompts had one token each
		s.prefilled.kv = model.NewKVCache(1, minSlots)
	}
	s.prefillHistories(prefixes, added)
	for _, prompt := range prompts {
		prefixes.keep(s.version, prompt, s.prefilled.kv, 0, freeSlots)
	}
}

// history is a row's earlier segments and turns, on their way into its own slots.
type history struct {
	prefillCache
	seq *sequence
}

// prefillHistories takes as few rows at a time as fill a chunk, since a history is held twice until it is moved.
func (s *subBatch) prefillHistories(prefixes *prefixCache, added []*sequence) {
	var histories []*history
	var pending []pendingSlot
	for i, seq := range added {
		if h := s.restoreHistory(prefixes, seq); h != nil {
			histories, pending = append(histories, h), append(pending, h.pending()...)
		}
		if len(pending) > 0 && len(pending) < prefillChunkTokens && i < len(added)-1 {
			continue
		}
		prefillSlots(s.version.model, &s.prefilled, pending)
		for _, h := range histories {
			s.takeIn(h.seq, h.kv)
			h.kv.Free()
		}
		histories, pending = nil, nil
	}
}

// restoreHistory returns nil if a row has no history, or if that could go straight into its slots.
func (s *subBatch) restoreHistory(prefixes *prefixCache, seq *sequence) *history {
	h, tokens := &history{seq: seq}, seq.job.prefillTokens(seq.row)
	seq.slots = h.allocate(tokens, len(seq.prompt.tokens), 1<<seq.id)
	own := text{tokens, seq.slots}
	if len(own.slots) == 0 || prefixes.lend(s.version, own, func(kv *transformer.KVCache) { s.takeIn(seq, kv) }) {
		return nil
	}
	prefixes.restore(s.version, &h.prefillCache, own)
	return h
}

// takeIn copies a row's history into the first of its own slots.
func (s *subBatch) takeIn(seq *sequence, kv *transformer.KVCache) {
	s.growGenerated(len(seq.slots))
	s.version.model.SetSequence(s.generated.kv, seq.id, kv)
	for _, slot := range seq.slots {
		s.generated.owners[slot] |= 1 << seq.id
	}
}

// prefillSlots computes pending slots, in chunks. They are all in a sub-batch's prompts, or all in its rows' histories.
func prefillSlots(model *transformer.Model, prompts *prefillCache, pending []pendingSlot) {
	for slots := range slices.Chunk(pending, model.ChunkTokens(prefillChunkTokens)) {
		chunk := transformer.Chunk{Size: transformer.ChunkSize(len(slots)), KVOnly: true}
		chunk.Attends = func(token, earlier int) bool {
			return slots[token].attends(slots[earlier].cache, slots[earlier].slot)
		}
		caches, written := []*prefillCache{prompts}, map[*prefillCache][]int{}
		for _, s := range slots {
			content := s.cache.contents[s.slot]
			chunk.Tokens = append(chunk.Tokens, content.token)
			chunk.Positions = append(chunk.Positions, content.position)
			caches, written[s.cache] = append(caches, s.cache), append(written[s.cache], s.slot)
		}
		caches = slices.Compact(caches)
		for _, cache := range caches {
			attends := func(token, slot int) bool {
				return slots[token].attends(cache, slot) && cache.contents[slot].filled
			}
			if cache.kv != nil {
				chunk.Past = append(chunk.Past, transformer.PastKV{Cache: cache.kv, Attends: attends})
			}
		}
		pass, first := model.Forward(chunk), 0
		for _, cache := range caches {
			if len(written[cache]) > 0 {
				cache.fill(model, written[cache], pass.KV, first)
				first += len(written[cache])
			}
		}
		pass.Free()
	}
}
