package vllm

import (
	"cmp"
	"context"
	_ "embed"
	"os"
	"path/filepath"
	"strings"

	"github.com/marsflow/marsflow/models/engine"
	"github.com/marsflow/marsflow/models/internal/device"
	"github.com/marsflow/marsflow/models/internal/pretrained"
	"github.com/marsflow/marsflow/models/internal/serving"
)

// On a CPU, vLLM copies an adapter's factors for every token, which takes as long as the model's own arithmetic. So an
// adapter that has its server to itself is served as a whole model, which an extension of vLLM's worker adds up.

//go:embed marsflow_merge.py
var extension []byte

// mergedMark begins the checksum of an adapter that stands for a whole model.
const mergedMark = "merged "

// merging stands on both sides of a server: it gives it some adapters as whole models, and writes their folders.
type merging struct {
	engine.Server
	files engine.Files
	bases engine.Bases
	ranks map[string]int // of the adapter that is merged, by its base model. Only Prepare writes it
}

func newMerging(ctx context.Context, options engine.ServerOptions, bases engine.Bases) (m *merging, err error) {
	m = &merging{files: options.Files, bases: bases, ranks: map[string]int{}}
	extended := kind
	extended.Command, options.Files = m.command, m
	m.Server, err = serving.New(ctx, extended, options)
	return m, err
}

// canMerge is false for a server that the user has started or given arguments, which may round the merged weights.
func canMerge(ctx context.Context, options engine.ServerOptions) (bool, error) {
	if options.URL != "" || len(options.Args) > 0 {
		return false, nil
	}
	selection, err := device.Select(ctx, cmp.Or(options.Devices, device.CPU))
	return selection.Kind == device.CPU, err
}

// Prepare merges only in float32, since a narrower sum would lose small updates.
func (m *merging) Prepare(ctx context.Context, agents []engine.Weights) error {
	users := map[string]int{}
	for _, agent := range agents {
		users[agent.Model]++
	}
	var served []engine.Weights
	for _, agent := range agents {
		if users[agent.Model] == 1 && agent.Rank > 0 && !agent.Half {
			base, err := m.bases.Base(ctx, agent.Model)
			if err != nil {
				return err
			} else if mergeable(base) {
				m.ranks[agent.Model] = agent.Rank
			}
		}
		served = append(served, m.served(agent))
	}
	return m.Server.Prepare(ctx, served)
}

// mergeable leaves out linear attention, which is served in bfloat16, and experts, which vLLM reloads wrongly on a CPU.
// The extension also needs the files to name the tensors as an adapter does.
func mergeable(base engine.Base) bool {
	config, err := pretrained.ParseConfig(base.Config)
	if err != nil || config.Hybrid || config.Experts > 0 {
		return false
	}
	for name := range base.Shapes {
		if config.ModuleName(name) != name {
			return false
		}
	}
	return true
}

func (m *merging) served(weights engine.Weights) engine.Weights {
	if weights.Rank == 0 || weights.Rank != m.ranks[weights.Model] || weights.Half {
		return weights
	}
	weights.Rank = 0
	if weights.Open != nil {
		weights.Checksum = mergedMark + weights.Checksum
	}
	return weights
}

// Sample implements engine.Sampler.
func (m *merging) Sample(ctx context.Context, weights engine.Weights, d engine.Decoding) ([]engine.Decoded, error) {
	return m.Server.Sample(ctx, m.served(weights), d)
}

// WriteFolder implements engine.Files.
func (m *merging) WriteFolder(ctx context.Context, weights engine.Weights, folder string) error {
	checksum, merged := strings.CutPrefix(weights.Checksum, mergedMark)
	if merged {
		weights.Checksum, weights.Rank = checksum, m.ranks[weights.Model]
	}
	if err := m.files.WriteFolder(ctx, weights, folder); err != nil || weights.Open != nil {
		return err
	}
	return os.WriteFile(filepath.Join(folder, "marsflow_merge.py"), extension, 0o666) // beside the base model
}

func (m *merging) command(l serving.Launch) (args, env []string, err error) {
	args, env, err = command(l)
	if len(m.ranks) > 0 {
		args = append(args, "--worker-extension-cls", "marsflow_merge.Merging")
		paths := append(filepath.SplitList(os.Getenv("PYTHONPATH")), l.Folder)
		env = append(env, "PYTHONPATH="+strings.Join(paths, string(filepath.ListSeparator)))
	}
	return args, env, err
}
