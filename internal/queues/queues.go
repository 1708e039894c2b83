// Package queues names what marsflow has on a Temporal server: task queues and workflows.
package queues

import (
	"fmt"
	"strings"

	"github.com/marsflow/marsflow/internal/runs"
)

// The task queues that are the same for every agent. Only a worker that allows user code polls UserCode.
const (
	Control  = "marsflow-control"
	Tools    = "marsflow-tools"
	UserCode = "marsflow-user-code"
)

// Sampler returns the task queue for an agent's queue setting, which may be empty.
func Sampler(queue string) string { return strings.TrimSuffix("marsflow-sampler:"+queue, ":") }

// UserCodeSampler is Sampler for a recipe that runs a user's program beside the model. Only a worker that allows user
// code polls it.
func UserCodeSampler(queue string) string {
	return strings.TrimSuffix("marsflow-sampler"+userCodeSuffix+":"+queue, ":")
}

const userCodeSuffix = "-user-code"

// Sticky returns the task queue that one sampler has to itself, beside a shared one.
func Sticky(shared, sampler string) string { return shared + "@" + sampler }

// Shared returns the shared task queue that a sticky one stands beside, and any other queue as it is.
func Shared(taskQueue string) string {
	shared, _, _ := strings.Cut(taskQueue, "@")
	return shared
}

// StickyMetadata is the key under which a sampler names its sticky queue, in the metadata of an activity's result.
// A workflow that does not look for it reads the result as ever.
const StickyMetadata = "marsflow-sticky-queue"

// Trainer returns the task queue for an agent's queue setting, which may be empty.
func Trainer(queue string) string { return strings.TrimSuffix("marsflow-trainer:"+queue, ":") }

// Worker returns the command that serves a task queue.
func Worker(taskQueue string) string {
	taskQueue = Shared(taskQueue)
	if taskQueue == UserCode {
		return "marsflow worker --pools tools --allow-user-code"
	}
	pool, queue, named := strings.Cut(strings.TrimPrefix(taskQueue, "marsflow-"), ":")
	if base, found := strings.CutSuffix(pool, userCodeSuffix); found {
		pool = base + " --allow-user-code"
	}
	if named {
		pool += " --queue " + queue
	}
	return "marsflow worker --pools " + pool
}

// RunID returns the ID of a run's workflow. The IDs of all its other workflows start with it.
func RunID(run runs.Ref) string { return run.Name + "-" + run.ID }

// EpisodeID returns the ID of an episode's workflow.
func EpisodeID(run runs.Ref, episode int) string {
	return fmt.Sprintf("%s/episode-%d", RunID(run), episode)
}

// StepID returns the ID of the workflow of an agent's step.
func StepID(run runs.Ref, agent string, step int) string {
	return fmt.Sprintf("%s/step-%d-%s", RunID(run), step, agent)
}

// EvalID returns the ID of an evaluation's workflow.
func EvalID(run runs.Ref, eval string) string { return RunID(run) + "/eval-" + eval }
