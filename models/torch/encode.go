package torch

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/marsflow/marsflow/models/engine"
)

// This file writes packs for the ranks, and reads their scores.

// encode pads a pack to a length that divides among the ranks that share it. Only trained tokens are scored.
// A piece's prompt is given by its number among the pack's pieces and then the held ones, or is nil.
func (p pack) encode(groups []engine.Group, held pack, split int) arguments {
	var tokens, positions, targets, topKs []int32
	var temperatures, topPs []float32
	var lengths []int
	var truncated bool
	for _, q := range p.pieces {
		group := groups[q.group]
		var sample engine.Sample
		if q.sample != inPrompt {
			sample = group.Samples[q.sample]
		}
		for t, trained := range sample.Mask {
			if trained {
				positions = append(positions, int32(len(tokens)+len(group.Prompt)+t-1-q.from))
				targets = append(targets, sample.Tokens[t])
				temperatures = append(temperatures, float32(cmp.Or(group.Temperature, 1)))
				topKs = append(topKs, int32(group.Truncation.TopK))
				topPs = append(topPs, float32(cmp.Or(group.Truncation.TopP, 1)))
			}
		}
		tokens = append(tokens, slices.Concat(group.Prompt, sample.Tokens)[q.from:q.to]...)
		lengths = append(lengths, q.length())
		truncated = truncated || group.Truncation.Active()
	}
	if padding := split - len(tokens)%split; padding < split || len(tokens) == 0 {
		tokens = append(tokens, make([]int32, padding)...)
		lengths = append(lengths, padding)
	}
	prompts := make([]*int, len(lengths))
	for i, q := range p.pieces {
		prompt := piece{group: q.group, sample: inPrompt, to: q.from}
		if own := slices.Index(p.pieces, prompt); own >= 0 {
			prompts[i] = &own
		} else if q.from > 0 {
			prompts[i] = new(len(lengths) + slices.Index(held.pieces, prompt))
		}
	}
	encoded := arguments{"lengths": lengths, "prompts": prompts, "tokens": raw(tokens),
		"positions": raw(positions), "targets": raw(targets), "temperatures": raw(temperatures)}
	if truncated {
		encoded["top_ks"], encoded["top_ps"] = raw(topKs), raw(topPs)
	}
	return encoded
}

// raw returns an array's bytes, which JSON carries far faster than its numbers.
func raw[T int32 | float32](values []T) []byte {
	data, _ := binary.Append([]byte{}, binary.LittleEndian, values) // it fails only for other types
	return data
}

func floats(data []byte) []float32 {
	values := make([]float32, len(data)/4)
	_, _ = binary.Decode(data, binary.LittleEndian, values) // it fails only if data is too short
	return values
}

// unmask spreads the first of some values over a sample's trained tokens, and returns the rest too.
func unmask(mask []bool, values []float32) (byToken, rest []float32) {
	byToken = make([]float32, len(mask))
	for t, trained := range mask {
		if trained {
			byToken[t], values = values[0], values[1:]
		}
	}
	return byToken, values
}

// appendMasked is the reverse of unmask.
func appendMasked(values []float32, mask []bool, byToken []float32) []float32 {
	for t, trained := range mask {
		if trained {
			values = append(values, byToken[t])
		}
	}
	return values
}
