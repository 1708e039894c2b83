package models

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/models/internal/device"
)

// launchesOf counts the programs that some work runs, by kind. Only a prefill runs "attend", once for each layer but
// the last, for each block that a chunk attends to.
func launchesOf(t *testing.T, e *Engine, work func()) map[string]int {
	device.TakeProfile(devicesOf(t, e))
	work()
	return device.TakeProfile(devicesOf(t, e)).Launches
}

// endless returns a decoding whose rows reach their limits.
func endless(prompt []int32, rows, limit int) rl.Decoding {
	d := decoding(prompt, rows, limit)
	d.Text = func([]int32) string { return "" } // so that it gets no end tokens
	return d
}

// goOn samples, checks the result against the trainer, and returns the decoding of the next segment or turn.
func goOn(t *testing.T, e *Engine, r *reference, d rl.Decoding, observation ...int32) (next rl.Decoding, launches map[string]int) {
	t.Helper()
	var decoded []rl.Decoded
	launches = launchesOf(t, e, func() { decoded = must(e.Sample(t.Context(), r.weights, d)) })
	if gap := samplerGap(t, r, d, decoded); gap > 1e-3 {
		t.Errorf("the sampler is off by %.1e", gap)
	}
	return after(d, decoded, observation), launches
}

func after(d rl.Decoding, decoded []rl.Decoded, observation []int32) rl.Decoding {
	d.Rows = slices.Clone(d.Rows)
	for i := range d.Rows {
		d.Rows[i].Tokens = slices.Concat(d.Rows[i].Tokens, decoded[i].Tokens, observation)
	}
	return d
}

// otherAgent has an adapter of its own, of so many times the rank.
func (r *reference) otherAgent(name string, ranks int) *reference {
	other := *r
	other.Rank, other.Alpha = ranks*r.Rank, -float64(ranks*len(name))*r.Alpha
	adapter := other.adapter()
	var file bytes.Buffer
	must(0, adapter.Values.Write(&file, adapter.Shapes))
	other.weights = other.weightsIn(file.Bytes())
	other.weights.Agent = name
	return &other
}

func TestLaterSegmentsAreNotPrefilledUntilTheWeightsChange(t *testing.T) {
	r, e := loadReference(t, "llama"), NewEngine(Options{Devices: *devices})
	d, launches := goOn(t, e, r, endless(r.Groups[0].Prompt, 8, 30))
	if launches["attend"] == 0 {
		t.Fatal("the first prefill was not counted")
	}
	for segment := range 3 {
		d.Rows = d.Rows[1:] // one has ended
		if d, launches = goOn(t, e, r, d); launches["attend"] > 0 {
			t.Errorf("segment %d was prefilled", segment+1)
		}
	}
	if _, launches = goOn(t, e, r.otherAgent("", 2), d); launches["attend"] == 0 {
		t.Error("new weights used the KV cache of the old ones")
	}
}

func TestALaterTurnPrefillsOnlyWhatIsNew(t *testing.T) {
	r, e := loadReference(t, "llama"), NewEngine(Options{Devices: *devices})
	d, _ := goOn(t, e, r, endless(r.Groups[0].Prompt, 4, 150), 60, 61, 62)
	d.Rows[0].Limit, d.Rows[1].Limit, d.Rows[2].Limit, d.Rows[3].Limit = 1, 2, 3, 5
	d, launches := goOn(t, e, r, d, 63)
	if chunks := launches["embed"] - 5; chunks != 1 {
		t.Errorf("12 new tokens after 600 took %d chunks", chunks)
	}
	// A program's turn comes as a prompt that holds the whole conversation.
	_, launches = goOn(t, e, r, endless(slices.Concat(d.Prompt, d.Rows[2].Tokens, []int32{64, 65}), 1, 5))
	if chunks := launches["embed"] - 5; chunks != 1 {
		t.Errorf("a prompt that goes on from a reply took %d chunks", chunks)
	}
}

func TestALaterSegmentGoesToTheCopyThatHoldsItsKVCache(t *testing.T) {
	r, e := loadReference(t, "llama"), NewEngine(Options{Devices: "cpu:0,cpu:1"})
	_, _, done := e.samplers.Pick(2, "", endless(nil, 100, 1)) // keeps the first copy busy
	d, _ := goOn(t, e, r, endless(r.Groups[0].Prompt, 2, 5))
	done()
	if _, launches := goOn(t, e, r, d); launches["attend"] > 0 {
		t.Error("it was prefilled on the other copy")
	}
}

func TestKeptKVCachesStayWithinTheBudgetAndGoAtTheirAgentsStep(t *testing.T) {
	r := loadReference(t, "llama")
	budget := 1000 * r.description().config.SlotBytes()
	e := NewEngine(Options{Devices: "cpu:0", CacheMemory: budget})
	r.step(t, e, r.update())
	cpu := devicesOf(t, e)[0]
	weights := cpu.Used()
	for i := range int32(12) {
		must(e.Sample(t.Context(), r.weights, endless([]int32{10 + i, 5, 6}, 4, 3)))
	}
	if kept := cpu.Used() - weights; kept > budget || kept < budget/4 {
		t.Errorf("%d bytes are kept, within a budget of %d", kept, budget)
	}
	if r.step(t, e, r.update()); cpu.Used() != weights {
		t.Errorf("%d bytes are kept of the old weights' KV cache", cpu.Used()-weights)
	}
}

