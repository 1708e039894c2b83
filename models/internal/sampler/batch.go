package sampler

import (
	"cmp"
	"slices"

	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/models/internal/device"
	"github.com/marsflow/marsflow/models/internal/transformer"
)

// batch is the rows that are being decoded together.
type batch struct {
	sampler   *Sampler
	first     *job // sets the base model and the KV cache's budget
	overtaken int  // how often rows have joined ahead of an older request
	prefixes  *prefixCache

	versions   versions
	devices    []*device.Device
	jobs       []*job // those that still wait for their result
	subBatches []*subBatch
}

// run decodes until no request that can join is left.
func (b *batch) run() (err error) {
	defer device.Catch(&err)
	if b.first.Alone { // what others have computed may be rounded differently
		b.prefixes.shrink(0)
		b.prefixes = &prefixCache{limit: 1}
		defer b.prefixes.shrink(0)
	}
	defer func() {
		for _, s := range b.subBatches {
			s.free()
		}
		b.versions.releaseUnused(nil)
	}()
	for busy := true; busy && err == nil; {
		busy, err = b.step()
	}
	return err
}

// step prefills the rows that can join, or else decodes one token. It reports whether there was anything to do.
func (b *batch) step() (busy bool, err error) {
	joined := false
	for rows := b.sampler.admit(b); rows.job != nil; rows = b.sampler.admit(b) {
		b.add(rows)
		joined = true
	}
	if !joined && b.versions.releaseUnused(b.subBatches) {
		return true, nil // which may let another version in
	}
	if len(b.subBatches) > 0 {
		defer b.subBatches[0].version.model.LockDevices()()
		if joined {
			b.prefill()
		} else if err := b.decode(); err != nil {
			return true, err
		}
	}
	busy = joined || len(b.subBatches) > 0
	b.removeFinished()
	return busy, nil
}

// add puts rows into a sub-batch. A new one has room for more rows, unless replies are long or memory is short.
func (b *batch) add(rows rowRange) {
	if !slices.Contains(b.jobs, rows.job) {
		b.jobs = append(b.jobs, rows.job)
	}
	if rows.job.interrupted() {
		return
	}
	v, err := b.versions.load(rows.job)
	if err != nil {
		b.refuse(rows.job, err)
		return
	}
	b.devices = v.model.Devices
	s := b.bestSubBatch(rows)
	if s == nil {
		s = &subBatch{version: v, reserved: rows.cacheSize()}
		wider := s.reserved
		wider.sequences = rowsPerAdmission
		if wider.own() <= shortReply && wider.slots() <= b.freeSlots() && b.sampler.reducedRows == 0 {
			s.reserved = wider
		}
		b.subBatches = append(b.subBatches, s)
	}
	for row := rows.from; row < rows.to; row++ {
		s.add(rows.job, row)
	}
}

// refuse takes out a job whose weights could not be loaded. If others' weights took up room, it tries again alone.
func (b *batch) refuse(j *job, err error) {
	b.jobs = slices.DeleteFunc(b.jobs, func(other *job) bool { return other == j })
	if len(b.versions.loaded) == 0 {
		b.sampler.fail([]*job{j}, err)
		return
	}
	j.MaxAgents = 1
	b.sampler.retry([]*job{j}, b.sampler.reducedRows)
}

// bestSubBatch returns the sub-batch in which the rows waste the least attention, or nil if none can take them.
func (b *batch) bestSubBatch(rows rowRange) (best *subBatch) {
	least := maxMaskedSlots
	for _, s := range b.subBatches {
		if s.version.name != rows.job.Version {
			continue
		}
		size := s.sizeWith(rows)
		moreSlots := size.slots() - s.reserved.slots()
		if size.sequences > maxSubBatchRows || size.own() > shortReply || moreSlots > b.freeSlots() {
			continue
		}
		if masked := s.maskedSlots(rows); masked < least {
			best, least = s, masked
		}
	}
	return best
}

// prefill fills the KV cache of the rows that have just been added.
func (b *batch) prefill() {
	b.prefixes.shrink(int64(b.spareSlots()) * b.subBatches[0].version.model.SlotBytes())
	for _, s := range b.subBatches {
		if slices.ContainsFunc(s.running, (*sequence).isNew) {
			s.prefill(b.prefixes, b.spareSlots())
		}
	}
}

func (b *batch) runningRows() (count int) {
	for _, s := range b.subBatches {
		count += len(s.running)
	}
	return count
}

// freeSlots is the part of the KV cache's budget that no sub-batch has reserved.
func (b *batch) freeSlots() int {
	free := b.first.Slots
	for _, s := range b.subBatches {
		free -= s.reserved.slots()
	}
	return free
}

// spareSlots is what the prefix cache may take, which is nothing while the device is short of memory.
func (b *batch) spareSlots() int {
	if b.sampler.reducedRows > 0 {
		return 0
	}
	return b.freeSlots()
}

// decode appends one token to every running row.
func (b *batch) decode() error {
	step := transformer.Step{PaddedRows: max(32, nextPowerOfTwo(b.runningRows())) + maxSubBatchRows}
	var draws []draw
	var truncations []rl.Truncation
	var running []*sequence
	var versionOf []*version
	for _, s := range b.subBatches {
		step.SubBatches = append(step.SubBatches, s.allocateSlot())
		running = append(running, s.running...)
		versionOf = append(versionOf, slices.Repeat([]*version{s.version}, len(s.running))...)
	}
	for _, seq := range running {
		j := seq.job
		token, position := seq.lastToken()
		step.Tokens = append(step.Tokens, token)
		step.Positions = append(step.Positions, int32(position))
		step.Temperatures = append(step.Temperatures, float32(cmp.Or(j.Temperature, 1))) // greedy rows are scored at 1
		seed := j.Rows[seq.row].Seed
		d, truncation := draw{seed: seed, position: position, topP: j.TopP, greedy: j.Temperature == 0}, rl.Truncation{}
		if j.TopK > 0 || j.Renormalize { // otherwise choose applies top-p, which costs less
			d.topP, truncation = 1, j.Truncation()
		}
		draws, truncations = append(draws, d), append(truncations, truncation)
	}
	next := b.versions.decode(step, versionOf)
	defer next.Free()
	next.Truncate(truncations)
	choices, err := choose(next, draws)
	for i, chosen := range choices {
		running[i].appendToken(chosen)
	}
	return err
}

// removeFinished drops the rows and sub-batches that are done, and answers the jobs that have no row left.
func (b *batch) removeFinished() {
	for _, s := range b.subBatches {
		for _, seq := range s.removeFinished() {
			if !seq.job.Alone && !seq.job.interrupted() {
				b.prefixes.keep(s.version, seq.ownText(), s.generated.kv, seq.id, b.spareSlots())
			}
		}
	}
	b.subBatches = slices.DeleteFunc(b.subBatches, func(s *subBatch) bool {
		if len(s.running) == 0 {
			s.free()
		}
		return len(s.running) == 0
	})
	b.jobs = slices.DeleteFunc(b.jobs, func(j *job) bool {
		done := j.running == 0 && j.started == len(j.Rows)
		if done {
			j.done <- j.ctx.Err()
		}
		return done
	})
}
