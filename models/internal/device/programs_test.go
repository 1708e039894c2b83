package device_test

import (
	"context"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/models/internal/device"
	"github.com/marsflow/marsflow/models/internal/sampler"
	"github.com/marsflow/marsflow/models/internal/trainer"
	"github.com/marsflow/marsflow/models/internal/transformer"
)

// tinyConfigs have between them every part that a layer can have: biases, norms of queries and keys, and experts.
var tinyConfigs = map[string]string{"qwen2": "../../testdata/qwen2/config.json", "qwen3_moe": "../../testdata/qwen3_moe/config.json"}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// record returns the programs with which a card samples from a model and trains it: in both precisions, with LoRA and with every weight.
func record(t *testing.T, configPath string, deterministic bool) *device.Recording {
	all := &device.Recording{Callers: map[string]bool{}}
	for _, half := range []bool{false, true} {
		card, recording := device.NewRecorder(t)
		if deterministic {
			card.MakeDeterministic(io.Discard)
		}
		config := must(transformer.ParseConfig(must(os.ReadFile(configPath))))
		config.Half, config.Layers = half, 2 // the last layer may end early, and the others are alike
		base := emptyModel(config, card)
		adapter := transformer.NewAdapter(config.Projections(), 16, 32)
		adapter.Initialize(0)
		adapted := base.With(adapter)

		sample(t, base[0])
		sample(t, adapted[0])
		transformer.JoinAdapters([]*transformer.Model{base[0], adapted[0]}).Decode(wideStep(base[0], 8), []int{0, 1})
		train(t, &trainer.Trainer{Base: base, Current: adapted, Adapter: adapter}, rl.Loss{})
		train(t, &trainer.Trainer{Base: base, Current: adapted, Adapter: adapter}, rl.Loss{KL: 0.1, Entropy: 0.1})
		train(t, &trainer.Trainer{Base: base, Current: base}, rl.Loss{})
		probe(t, base[0])
		probe(t, base.Unmerged(adapter)[0])
		base[0].Weight("model.norm.weight")
		must(config.MatmulRate(base[0].Devices))

		all.Programs = append(all.Programs, recording.Programs...)
		maps.Copy(all.Callers, recording.Callers)
	}
	return all
}

func tokens(count int) []int32 { return slices.Repeat([]int32{7}, count) }

// sample decodes two segments of a group's replies.
func sample(t *testing.T, model *transformer.Model) {
	s, _, done := (&sampler.Pool{Rows: 64}).Pick(1, "", rl.Decoding{})
	defer done()
	for _, earlier := range []int{0, 8} {
		rows := slices.Repeat([]rl.Row{{Tokens: tokens(earlier), Limit: 40}}, 8)
		must(s.Sample(t.Context(), sampler.Request{
			Decoding: rl.Decoding{Prompt: tokens(96), Rows: rows, Temperature: 1, TopP: 0.9, TopK: earlier}, // the second is truncated on the device
			Slots:    1 << 20,
			Load:     func(context.Context) (*transformer.Model, func(), error) { return model, func() {}, nil },
		}))
	}
}

// wideStep has so many sub-batches of 8 rows, as long replies that began together make.
func wideStep(model *transformer.Model, subBatches int) transformer.Step {
	rows, all := 8*subBatches, func(int, int) bool { return true }
	step := transformer.Step{Tokens: tokens(rows), Positions: tokens(rows), Temperatures: make([]float32, rows), PaddedRows: 80}
	for range subBatches {
		step.SubBatches = append(step.SubBatches, transformer.SubBatch{
			SequenceIDs: []int32{0, 1, 2, 3, 4, 5, 6, 7}, Prefilled: model.NewKVCache(1, 128), Generated: model.NewKVCache(8, 512),
			AttendsPrefilled: all, AttendsGenerated: all,
		})
	}
	return step
}

func TestACardDecodesAWideBatchInThreeLaunchesForEachLayer(t *testing.T) {
	card, _ := device.NewRecorder(t)
	config := must(transformer.ParseConfig(must(os.ReadFile(tinyConfigs["qwen2"]))))
	config.Layers = 36
	model := emptyModel(config, card)[0]
	step := wideStep(model, 8)
	device.TakeProfile(model.Devices)
	model.Decode(step)
	launches := 0
	for _, count := range device.TakeProfile(model.Devices).Launches {
		launches += count
	}
	if want := 3*36 + 3; launches != want { // and the embedding, the first layer's projections, and the head
		t.Errorf("got %d launches, want %d", launches, want)
	}
}

