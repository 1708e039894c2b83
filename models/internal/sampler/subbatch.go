package sampler

import (
	"math/bits"
	"slices"

	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/models/internal/transformer"
)

const (
	// maxSubBatchRows is how many rows can share a KV cache. Each attends over all of its prompts, under a mask.
	maxSubBatchRows = 16
	// rowsPerAdmission is how many of a request's rows join a batch together. A new sub-batch has room for so many.
	rowsPerAdmission = 8
	// maxMaskedSlots is where attending over other requests' slots costs more than another sub-batch's launches.
	maxMaskedSlots = 512
	// shortReply is the longest reply with which a sub-batch takes other requests, and keeps room for them.
	shortReply = 256
)

// subBatch is some rows, of any jobs, that share a KV cache. A new row can take the sequence ID of one that has left.
type subBatch struct {
	version   *version
	running   []*sequence
	prefilled prefillCache // the prompts
	// generated has each row's own tokens: its earlier segments and turns, and what it has decoded since.
	// In a step all sequences write to the same slot, which is free again when they have all left.
	generated kvCache
	reserved  cacheSize
}

// sequence is a row of a job while it is in a sub-batch.
type sequence struct {
	job       *job
	row       int
	id        int   // below maxSubBatchRows
	prompt    text  // in the sub-batch's prefilled
	slots     []int // of its own tokens, in the sub-batch's generated
	prefilled bool
}

func (s *sequence) isNew() bool { return !s.prefilled }

// cacheSize is the most that some rows can put in a KV cache: shared tokens in all, and their own for each.
type cacheSize struct{ prefilled, sequences, history, generated int }

// own is the slots of each sequence. A step writes to a slot after the longest history.
func (c cacheSize) own() int { return c.history + c.generated }

func (c cacheSize) slots() int {
	return slotsFor(c.prefilled) + c.sequences*generatedSlotsFor(c.own())
}

// generatedSlotsFor rounds more finely than slotsFor at first, since every sequence gets so many.
func generatedSlotsFor(used int) int { return min(transformer.ChunkSize(used), slotsFor(used)) }

func nextPowerOfTwo(n int) int { return 1 << bits.Len(uint(n-1)) }

// rowRange is job.Rows[from:to].
type rowRange struct {
	job      *job
	from, to int
}

// cacheSize is what the rows need in a sub-batch of their own. It is rounded up, so that few shapes are compiled.
func (r rowRange) cacheSize() cacheSize {
	size := cacheSize{prefilled: len(r.job.Prompt), sequences: nextPowerOfTwo(r.to - r.from)}
	for _, row := range r.job.Rows[r.from:r.to] {
		if r.job.Alone {
			size.prefilled += len(row.Tokens)
		} else {
			size.history = max(size.history, len(row.Tokens))
		}
		size.generated = max(size.generated, row.Limit)
	}
	return size
}

// prefillTokens returns all but the last token of a row. The last is the input of its first decoding step.
func (j *job) prefillTokens(row int) []int32 {
	all := slices.Concat(j.Prompt, j.Rows[row].Tokens)
	return all[:len(all)-1]
}

// sharedTokens returns those of a row's prefillTokens that go where the whole sub-batch can attend to them.
// Deterministic runs have their earlier segments there too. Stored ones must go on to the same bits.
func (j *job) sharedTokens(row int) []int32 {
	if j.Alone {
		return j.prefillTokens(row)
	}
	return j.Prompt[:len(j.Prompt)-1]
}

// sizeWith returns what the sub-batch would need with more rows.
func (s *subBatch) sizeWith(rows rowRange) cacheSize {
	more := rows.cacheSize()
	return cacheSize{
		prefilled: s.reserved.prefilled + more.prefilled,
		sequences: max(s.reserved.sequences, nextPowerOfTwo(len(s.running)+rows.to-rows.from)),
		history:   max(s.reserved.history, more.history),
		generated: max(s.reserved.generated, more.generated),
	}
}

// maskedSlots counts the slots that new rows, or the running ones if that is more, would attend over only to mask them.
func (s *subBatch) maskedSlots(rows rowRange) int {
	shared := s.prefilled.longestPrefix(rows.job.sharedTokens(rows.from))
	return max(len(s.prefilled.owners), rows.cacheSize().prefilled) - len(shared)
}

