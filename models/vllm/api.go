package vllm

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/marsflow/marsflow/models/engine"
	"github.com/marsflow/marsflow/models/internal/serving"
)

const generatePath = "/inference/v1/generate"

type object = map[string]any

// api implements serving.API.
type api struct {
	serving.Routes
	// unseeded is set for a server on a CPU with chunked prefill, which a seed can kill. Its draws are then its own.
	unseeded bool
}

func (a *api) Inspect(ctx context.Context) (settings serving.Settings, err error) {
	var info struct {
		Config struct {
			Model struct {
				Name         string `json:"served_model_name"`
				Path         string `json:"model"`
				Dtype        string `json:"dtype"`
				Quantization string `json:"quantization"`
				Context      int    `json:"max_model_len"`
				LogprobsMode string `json:"logprobs_mode"`
			} `json:"model_config"`
			Cache struct {
				Dtype string `json:"cache_dtype"`
			} `json:"cache_config"`
			Lora struct {
				Rank    int      `json:"max_lora_rank"`
				Targets []string `json:"target_modules"`
			} `json:"lora_config"`
			Device struct {
				Type string `json:"device"`
			} `json:"device_config"`
			Scheduler struct {
				Chunked bool `json:"enable_chunked_prefill"`
			} `json:"scheduler_config"`
		} `json:"vllm_config"`
		Env struct {
			LoadsAdapters bool `json:"VLLM_ALLOW_RUNTIME_LORA_UPDATING"`
		} `json:"vllm_env"`
	}
	if err := a.Get(ctx, "/server_info?config_format=json", &info); serving.Status(err) == http.StatusNotFound {
		return settings, needsFlag("VLLM_SERVER_DEV_MODE=1, under which it shows its settings and takes new weights")
	} else if err != nil {
		return settings, err
	}
	model := info.Config.Model
	if model.LogprobsMode != "processed_logprobs" {
		return settings, needsFlag("--logprobs-mode processed_logprobs: its " + model.LogprobsMode +
			" ignore the temperature")
	}
	// Where the endpoint exists, it is the method that is refused.
	if err := a.Get(ctx, generatePath, nil); serving.Status(err) == http.StatusNotFound {
		return settings, needsFlag("--enable-scale-out, under which it takes token IDs")
	}
	cpu := info.Config.Device.Type == "cpu"
	if lora := info.Config.Lora; cpu && lora.Rank > 0 && lora.Targets == nil {
		return settings, needsFlag("--lora-target-modules and the names of the model's projections, " +
			"such as q_proj k_proj v_proj o_proj gate_proj up_proj down_proj: " +
			"on a CPU it dies when it scores a prompt in a batch, if adapters may cover its head")
	}
	a.unseeded = cpu && info.Config.Scheduler.Chunked
	settings = serving.Settings{Name: model.Name, Path: model.Path, Context: model.Context}
	dtype := strings.TrimPrefix(model.Dtype, "torch.")
	settings.Precision = serving.Precision(dtype, model.Quantization, info.Config.Cache.Dtype)
	if info.Env.LoadsAdapters {
		settings.Rank = info.Config.Lora.Rank
		// Its CPU kernels read "no adapter" as the index −1, and so apply the one in their last slot.
		settings.NeedsAdapter = cpu && settings.Rank > 0
	}
	return settings, nil
}

func needsFlag(advice string) error { return engine.Permanentf("it must be started with %s", advice) }

// body always names a model, since none would mean the base.
func body(target serving.Target, tokens []int32, sampling object) object {
	sampling["detokenize"] = false
	request := object{"model": cmp.Or(target.Adapter, target.Model), "token_ids": tokens, "sampling_params": sampling}
	if target.Salt != "" {
		request["cache_salt"] = target.Salt
	}
	return request
}

type chunk struct {
	Choices []struct {
		Tokens   []int32 `json:"token_ids"`
		Logprobs struct{ Content []struct{ Logprob *float32 } }
	}
}

// Generate needs nothing for Renormalize: processed_logprobs are those of the truncated distribution.
func (a *api) Generate(ctx context.Context, r serving.Request, take func(int32, float32) bool) error {
	sampling := object{
		"max_tokens": r.Limit, "temperature": r.Temperature, "top_p": r.TopP,
		"top_k": r.TopK, "min_p": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0,
		"ignore_eos": true, "stop_token_ids": append([]int32{}, r.Ends...), // in place of generation_config.json's
		"logprobs": 0, "stream_interval": r.Interval,
	}
	if !a.unseeded {
		sampling["seed"] = r.Seed
	}
	request := body(r.Target, r.Tokens, sampling)
	request["stream"] = true
	return serving.Stream(ctx, a.Client, generatePath, request, func(c chunk) (bool, error) {
		for _, choice := range c.Choices {
			tokens, logprobs := choice.Tokens, choice.Logprobs.Content
			if len(logprobs) != len(tokens) {
				return false, fmt.Errorf("it sent %d tokens with %d log-probabilities", len(tokens), len(logprobs))
			}
			for i, token := range tokens {
				if !take(token, serving.Logprob(logprobs[i].Logprob)) {
					return false, nil
				}
			}
		}
		return true, nil
	})
}

func (a *api) Score(ctx context.Context, target serving.Target, tokens []int32) (logprobs []float32, err error) {
	var answer struct {
		Places []map[int32]struct{ Logprob *float32 } `json:"prompt_logprobs"`
	}
	request := body(target, tokens, object{"max_tokens": 1, "prompt_logprobs": 0})
	if err := a.Post(ctx, generatePath, request, &answer); err != nil {
		return nil, err
	}
	for i := 1; i < min(len(answer.Places), len(tokens)); i++ {
		logprobs = append(logprobs, serving.Logprob(answer.Places[i][tokens[i]].Logprob))
	}
	return logprobs, nil
}

// LoadWeights leaves the prefix cache stale, which the target's salt makes harmless.
func (a *api) LoadWeights(ctx context.Context, folder string) error {
	request := object{"method": "reload_weights", "kwargs": object{"weights_path": folder}}
	if _, err := os.Stat(filepath.Join(folder, "adapter_config.json")); err == nil {
		request = object{"method": "load_merged", "kwargs": object{"adapter_path": folder}} // see merge.go
	}
	return a.Post(ctx, "/collective_rpc", request, nil)
}

func (a *api) SetLabel(ctx context.Context, label string) error {
	return a.Post(ctx, "/update_weight_version", object{"new_version": label}, nil)
}
