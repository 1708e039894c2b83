package torch

import (
	"cmp"
	"math"
	"slices"

	"github.com/marsflow/marsflow/models/engine"
	"github.com/marsflow/marsflow/models/sizing"
)

// This file cuts a batch into micro-batches, so that a group's prompt is read once and the ranks end together.

const (
	// inPrompt is the sample of a piece that its group's samples attend to.
	inPrompt = -1
	// heldTokens bounds the prompts that a rank holds while it reads their samples, unless one is longer by itself.
	heldTokens = 2048
	// keysPerToken is for how many tokens the keys and values take as much memory as one token's activations.
	keysPerToken = 16
)

// piece is a stretch of positions in a prompt and the sample after it. It attends to the prompt before it.
//
// A prompt's piece leaves out its last token, which opens each sample. A sample's last token predicts nothing.
type piece struct {
	group, sample int
	from, to      int
}

func (p piece) length() int { return p.to - p.from }

// size is the piece's memory, in tokens. It has a copy of its prompt's keys and values.
func (p piece) size() int { return p.length() + p.from/keysPerToken }

// pack is pieces that go through the model together, such as one rank's micro-batch.
type pack struct {
	pieces []piece
	size   int
	cost   float64
}

func join(packs []pack) (joined pack) {
	for _, p := range packs {
		joined.pieces = append(joined.pieces, p.pieces...)
		joined.size += p.size
		joined.cost += p.cost
	}
	return joined
}

func costliestFirst(a, b pack) int { return cmp.Compare(b.cost, a.cost) }

// pass has a pack for each set of ranks that share one. They wait for each other at every layer.
type pass []pack

// round is some passes over samples. Before them comes a pass over the prompts of the groups that fit no one pack,
// whose keys and values the ranks hold. It goes backward last, once the samples have added to their gradients.
type round struct {
	prompts pass // nil if no rank has any
	samples []pass
}

// passes lists them all, in the order in which they go forward.
func (r round) passes() []pass {
	if r.prompts == nil {
		return r.samples
	}
	return append([]pass{r.prompts}, r.samples...)
}

// duration is the cost of some rounds to ranks that wait for each other.
func duration(rounds []round) (cost float64) {
	for _, r := range rounds {
		for _, packs := range r.passes() {
			cost += slices.MinFunc(packs, costliestFirst).cost
		}
	}
	return cost
}

// planner plans the passes over a batch.
type planner struct {
	shape      sizing.Shape
	budget     int  // the size of a pack, unless one piece is larger
	sideBySide int  // the packs in a pass
	separate   bool // each sample is read with its own copy of the prompt
}

// plan reads each prompt once. The exception is a group that would keep other ranks waiting for longer than it takes
// them to read its prompt too, which is divided. The costliest round is first, so that a lack of memory shows early.
func (p planner) plan(groups []engine.Group) []round {
	if p.separate {
		return p.arrange(p.divide(groups, 0))
	}
	whole := p.divide(groups, math.Inf(1))
	best := p.arrange(whole)
	if p.sideBySide == 1 {
		return best
	}
	share := costOf(whole) / float64(p.sideBySide)
	for _, most := range []float64{share, share / 2, share / 4, 0} {
		if rounds := p.arrange(p.divide(groups, most)); duration(rounds) < duration(best) {
			best = rounds
		}
	}
	return best
}

// task is samples of one group that go to one rank, with their prompt.
type task struct {
	held    pack   // the prompt, if they do not fit one pack with it
	samples []pack // which may go into different micro-batches
	cost    float64
}

func costOf(tasks []task) (cost float64) {
	for _, t := range tasks {
		cost += t.cost
	}
	return cost
}

// trainedPieces returns a piece for each sample of a group that the loss covers, longest first.
func trainedPieces(g int, group engine.Group) (pieces []piece) {
	prompt := len(group.Prompt) - 1
	for s, sample := range group.Samples {
		if sample.Weight != 0 && sample.TrainedTokens() > 0 {
			pieces = append(pieces, piece{group: g, sample: s, from: prompt, to: prompt + len(sample.Tokens)})
		}
	}
	slices.SortStableFunc(pieces, func(a, b piece) int { return cmp.Compare(b.to, a.to) })
	return pieces
}

