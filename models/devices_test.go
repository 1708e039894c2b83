package models

import (
	"bytes"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/models/internal/device"
	"github.com/marsflow/marsflow/models/internal/transformer"
)

const fourDevices = "cpu:0,cpu:1,cpu:2,cpu:3"

func devicesOf(t *testing.T, e *Engine) []*device.Device { return must(e.open(t.Context())).all() }

// sampleAtOnce has an engine decode several requests together.
// It holds the devices while they arrive, or the first could end before the next begins.
func sampleAtOnce(t *testing.T, e *Engine, weights rl.Weights, d rl.Decoding, count int) [][]rl.Decoded {
	for _, held := range devicesOf(t, e) {
		held.Busy.Lock()
		time.AfterFunc(100*time.Millisecond, held.Busy.Unlock)
	}
	results := make([][]rl.Decoded, count)
	var running sync.WaitGroup
	for i := range results {
		running.Go(func() {
			var err error
			if results[i], err = e.Sample(t.Context(), weights, d); err != nil {
				t.Error(err)
			}
		})
	}
	running.Wait()
	return results
}

func sameTokens(a, b []rl.Decoded) bool {
	return slices.EqualFunc(a, b, func(x, y rl.Decoded) bool { return slices.Equal(x.Tokens, y.Tokens) })
}

func TestLayersSplitOverDevicesAndCopiesGiveTheUpdateOfOne(t *testing.T) {
	for _, r := range []*reference{loadReference(t, "llama"), loadReference(t, "llama").everyWeight(), loadReference(t, "qwen3_moe").everyWeight()} {
		update := r.update()
		update.Minibatches, update.Loss.KL = 2, 0.1
		one, wantReport := r.step(t, engine, update)
		for split, wantLayout := range map[int]string{1: "cpu:0, cpu:1, cpu:2, cpu:3", 2: "cpu:0+cpu:1, cpu:2+cpu:3", 4: "cpu:0+cpu:1+cpu:2+cpu:3"} {
			if split > r.description().config.Layers {
				continue
			}
			e := NewEngine(Options{Devices: fourDevices, Split: split})
			got, report := r.step(t, e, update)
			off, placed := relativeError(r.moved(got.From), r.moved(one.From)), must(e.placeTrainer(t.Context(), update)).layout.String()
			t.Logf("%s, rank %d, on %s: the update differs by %.1e", r.description().config.Type, r.Rank, placed, off)
			if off > 1e-3 || placed != wantLayout || math.Abs(report.GradientNorm/wantReport.GradientNorm-1) > 1e-4 || math.Abs(report.Loss-wantReport.Loss) > 1e-5 {
				t.Errorf("got %+v, want %+v", report, wantReport)
			}
			e.versionCaches.DropIdle()
			for _, d := range devicesOf(t, e) {
				if d.Peak() == 0 || d.Used() != 0 {
					t.Errorf("%s was idle, or still holds %d bytes", d.Name, d.Used())
				}
			}
		}
	}
}

