// Package vllm samples from vLLM servers.
//
// An external server needs --language-model-only for a multimodal checkpoint. On a CPU it gets seeds only under
// --no-enable-chunked-prefill, because it can die of the two together. On a CPU, vLLM cannot sample for the training of
// a mixture of experts: with adapters it needs Triton, and it computes wrongly after a reload of every weight, which
// the probe catches. It takes no temperature above 2.
package vllm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/marsflow/marsflow/internal/safetensors"
	"github.com/marsflow/marsflow/models/engine"
	"github.com/marsflow/marsflow/models/internal/pretrained"
	"github.com/marsflow/marsflow/models/internal/serving"
)

var kind = serving.Kind{
	Name: "vLLM", Program: "vllm", Variable: "MARSFLOW_VLLM", Package: "vllm", VersionArg: "--version",
	Oldest: "0.32", Newest: "0.36", ReadyPath: "/health",
	Command: command, Connect: connect,
}

func connect(c *serving.Client) serving.API {
	return &api{Routes: serving.Routes{Client: c, VersionPath: "/version", LabelPath: "/weight_info", LoraPath: "/v1"}}
}

// New returns a sampler that starts vLLM when it is first needed, or uses the server at options.URL.
func New(ctx context.Context, options engine.ServerOptions) (engine.Server, error) {
	merges, err := canMerge(ctx, options)
	if err != nil {
		return nil, err
	}
	bases, known := options.Files.(engine.Bases)
	options.Files = withHead{options.Files}
	if merges && known {
		return newMerging(ctx, options, bases)
	}
	return serving.New(ctx, kind, options)
}

// MaxLoraRank returns the lowest value of vLLM's --max-lora-rank that has room for an adapter.
func MaxLoraRank(rank int) (int, error) {
	for _, allowed := range []int{8, 16, 32, 64, 128, 256, 320, 512} {
		if rank <= allowed {
			return allowed, nil
		}
	}
	return 0, engine.Permanentf("vLLM takes no adapter of a rank above 512, and this one has %d", rank)
}

func command(l serving.Launch) (args, env []string, err error) {
	args = []string{
		"serve", l.Folder, "--served-model-name", l.Name, "--host", "127.0.0.1", "--port", fmt.Sprint(l.Port),
		"--tokens-only",                         // no tokenizer, and /inference/v1/generate
		"--logprobs-mode", "processed_logprobs", // or they would ignore the temperature
		"--generation-config", "vllm", // and not the model's own sampling defaults
		"--dtype", l.Dtype,
		"--max-model-len", "auto", // the model's context, or as much of it as the KV cache holds
		"--max-num-seqs", fmt.Sprint(l.Rows), "--tensor-parallel-size", fmt.Sprint(l.Devices),
		"--disable-uvicorn-access-log",
	}
	// Only development mode shows the settings and replaces weights. No key guards that, so it stays on loopback.
	env = []string{"VLLM_SERVER_DEV_MODE=1", "VLLM_HOST_IP=127.0.0.1", "VLLM_NO_USAGE_STATS=1", "VLLM_API_KEY=" + l.Key}
	if l.CPU && l.Hybrid {
		args = append(args, "--no-enable-prefix-caching") // which for linear attention needs chunked prefill
	} else {
		args = append(args, "--enable-prefix-caching")
	}
	if l.Multimodal {
		args = append(args, "--language-model-only")
	}
	if l.CacheBytes > 0 {
		args = append(args, "--kv-cache-memory-bytes", fmt.Sprint(l.CacheBytes))
	}
	if l.CPU {
		args = append(args, "--enforce-eager")    // compiling takes minutes there
		args = append(args, "--block-size", "32") // with its default of 128, a group would not share a short prompt
		// There, it dies if a request with a seed has its prefill cut into chunks.
		args = append(args, "--no-enable-chunked-prefill")
		args = append(args, "--max-num-batched-tokens", fmt.Sprint(max(l.Context, l.Rows)))
		// By default it pins its threads to all cores but one, though the trainer and other copies share them.
		env = append(env, "VLLM_CPU_OMP_THREADS_BIND="+cmp.Or(os.Getenv("VLLM_CPU_OMP_THREADS_BIND"), "nobind"))
		if l.Devices == 1 { // its scheduler would have a process of its own, which spins on a core while the model runs
			env = append(env, "VLLM_ENABLE_V1_MULTIPROCESSING=0")
		}
	} else {
		args = append(args, "--gpu-memory-utilization", fmt.Sprintf("%.3f", l.MemoryShare))
	}
	if l.Rank > 0 {
		rank, err := MaxLoraRank(l.Rank)
		if err != nil {
			return nil, nil, err
		}
		args = append(args, "--enable-lora", "--max-lora-rank", fmt.Sprint(rank),
			"--max-loras", fmt.Sprint(serving.AdapterSlots), "--lora-target-modules")
		args = append(args, l.Projections...) // and not the head, on which a probe can kill it
		env = append(env, "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1")
	}
	return args, env, nil
}

// withHead writes the head of a model that ties it to the embedding as a file of its own. On a CPU, vLLM keeps a
// packed copy of the head, and a reload renews that only if the files name it.
type withHead struct{ engine.Files }

func (w withHead) WriteFolder(ctx context.Context, weights engine.Weights, folder string) error {
	if err := w.Files.WriteFolder(ctx, weights, folder); err != nil || weights.Rank > 0 {
		return err
	}
	embedding, shape, err := tiedEmbedding(folder)
	if err != nil || embedding == nil {
		return err
	}
	// With no index, vLLM reads every file in the folder.
	index := filepath.Join(folder, "model.safetensors.index.json")
	if err := os.Remove(index); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := os.Create(filepath.Join(folder, "head.safetensors"))
	if err != nil {
		return err
	}
	layout := safetensors.Layout{Shapes: map[string][]int{pretrained.Head: shape}}
	return errors.Join(layout.Write(file, func(string) ([]float32, error) { return embedding, nil }), file.Close())
}

// tiedEmbedding reads the embedding of a model whose files have no head, and otherwise nothing.
func tiedEmbedding(folder string) (values []float32, shape []int, err error) {
	paths, err := pretrained.WeightFiles(folder)
	if err != nil {
		return nil, nil, err
	}
	var holder *safetensors.Reader
	var embedding string
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return nil, nil, err
		}
		defer file.Close()
		reader, err := safetensors.NewReader(file)
		if err != nil {
			return nil, nil, err
		}
		for _, name := range reader.Names() {
			switch pretrained.TextName(name) {
			case pretrained.Head:
				return nil, nil, nil
			case pretrained.Embedding:
				holder, embedding = reader, name
			}
		}
	}
	if holder == nil {
		return nil, nil, nil
	}
	shape = holder.Shape(embedding)
	values, err = holder.Read(embedding, shape, nil)
	return values, shape, err
}