func emptyModel(config transformer.Config, card *device.Device) transformer.Copies {
	model := transformer.Copies{{Config: config, Devices: []*device.Device{card}}}.Empty()
	for _, name := range slices.Sorted(maps.Keys(config.Shapes())) {
		model.Set(name, config.Shapes()[name], nil)
	}
	return model
}

// train takes the gradient of a group that is longer than a micro-batch.
func train(t *testing.T, tr *trainer.Trainer, loss rl.Loss) {
	const length = 128
	reply := rl.Sample{Tokens: tokens(length), Logprobs: make([]float32, length), Mask: slices.Repeat([]bool{true}, length), Advantage: 1, Weight: 1}
	group := rl.Group{Prompt: tokens(96), Temperature: 1, Samples: slices.Repeat([]rl.Sample{reply}, 8)}
	if loss.KL != 0 {
		group.Truncation = rl.Truncation{TopP: 0.9, TopK: 20}
	}
	gradient, _, err := tr.Gradient(t.Context(), rl.Update{Groups: []rl.Group{group}, Loss: loss, MicroBatchTokens: 512})
	must(gradient, err).Free()
}

// probe scores a short text, as a trainer does after each step.
func probe(t *testing.T, model *transformer.Model) {
	text := rl.Sample{Tokens: tokens(63), Mask: slices.Repeat([]bool{true}, 63), Weight: 1}
	must(trainer.Score(t.Context(), model, []rl.Group{{Prompt: tokens(1), Temperature: 1, Samples: []rl.Sample{text}}}, 512))
}

// callsThatRunPrograms returns the "file:line" of each in the source of the models.
func callsThatRunPrograms() (places []string) {
	files := token.NewFileSet()
	must(0, filepath.WalkDir(must(filepath.Abs("../..")), func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file := must(parser.ParseFile(files, path, nil, 0))
		for node := range ast.Preorder(file) {
			if call, ok := node.(*ast.CallExpr); ok && runsProgram(file.Name.Name, types.ExprString(call.Fun)) {
				places = append(places, fmt.Sprint(path, ":", files.Position(call.Lparen).Line))
			}
		}
		return nil
	}))
	return places
}

func runsProgram(pkg, function string) bool {
	switch {
	case function == "device.Run" || function == "device.Update":
		return true
	case pkg == "device":
		return function == "Run" || function == "Update"
	}
	return pkg == "transformer" && slices.Contains([]string{"m.run", "s.run", "m.forward", "m.backward", "reduceColumns"}, function)
}

// A new program fails this until record reaches it, and so cannot escape the check that all compile for an H100.
func TestTheRecordingHasEveryProgramThatACardRuns(t *testing.T) {
	reached := map[string]bool{}
	for _, path := range tinyConfigs {
		maps.Copy(reached, record(t, path, false).Callers)
	}
	var missed []string
	for _, place := range callsThatRunPrograms() {
		if !reached[place] {
			missed = append(missed, place)
		}
	}
	if len(missed) != 1 || !strings.Contains(missed[0], "transposed.go") {
		t.Errorf("only the program that transposes a CPU's weights should be missed, but these are: %v", missed)
	}
}

// XLA may fuse, and so round, differently if the same operations come in another order.
func TestEveryProcessBuildsTheSamePrograms(t *testing.T) {
	first, second := record(t, tinyConfigs["qwen2"], true), record(t, tinyConfigs["qwen2"], true)
	for i, program := range first.Programs {
		if string(program.Text) != string(second.Programs[i].Text) {
			t.Errorf("program %d, %s, differs", i, program.Kind)
		}
	}
}

// Otherwise a card would round float32 operands to TF32.
func TestACardsFloat32ProductsAskForTheHighestPrecision(t *testing.T) {
	products := 0
	for _, program := range record(t, tinyConfigs["qwen2"], false).Programs {
		text := string(program.Text)
		if strings.Contains(text, "bf16") {
			continue
		}
		count := strings.Count(text, "stablehlo.dot_general")
		products += count
		if strings.Count(text, "HIGHEST") != 2*count { // once for each operand
			t.Errorf("a product in %q does not", program.Kind)
		}
	}
	if products == 0 {
		t.Error("no program has a product")
	}
}