func TestSamplersOnSeveralDevicesGiveTheRepliesOfOne(t *testing.T) {
	r := loadReference(t, "qwen3_moe")
	d := decoding(r.Groups[0].Prompt, 4, 12)
	want := must(engine.Sample(t.Context(), r.weights, d))
	e := NewEngine(Options{Devices: fourDevices, TrainerDevices: "cpu:3", Split: 2})
	for _, got := range sampleAtOnce(t, e, r.weights, d, 4) {
		if !sameTokens(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestAModelIsSplitOnlyAsFarAsItMustBe(t *testing.T) {
	qwen8B := transformer.Config{Type: "qwen3", Width: 4096, MLPWidth: 12288, Layers: 36, Heads: 32, KeyHeads: 8, HeadWidth: 128, Vocabulary: 151936, Half: true}
	for _, c := range []struct {
		devices, gigabytes, rank int
		want                     []int
	}{
		{4, 76, 16, []int{1, 1, 1, 1}}, {4, 76, 0, []int{1, 1, 1, 1}}, {4, 40, 0, []int{2, 2}},
		{3, 40, 0, []int{3}}, {4, 21, 16, []int{2, 2}}, {4, 21, 0, []int{4}}, {2, 0, 0, []int{1, 1}},
	} {
		devices := slices.Repeat([]*device.Device{{Memory: int64(c.gigabytes) * 1e9}}, c.devices)
		var got []int
		for _, one := range engine.arrange(qwen8B, devices, trainerBytes(qwen8B, rl.Update{From: rl.Weights{Rank: c.rank}})) {
			got = append(got, len(one))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestDevicesThatCannotBeUsedAreRefused(t *testing.T) {
	for want, options := range map[string]Options{
		`"gpu" is not a device`: {Devices: "gpu"}, `"cuda:x" is not a device`: {SamplerDevices: "cuda:x"}, "twice": {Devices: "cpu,cpu:0"},
		"two kinds": {Devices: "cpu,cuda:0"}, "the trainer on cuda": {TrainerDevices: "cuda:1"}, "no device cpu:999": {Devices: "cpu:999"},
	} {
		if _, err := NewEngine(options).Device(t.Context()); !fault.IsInput(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v", options, err)
		}
	}
}

// peakOf returns the most memory that some work takes on an engine of its own.
func peakOf(t *testing.T, options Options, work func(*Engine)) int64 {
	options.Devices = "cpu:0"
	e := NewEngine(options)
	work(e)
	return peak(devicesOf(t, e))
}

func TestABoundOnMemoryIsNotGivenToEachHalfOfTheCPU(t *testing.T) {
	if got := names(devicesOf(t, NewEngine(Options{DeviceMemory: 1e9}))); got != "cpu:0" {
		t.Errorf("got %s", got)
	}
}

func TestAStepThatRunsOutOfMemoryTriesSmallerMicroBatchesAndThenSaysWhatToChange(t *testing.T) {
	r := loadReference(t, "llama")
	update := r.update()
	update.MicroBatchTokens = 32
	var want rl.Update
	needed := peakOf(t, Options{}, func(e *Engine) { want, _ = r.step(t, e, update) })

	var said bytes.Buffer
	update.MicroBatchTokens = 64
	got, _ := r.step(t, NewEngine(Options{DeviceMemory: needed, Progress: &said}), update)
	if !reflect.DeepEqual(r.values(got.From), r.values(want.From)) || !strings.Contains(said.String(), "micro_batch_tokens at 32") {
		t.Errorf("the update differs, after %q", &said)
	}

	weights := 4 * mostWeights(r.description().config.Config, 1)
	for memory, want := range map[int64]string{weights / 2: "do not fit", weights * 2: "even with micro-batches of 16 tokens"} {
		e := NewEngine(Options{DeviceMemory: memory})
		if _, err := e.Train(t.Context(), update); !fault.IsInput(err) || !strings.Contains(fmt.Sprint(err), want) || !strings.Contains(fmt.Sprint(err), "--devices") {
			t.Errorf("got %v", err)
		} else if left := devicesOf(t, e)[0].Used(); left != 0 {
			t.Errorf("%d bytes are left behind", left)
		}
	}
}

func TestTheSamplerQueuesWhatItsCacheOrItsDeviceCannotHold(t *testing.T) {
	r := loadReference(t, "llama")
	d := decoding(r.Groups[0].Prompt, 8, 12)
	var want []rl.Decoded
	alone := peakOf(t, Options{}, func(e *Engine) { want = must(e.Sample(t.Context(), r.weights, d)) })
	crowd := func(options Options) int64 {
		return peakOf(t, options, func(e *Engine) {
			for _, got := range sampleAtOnce(t, e, r.weights, d, 4) {
				if !sameTokens(got, want) {
					t.Errorf("%+v changes the replies", options)
				}
			}
		})
	}
	slot := r.description().config.SlotBytes()
	if free, bounded := crowd(Options{}), crowd(Options{CacheMemory: 400 * slot}); bounded > alone || free <= alone*3/2 {
		t.Errorf("four requests take %d bytes, and %d within a budget for one, which takes %d", free, bounded, alone)
	}
	crowd(Options{CacheMemory: 130 * slot}) // not even one request's rows fit together
	crowd(Options{CacheMemory: 1e9, DeviceMemory: alone * 5 / 4})
	crowd(Options{CacheMemory: 1e9, DeviceMemory: alone - 1}) // nor do they fit the device

	if _, err := NewEngine(Options{CacheMemory: 50 * slot}).Sample(t.Context(), r.weights, d); !fault.IsInput(err) || !strings.Contains(err.Error(), "--cache-memory") {
		t.Errorf("got %v", err)
	}
}
