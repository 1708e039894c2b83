package torch

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/marsflow/marsflow/models/engine"
	"github.com/marsflow/marsflow/models/sizing"
)

var qwen8B = sizing.Shape{Layers: 36, Width: 4096, Vocabulary: 151936, Heads: 32, KeyHeads: 8, HeadWidth: 128, MLPWidth: 12288}

// groupOf numbers its tokens, so that no two texts have the same.
func groupOf(prompt int, samples ...int) engine.Group {
	next := int32(0)
	tokens := func(count int) (ids []int32) {
		for range count {
			next++
			ids = append(ids, next)
		}
		return ids
	}
	group := engine.Group{Prompt: tokens(prompt)}
	for _, length := range samples {
		group.Samples = append(group.Samples, engine.Sample{Tokens: tokens(length), Mask: slices.Repeat([]bool{true}, length), Weight: 1})
	}
	return group
}

func randomGroups(random *rand.Rand) (groups []engine.Group) {
	for range 1 + random.IntN(7) {
		var samples []int
		for range 1 + random.IntN(6) {
			samples = append(samples, 1+random.IntN(30))
		}
		group := groupOf(1+random.IntN(50), samples...)
		group.Samples[0].Weight = float64(random.IntN(3))
		groups = append(groups, group)
	}
	return groups
}

// tokensRead counts the tokens that the ranks are sent, without padding.
func tokensRead(rounds []round) (tokens int) {
	for _, r := range rounds {
		for _, q := range join(slices.Concat(r.passes()...)).pieces {
			tokens += q.length()
		}
	}
	return tokens
}

// textsOf reads an encoded pack as a rank does, and returns each piece's tokens after those of its prompt.
func textsOf(encoded arguments, held [][]int32) (texts [][]int32) {
	var pieces [][]int32
	data := encoded["tokens"].([]byte)
	for _, length := range encoded["lengths"].([]int) {
		var tokens []int32
		for token := range slices.Chunk(data[:4*length], 4) {
			tokens = append(tokens, int32(token[0])) // the tests' tokens are small
		}
		pieces, data = append(pieces, tokens), data[4*length:]
	}
	for i, prompt := range encoded["prompts"].([]*int) {
		if texts = append(texts, pieces[i]); prompt != nil {
			texts[i] = slices.Concat(slices.Concat(pieces, held)[*prompt], pieces[i])
		}
	}
	return texts
}

func TestEverySampleIsPackedOnceAfterItsPromptAndWithinTheBudget(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		p := planner{shape: qwen8B, budget: 1 + random.IntN(120), sideBySide: 1 + random.IntN(5), separate: random.IntN(9) == 0}
		groups, split, seen := randomGroups(random), 1+random.IntN(3), map[[2]int]int{}
		for _, r := range p.plan(groups) {
			for _, packs := range r.passes() {
				if len(packs) != p.sideBySide || join(packs).size == 0 {
					t.Fatalf("%+v gave the pass %v", p, packs)
				}
				for rank, one := range packs {
					var held pack
					if r.prompts != nil && len(one.samples()) > 0 {
						held = r.prompts[rank]
					}
					encoded := one.encode(groups, held, split)
					tokens := len(encoded["tokens"].([]byte)) / 4
					if len(one.pieces) > 1 && one.size > p.budget || tokens == 0 || tokens%split != 0 || tokens > one.size+split {
						t.Fatalf("with %+v and a split of %d, the pack %v has %d tokens", p, split, one, tokens)
					}
					texts := textsOf(encoded, textsOf(held.encode(groups, pack{}, split), nil))
					for i, q := range one.pieces {
						if q.sample == inPrompt {
							continue
						}
						seen[[2]int{q.group, q.sample}]++
						want := slices.Concat(groups[q.group].Prompt, groups[q.group].Samples[q.sample].Tokens)
						if !slices.Equal(texts[i], want[:len(want)-1]) || p.separate && q.from > 0 {
							t.Fatalf("%+v sees %v of %v", q, texts[i], want)
						}
					}
				}
			}
		}
		for g, group := range groups {
			for s, sample := range group.Samples {
				if count := seen[[2]int{g, s}]; count != min(int(sample.Weight), 1) {
					t.Fatalf("a sample of weight %g is in %d packs", sample.Weight, count)
				}
			}
		}
	}
}

func TestOneRankReadsEachPromptOnceWhateverTheBudget(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 500 {
		groups, want := randomGroups(random), 0
		for _, group := range groups {
			prompt := len(group.Prompt) - 1
			for _, sample := range group.Samples {
				if sample.Weight != 0 {
					want, prompt = want+prompt+len(sample.Tokens), 0
				}
			}
		}
		p := planner{shape: qwen8B, budget: 1 + random.IntN(120), sideBySide: 1}
		if got := tokensRead(p.plan(groups)); got != want {
			t.Fatalf("with a budget of %d it reads %d tokens, and not %d", p.budget, got, want)
		}
	}
}

func TestRanksDivideAGroupOnlyIfSomeWouldWait(t *testing.T) {
	verifier := groupOf(4001, slices.Repeat([]int{1000}, 8)...)
	for _, c := range []struct{ groups, ranks, budget, promptsRead int }{
		{4, 2, 512, 4}, {4, 4, 8192, 4}, {24, 8, 32768, 24}, {1, 2, 8192, 2}, {2, 8, 512, 8},
	} {
		rounds := planner{shape: qwen8B, budget: c.budget, sideBySide: c.ranks}.plan(slices.Repeat([]engine.Group{verifier}, c.groups))
		if got, want := tokensRead(rounds), c.promptsRead*4000+c.groups*8000; got != want {
			t.Errorf("%+v: they read %d tokens, and not %d", c, got, want)
		}
	}
}

// By tokens, the long sample would share its rank with two of the short ones.
func TestALongSampleCountsForItsAttention(t *testing.T) {
	groups := []engine.Group{groupOf(1, 32000), groupOf(1, slices.Repeat([]int{4000}, 12)...)}
	rounds := planner{shape: qwen8B, budget: 1 << 16, sideBySide: 2}.plan(groups)
	if packs := rounds[0].samples[0]; len(rounds) != 1 || packs[0].size != 32000 || packs[1].size != 48000 {
		t.Errorf("got %v", rounds)
	}
}

func TestRanksAreBusyWithLongTailedSamples(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for _, ranks := range []int{2, 3, 8, 32} {
		var groups []engine.Group
		for range 128 {
			var samples []int
			typical := 1000 + 5000*random.ExpFloat64()
			for range 8 {
				samples = append(samples, min(int(typical*(0.5+random.Float64())), 30000))
			}
			groups = append(groups, groupOf(100+random.IntN(2000), samples...))
		}
		p := planner{shape: qwen8B, budget: 32768, sideBySide: ranks}
		least := duration(planner{shape: qwen8B, budget: 32768, sideBySide: 1}.plan(groups)) / float64(ranks)
		useful := least / duration(p.plan(groups))
		if t.Logf("%d ranks spend %.3f of the time on work that one rank would do", ranks, useful); useful < 0.85 {
			t.Fail()
		}
	}
}
