package workers

import (
	"flag"
	"os"
	"testing"

	"github.com/marsflow/marsflow/internal/config"
	"github.com/marsflow/marsflow/internal/runs"
	"github.com/marsflow/marsflow/internal/store"
	"github.com/marsflow/marsflow/workflows"
)

var recordStore = flag.String("record-store", "", "write a small run of the current format to this folder")

// The stored runs are never written again: each stands for what users have of its format.
func TestARunOfEveryFormatGoesOnTraining(t *testing.T) {
	h := newHarness(t, config.GRPO, 3, "training.steps=2", "training.schedule=lockstep", "data.eval=/eval.jsonl", "eval.limit=1", "checkpoints.keep=1")
	h.model.Reply = func(prompt string, row int) string { return []string{"1", "0"}[row*min(problemOf(prompt), 1)] }
	if *recordStore != "" {
		h.root = store.NewFolder(*recordStore)
		h.run = h.copyOfRun()
		h.input.Run = h.run.Ref(0)
		h.finish(h.start())
		return
	}
	folder := t.TempDir()
	check(os.CopyFS(folder, os.DirFS("../internal/runs/testdata/format1")))
	h.root = store.NewFolder(folder)
	h.run = must(runs.Open(t.Context(), h.root, "test"))
	h.input = workflows.RunInput{Run: h.run.Ref(0)}
	h.revise("training.steps=4")
	if status := h.finish(h.start()); status.Step != 4 || len(status.Evals) != 3 || h.shard(h.commit(3).Trained[1]).Samples[0].Logprobs[0] != -2 {
		t.Errorf("got %+v", status)
	}
}

// copyOfRun makes the harness's run anew in its present store.
func (h *harness) copyOfRun() *runs.Run {
	ctx, folder := h.t.Context(), runs.Folder(h.root, h.run.Name)
	for _, key := range must(h.run.Store.List(ctx, "")) {
		must(store.Adopt(ctx, folder, key, must(store.Read(ctx, h.run.Store, key))))
	}
	return must(runs.Open(ctx, h.root, h.run.Name))
}
