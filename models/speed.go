package models

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/models/internal/device"
)

// Workload is one step's worth of sampling and training, on made-up prompts. No reply ends early.
type Workload struct {
	Model            string `json:"model"`
	Half             bool   `json:"bfloat16"`
	Rank             int    `json:"rank"`
	Groups           int    `json:"groups"`
	GroupSize        int    `json:"group_size"`
	PromptTokens     int    `json:"prompt_tokens"`
	ReplyTokens      int    `json:"reply_tokens"`
	MicroBatchTokens int    `json:"micro_batch_tokens"`
	TrainerOnly      bool   `json:"trainer_only,omitempty"` // the replies are random, and nothing is sampled
}

// Speed is how a sampler or a trainer did on a workload. Only XLA gives MultiplyFlops and the programs.
type Speed struct {
	Devices         string  `json:"devices"` // of each copy of the model
	TokensPerSecond float64 `json:"tokens_per_second"`
	Flops           float64 `json:"flops"`          // the arithmetic that the work needs, a second
	MultiplyFlops   float64 `json:"multiply_flops"` // what the same devices reach on large matrices
	PeakBytes       int64   `json:"peak_bytes"`     // of the tensors on the fullest device

	Seconds  float64            `json:"seconds"`
	Programs map[string]float64 `json:"programs"` // the seconds that each kind ran for, on average over the devices
	Launches map[string]int     `json:"launches"` // of each kind, on all the devices together
}

// Measure times a workload. It runs each half twice, because the first time compiles.
func (e *Engine) Measure(ctx context.Context, w Workload) (sampler, trainer Speed, err error) {
	update, err := e.syntheticUpdate(ctx, w)
	if err != nil {
		return sampler, trainer, err
	}
	d, err := e.describe(ctx, w.Model)
	if err != nil {
		return sampler, trainer, err
	}
	work := d.config.FLOPs(w.PromptTokens, w.GroupSize, w.ReplyTokens)
	if !w.TrainerOnly {
		fmt.Fprintln(e.options.Progress, "Sampling")
		if sampler, err = e.timeSampler(ctx, update, w, work.Weights+work.Attention); err != nil {
			return sampler, trainer, err
		}
	}
	// Backward has a product for each operand that needs a gradient, which an adapted weight does not.
	flops := 2*work.Weights + 3*work.Attention
	if w.Rank == 0 {
		flops += work.Weights
	}
	fmt.Fprintln(e.options.Progress, "Training")
	trainer, err = e.timeTrainer(ctx, update, w, flops)
	return sampler, trainer, err
}

func (e *Engine) timeSampler(ctx context.Context, update rl.Update, w Workload, flops float64) (s Speed, err error) {
	var p placed // stays empty for another engine, whose devices are its own
	if e.otherSampler == nil {
		if p, err = e.placeSampler(ctx, update.From); err != nil {
			return s, err
		}
	}
	return timeSecondRun(p, w, flops, func() error {
		for _, group := range update.Groups {
			slices.Reverse(group.Prompt) // or the second time would find it in the sampler's cache
		}
		return e.sampleReplies(ctx, update, w)
	})
}

// timeTrainer times a usual step. That of a resident trainer reads no file, and writes only the weights.
func (e *Engine) timeTrainer(ctx context.Context, update rl.Update, w Workload, flops float64) (s Speed, err error) {
	var p placed
	if e.otherTrainer == nil {
		if p, err = e.placeTrainer(ctx, update); err != nil {
			return s, err
		}
	} else if _, resident := e.otherTrainer.(rl.Resident); resident && w.Rank == 0 {
		update.SaveOptimizer = nil
	}
	var report rl.Report
	s, err = timeSecondRun(p, w, flops, func() (err error) {
		update.State, update.Next = update.Next, rand.Text()
		report, err = e.Train(ctx, update)
		return err
	})
	s.PeakBytes = max(s.PeakBytes, report.PeakBytes)
	return s, err
}