// divide makes each group into as many tasks as keep them near some cost.
func (p planner) divide(groups []engine.Group, most float64) (tasks []task) {
	for g, group := range groups {
		var samples []pack
		for _, sample := range trainedPieces(g, group) {
			samples = append(samples, p.packOf(sample))
		}
		if len(samples) == 0 {
			continue
		}
		prompt := p.packOf(piece{group: g, sample: inPrompt, to: len(group.Prompt) - 1})
		count := max(math.Ceil((prompt.cost+join(samples).cost)/most), 1)
		if prompt.size == 0 || count > float64(len(samples)) {
			count = float64(len(samples))
		}
		for _, part := range spread(samples, int(count), math.MaxInt, measurePack) {
			tasks = append(tasks, p.taskOf(prompt, part))
		}
	}
	return tasks
}

func (p planner) taskOf(prompt pack, samples []pack) task {
	together := join(append([]pack{prompt}, samples...))
	if len(samples) == 1 {
		alone := samples[0].pieces[0]
		alone.from = 0
		together = p.packOf(alone)
	} else if together.size > p.budget {
		return task{held: prompt, samples: samples, cost: together.cost}
	}
	return task{samples: []pack{together}, cost: together.cost}
}

func (p planner) packOf(one piece) pack {
	cost := p.shape.LayersCost(one.from, one.to)
	if one.sample != inPrompt {
		cost += p.shape.HeadCost(one.length())
	}
	return pack{pieces: []piece{one}, size: one.size(), cost: cost}
}

// arrange gives tasks to ranks and rounds.
func (p planner) arrange(tasks []task) (rounds []round) {
	if len(tasks) == 0 {
		return nil
	}
	measure := func(t task) (int, float64) { return t.held.size, t.cost }
	var shares [][]task
	for count := p.sideBySide; ; count = (len(shares) + p.sideBySide - 1) / p.sideBySide * p.sideBySide {
		shares = spread(tasks, count, min(p.budget, heldTokens), measure)
		if len(shares) == count {
			break
		}
	}
	slices.SortStableFunc(shares, func(a, b []task) int { return cmp.Compare(costOf(b), costOf(a)) })
	for byRank := range slices.Chunk(shares, p.sideBySide) {
		if len(byRank[0]) > 0 {
			rounds = append(rounds, p.roundOf(byRank))
		}
	}
	return rounds
}

// roundOf cuts each rank's tasks into the same number of packs, some of which may be empty.
func (p planner) roundOf(byRank [][]task) (r round) {
	prompts, samples := make(pass, len(byRank)), make([][]pack, len(byRank))
	for rank, tasks := range byRank {
		for _, t := range tasks {
			prompts[rank] = join([]pack{prompts[rank], t.held})
			samples[rank] = append(samples[rank], t.samples...)
		}
	}
	if join(prompts).size > 0 {
		r.prompts = prompts
	}
	packs := make([][]pack, len(byRank))
	for count, needed := 0, 1; count < needed; {
		count = needed
		for rank := range byRank {
			packs[rank] = nil
			for _, parts := range spread(samples[rank], count, p.budget, measurePack) {
				packs[rank] = append(packs[rank], join(parts))
			}
			slices.SortStableFunc(packs[rank], costliestFirst)
			needed = max(needed, len(packs[rank]))
		}
	}
	r.samples = make([]pass, len(packs[0]))
	for _, own := range packs {
		for i, one := range own {
			r.samples[i] = append(r.samples[i], one)
		}
	}
	return r
}

func measurePack(p pack) (size int, cost float64) { return p.size, p.cost }

// spread puts each item, costliest first, into the cheapest of so many bins that has room, or else into a further one.
// An item that is larger than the limit has a bin to itself.
func spread[Item any](items []Item, count, limit int, measure func(Item) (size int, cost float64)) [][]Item {
	items = slices.Clone(items)
	slices.SortStableFunc(items, func(a, b Item) int {
		_, first := measure(a)
		_, second := measure(b)
		return cmp.Compare(second, first)
	})
	bins, sizes, costs := make([][]Item, count), make([]int, count), make([]float64, count)
	for _, item := range items {
		size, cost := measure(item)
		chosen := -1
		for i, used := range sizes {
			room := used == 0 || size == 0 || used+size <= limit
			if room && (chosen < 0 || costs[i] < costs[chosen]) {
				chosen = i
			}
		}
		if chosen < 0 {
			chosen = len(bins)
			bins, sizes, costs = append(bins, nil), append(sizes, 0), append(costs, 0)
		}
		bins[chosen] = append(bins[chosen], item)
		sizes[chosen] += size
		costs[chosen] += cost
	}
	return bins
}