// add gives a row the lowest free sequence ID, and queues its tokens for prefill.
func (s *subBatch) add(j *job, row int) {
	seq := &sequence{job: j, row: row}
	for slices.ContainsFunc(s.running, func(other *sequence) bool { return other.id == seq.id }) {
		seq.id++
	}
	seq.prompt = s.prefilled.add(j.sharedTokens(row), 1<<seq.id)
	s.reserved = s.sizeWith(rowRange{j, row, row + 1})
	s.reserved.prefilled = len(s.prefilled.owners) // which is less, where prefixes are shared
	s.running = append(s.running, seq)
	j.running++
}

// lastToken returns a row's newest token, which is not in the KV cache yet, and its position.
func (s *sequence) lastToken() (token int32, position int) {
	for _, tokens := range [][]int32{s.job.Prompt, s.job.Rows[s.row].Tokens, s.job.decoded[s.row].Tokens} {
		position += len(tokens)
		if len(tokens) > 0 {
			token = tokens[len(tokens)-1]
		}
	}
	return token, position - 1
}

func (s *sequence) appendToken(chosen choice) {
	decoded := &s.job.decoded[s.row]
	decoded.Tokens = append(decoded.Tokens, chosen.token)
	decoded.Logprobs = append(decoded.Logprobs, chosen.logprob)
	decoded.Stop = s.job.StopAfter(s.row, decoded.Tokens)
	if decoded.Stop != "" {
		rl.ReplyEnded(s.job.ctx)
	}
}

// ownText returns the tokens that a row has in the KV cache, with the slots of those that are its own.
func (s *sequence) ownText() text {
	all := slices.Concat(s.job.Prompt, s.job.Rows[s.row].Tokens, s.job.decoded[s.row].Tokens)
	return text{all[:len(all)-1], s.slots}
}

// growGenerated gives every sequence at least so many slots of its own.
func (s *subBatch) growGenerated(used int) {
	cache := &s.generated
	for len(cache.owners) < used {
		cache.owners = append(cache.owners, 0)
	}
	if slots := generatedSlotsFor(len(cache.owners)); cache.kv == nil {
		cache.kv = s.version.model.NewKVCache(s.reserved.sequences, slots)
	} else if slots > cache.kv.Slots || s.reserved.sequences > cache.kv.Sequences {
		cache.kv.Grow(s.reserved.sequences, slots)
	}
}

// allocateSlot gives each running row a slot for the token of the coming step, and returns the sub-batch's part in it.
func (s *subBatch) allocateSlot() transformer.SubBatch {
	cache := &s.generated
	if !slices.Contains(cache.owners, 0) {
		cache.owners = append(cache.owners, 0)
	}
	s.growGenerated(len(cache.owners))
	part := transformer.SubBatch{
		Prefilled: s.prefilled.kv, Generated: cache.kv, Slot: slices.Index(cache.owners, 0),
		AttendsPrefilled: func(id, slot int) bool { return s.prefilled.ownedBy(1<<id, slot) },
		AttendsGenerated: func(id, slot int) bool { return cache.ownedBy(1<<id, slot) },
	}
	for _, seq := range s.running {
		cache.owners[part.Slot] |= 1 << seq.id
		seq.slots = append(seq.slots, part.Slot)
		part.SequenceIDs = append(part.SequenceIDs, int32(seq.id))
	}
	return part
}

// removeFinished drops and returns the rows that are finished, or no longer wanted.
// Their slots hold their keys and values until the next prefill or step.
func (s *subBatch) removeFinished() (removed []*sequence) {
	s.running = slices.DeleteFunc(s.running, func(seq *sequence) bool {
		decoded := seq.job.decoded[seq.row]
		if decoded.Stop == "" && len(decoded.Tokens) < seq.job.Rows[seq.row].Limit && !seq.job.interrupted() {
			return false
		}
		s.prefilled.release(seq.id)
		s.generated.release(seq.id)
		seq.job.running--
		removed = append(removed, seq)
		return true
	})
	return removed
}

func (s *subBatch) free() {
	s.prefilled.kv.Free()
	s.generated.kv.Free()
}