// syntheticUpdate has random prompts and replies, and saves nothing.
func (e *Engine) syntheticUpdate(ctx context.Context, w Workload) (rl.Update, error) {
	discard := func(write func(io.Writer) error) error { return write(io.Discard) }
	update := rl.Update{
		From:             rl.Weights{Model: w.Model, Half: w.Half, Rank: w.Rank, Alpha: float64(w.Rank)},
		MicroBatchTokens: w.MicroBatchTokens, SaveWeights: discard, SaveOptimizer: discard,
	}
	d, err := e.describe(ctx, w.Model)
	if err != nil {
		return update, err
	} else if w.PromptTokens+w.ReplyTokens > d.config.Context {
		return update, fault.Inputf("model %s reads at most %d tokens, of prompt and reply together",
			w.Model, d.config.Context)
	}
	randomTokens := func(seed uint64, count int) (tokens []int32) {
		for i := range count {
			tokens = append(tokens, int32(rl.Draw(seed, i)*float64(d.config.Vocabulary)))
		}
		return tokens
	}
	for g := range w.Groups {
		group := rl.Group{Prompt: randomTokens(uint64(g), w.PromptTokens), Temperature: 1}
		for row := range w.GroupSize {
			tokens := randomTokens(rl.Seed(uint64(g), fmt.Sprint(row)), w.ReplyTokens)
			group.Samples = append(group.Samples, sampleOf(tokens, make([]float32, w.ReplyTokens)))
		}
		update.Groups = append(update.Groups, group)
	}
	if w.Rank > 0 {
		update.From = d.withNewAdapter(update.From)
	}
	return update, nil
}

func sampleOf(tokens []int32, logprobs []float32) rl.Sample {
	mask := slices.Repeat([]bool{true}, len(tokens))
	return rl.Sample{Tokens: tokens, Logprobs: logprobs, Mask: mask, Advantage: 1, Weight: 1}
}

// sampleReplies samples the replies of an update's groups.
func (e *Engine) sampleReplies(ctx context.Context, update rl.Update, w Workload) error {
	d, err := e.describe(ctx, w.Model)
	if err != nil {
		return err
	}
	running, ctx := errgroup.WithContext(ctx)
	for g := range update.Groups {
		running.Go(func() error {
			group := &update.Groups[g]
			decoding := rl.Decoding{Prompt: group.Prompt, Temperature: group.Temperature, TopP: 1}
			decoding.Text = d.tokenizer.Decode // so that it gets no end tokens
			for row := range w.GroupSize {
				decoding.Rows = append(decoding.Rows, rl.Row{Seed: uint64(row), Limit: w.ReplyTokens})
			}
			replies, err := e.Sample(ctx, update.From, decoding)
			group.Samples = nil
			for _, reply := range replies {
				group.Samples = append(group.Samples, sampleOf(reply.Tokens, reply.Logprobs))
			}
			return err
		})
	}
	return running.Wait()
}

// timeSecondRun calls run twice. Each of the workload's groups needs so many FLOPs.
func timeSecondRun(p placed, w Workload, flops float64, run func() error) (s Speed, err error) {
	devices := slices.Concat(p.layout...)
	if err := run(); err != nil {
		return s, err
	}
	if len(devices) > 0 {
		if s.MultiplyFlops, err = p.config.MatmulRate(devices); err != nil {
			return s, err
		}
	}
	peak(devices)
	device.TakeProfile(devices)
	start := time.Now()
	err = run()
	s.Seconds = time.Since(start).Seconds()
	profile := device.TakeProfile(devices)
	s.Programs, s.Launches = profile.Seconds, profile.Launches
	groups := float64(w.Groups) / s.Seconds
	s.Devices, s.PeakBytes = p.layout.String(), peak(devices)
	s.TokensPerSecond, s.Flops = groups*float64(w.GroupSize*w.ReplyTokens), groups*flops
	return s, err
}

// peak returns the most that any of some devices has held since the last call.
func peak(devices []*device.Device) (most int64) {
	for _, d := range devices {
		most = max(most, d.Peak())
	}
	return most
}
