//go:build unix

package main

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/marsflow/marsflow/internal/config"
	"github.com/marsflow/marsflow/internal/control"
	"github.com/marsflow/marsflow/internal/runs"
	"github.com/marsflow/marsflow/internal/store"
)

func TestAServedRunIsCountedDrawnAndWrittenForTensorBoard(t *testing.T) {
	t.Parallel()
	u, listen := newUser(t), freeAddress()
	u.run(2, "serve --metrics-listen "+listen, "add --pools")
	u.serve(freeAddress(), "--pools", "control,sampler,trainer,tools", "--allow-user-code", "--metrics-listen", listen)
	status := decode[runs.Status](u.run(0, "train tiny.yaml --json --set training.schedule=lockstep", "tensorboard --logdir .marsflow/tensorboard"))

	response := must(http.Get("http://" + listen + "/metrics"))
	defer response.Body.Close()
	body := string(must(io.ReadAll(response.Body)))
	metric := func(name string) int {
		found := regexp.MustCompile(`marsflow_` + regexp.QuoteMeta(name) + ` (\d+)`).FindStringSubmatch(body)
		if found == nil {
			t.Fatalf("%s is missing from:\n%s", name, body)
		}
		return must(strconv.Atoi(found[1]))
	}
	trained := status.Steps[0].CompletionTokens + status.Steps[1].CompletionTokens
	if metric("trained_tokens_total") != trained || metric("sampled_tokens_total") < trained || metric(`sampler_rows{queue="marsflow-sampler"}`) != 0 ||
		metric(`activities_total{activity="TrainStep",queue="marsflow-trainer"}`) != 2 {
		t.Errorf("%d tokens were trained in 2 steps, and the metrics are:\n%s", trained, body)
	}

	var busy []string
	for _, pool := range status.Pools {
		if pool.Workers == 1 && pool.Busy > 0 && pool.Busy < 1 {
			busy = append(busy, pool.Name)
		}
	}
	if strings.Join(busy, " ") != "control sampler trainer user-code" {
		t.Errorf("under lockstep, each pool works for a part of the time, but they are %+v", status.Pools)
	}
	u.run(0, "status tiny", "batches full")

	written := decode[control.Reported](u.run(0, "report tiny tiny --json --tensorboard logs"))
	if page := string(must(os.ReadFile(u.path(written.Page)))); written.Page != "tiny.html" || !strings.Contains(page, "step 2 of 2") || !strings.Contains(page, "<title>step 2, ") {
		t.Errorf("%s lacks the run's steps, or how long they took", written.Page)
	}
	if record := must(must(runs.Open(t.Context(), store.NewFolder(u.path(".marsflow/store")), "tiny")).Episode(t.Context(), 0)); record.Began.IsZero() || record.Began.After(record.Ended) {
		t.Errorf("the episode lasted from %v to %v", record.Began, record.Ended)
	}
	events := func(logdir string) string {
		return string(must(os.ReadFile(must(filepath.Glob(u.path(logdir + "/tiny-*/events.*")))[0])))
	}
	if live := events(".marsflow/tensorboard"); live != events("logs") || strings.Count(live, "train/learning_rate") != 2 {
		t.Error("the events that train wrote are not those of both steps")
	}
	u.run(0, "report tiny", "Wrote tiny.html")
	u.run(2, "report tiny --out tiny.yaml", "is not a report")
	u.run(2, "report tiny --out model", "give another --out")
	u.run(2, "report tiny other", "there is no run other")
}

func TestInitWritesEachRecipesExampleAndOverwritesNothing(t *testing.T) {
	t.Parallel()
	for _, recipe := range config.Choices()["recipe"] {
		folder := t.TempDir()
		example := must(control.WriteExample(recipe, folder))
		settings := must(config.Load(filepath.Join(folder, example.RunFile), nil))
		needed := append(settings.Data.Train, settings.Data.Eval...)
		if settings.Toolset() != nil {
			needed = append(needed, settings.Toolset().Search.Corpus...)
		}
		for _, path := range needed {
			if _, err := os.Stat(path); err != nil || settings.Recipe != recipe {
				t.Errorf("the example of %s is of %s: %v", recipe, settings.Recipe, err)
			}
		}
	}
	u := newUser(t)
	u.write("grpo.yaml", "mine")
	u.run(2, "init grpo", "grpo.yaml exists", "nothing was written")
	u.run(2, "init ppo", "grpo, solve-verify-correct")
	u.run(0, "init", "Wrote arithmetic/test.jsonl", "marsflow train arithmetic.yaml")
	u.run(0, "init", "Already here")
	if string(must(os.ReadFile(u.path("grpo.yaml")))) != "mine" {
		t.Error("the user's file was overwritten")
	}
}
