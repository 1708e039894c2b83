package sampler

import (
	"slices"
	"sync"

	"github.com/marsflow/marsflow/internal/rl"
)

// cachedBatches is how many full batches' worth of rows and prompts a sampler keeps after they have left.
const cachedBatches = 2

// Pool is a sampler for each copy of a model.
type Pool struct {
	Rows int // that each decodes at once

	mu       sync.Mutex
	samplers []*Sampler
}

// Pick returns the sampler of one of so many copies: the one that holds the KV cache of a reply that the decoding goes
// on from, and otherwise the least busy. The rows count towards its load until done is called.
func (p *Pool) Pick(copies int, version string, d rl.Decoding) (s *Sampler, index int, done func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.samplers) < copies {
		rows := max(p.Rows, rowsPerAdmission)
		p.samplers = append(p.samplers, &Sampler{maxRows: rows, prefixes: prefixCache{limit: cachedBatches * rows}})
	}
	var holders []*Sampler
	if len(d.Rows) > 0 {
		tokens := slices.Concat(d.Prompt, d.Rows[0].Tokens)
		holders = slices.DeleteFunc(slices.Clone(p.samplers[:copies]), func(s *Sampler) bool {
			return !s.prefixes.continues(version, tokens)
		})
	}
	if len(holders) == 0 {
		holders = p.samplers[:copies]
	}
	s = slices.MinFunc(holders, func(a, b *Sampler) int { return a.load - b.load })
	s.load += len(d.Rows)
	return s, slices.Index(p.samplers, s), func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		s.load -= len(d.Rows)
	}
}

// Forget frees the KV caches that are kept of an agent's rows that have left.
func (p *Pool) Forget(agent string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.samplers {
		s.prefixes.forget(agent)
	}
}

// ForgetAll is Forget for every agent.
func (p *Pool) ForgetAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.samplers {
		s.prefixes.shrink(0)
	}
}