func TestAgentsWhoTakeTurnsMergeTheirAdaptersOnce(t *testing.T) {
	r, e := loadReference(t, "llama"), NewEngine(Options{Devices: *devices})
	agents := []*reference{r, r.otherAgent("critic", 1)}
	for turn := range 4 {
		_, launches := goOn(t, e, agents[turn%2], endless(r.Groups[0].Prompt, 2, 3))
		if merged := launches["merge"] > 0; merged != (turn < 2) {
			t.Errorf("turn %d merged %d weights", turn, launches["merge"])
		}
	}
}

func TestAgentsOnOneBaseModelShareTheirDecodingSteps(t *testing.T) {
	forModels(t, []string{"qwen2", "qwen3_moe"}, func(t *testing.T, r *reference) {
		base := *r
		base.weights.Agent, base.weights.Checksum, base.weights.Open = "untrained", "", nil
		agents, e := []*reference{r, r.otherAgent("critic", 2), &base}, NewEngine(Options{Devices: "cpu:0"})
		const tokens = 60
		d, results := endless(r.Groups[0].Prompt, 3, tokens), make([][]rl.Decoded, len(agents))
		launches := launchesOf(t, e, func() {
			var running sync.WaitGroup
			busy := &devicesOf(t, e)[0].Busy
			busy.Lock() // so that the first does not finish before the others ask
			time.AfterFunc(300*time.Millisecond, busy.Unlock)
			for i, agent := range agents {
				running.Go(func() { results[i] = must(e.Sample(t.Context(), agent.weights, d)) })
			}
			running.Wait()
		})
		if launches["next"] >= 2*tokens {
			t.Errorf("three replies of %d tokens took %d steps", tokens, launches["next"])
		}
		for i, agent := range agents {
			if gap := samplerGap(t, agent, d, results[i]); gap > 1e-3 {
				t.Errorf("agent %d is off by %.1e", i, gap)
			}
			if i > 0 && sameTokens(results[i], results[0]) {
				t.Errorf("agent %d has the replies of the first", i)
			}
		}
	})
}

func TestWeightsThatCannotBeReadFailOnlyTheirOwnRequest(t *testing.T) {
	r, e := loadReference(t, "llama"), NewEngine(Options{Devices: "cpu:0"})
	lost, errLost := r.otherAgent("critic", 1).weights, errors.New("lost")
	lost.Open = func() (io.ReadCloser, error) { return nil, errLost }
	var failing sync.WaitGroup
	healthy, d := r.weights, endless(r.Groups[0].Prompt, 2, 60)
	healthy.Open = func() (io.ReadCloser, error) {
		failing.Go(func() {
			if _, err := e.Sample(t.Context(), lost, d); !errors.Is(err, errLost) {
				t.Errorf("got %v", err)
			}
		})
		return r.weights.Open()
	}
	if gap := samplerGap(t, r, d, must(e.Sample(t.Context(), healthy, d))); gap > 1e-3 {
		t.Errorf("the other request is off by %.1e", gap)
	}
	failing.Wait()
}

// The budget is small enough for prompts and rows to be dropped from under each other.
func TestAnyMixOfAgentsSegmentsAndTurnsAgreesWithTheTrainer(t *testing.T) {
	r := loadReference(t, "llama")
	agents := []*reference{r, r.otherAgent("critic", 1)}
	e := NewEngine(Options{Devices: "cpu:0", BatchRows: 12, CacheMemory: 2000 * r.description().config.SlotBytes()})
	var running sync.WaitGroup
	for seed := range uint64(6) {
		running.Go(func() {
			random, agent := rand.New(rand.NewPCG(seed, 0)), agents[seed%2]
			d := endless(r.Groups[0].Prompt[:1+random.IntN(8)], 1+random.IntN(9), 0)
			for range 6 {
				for i := range d.Rows {
					d.Rows[i].Limit = 1 + random.IntN(12)
				}
				decoded := must(e.Sample(t.Context(), agent.weights, d))
				if gap := samplerGap(t, agent, d, decoded); gap > 1e-3 {
					t.Errorf("seed %d is off by %.1e", seed, gap)
				}
				d = after(d, decoded, []int32{60, 61, 62}[:random.IntN(4)])
				if random.IntN(4) == 0 {
					d = endless(slices.Concat(d.Prompt, d.Rows[0].Tokens), len(d.Rows), 0)
				}
			}
		})
	}
	running.Wait()
}

func TestTheFrozenHeadIsTransposedOnce(t *testing.T) {
	r, e := loadReference(t, "llama"), NewEngine(Options{})
	first := launchesOf(t, e, func() { r.step(t, e, r.update()) })["transpose"]
	second := launchesOf(t, e, func() { r.step(t, e, r.update()) })["transpose"]
	if projections := len(r.description().config.Projections()); first != projections+1 || second != projections {
		t.Errorf("with %d projections, two steps transposed %d and %d weights", projections, first, second)
	}
}
