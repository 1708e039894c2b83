package recipes

import (
	"context"
	"encoding/json"

	"github.com/marsflow/marsflow/datasets"
	"github.com/marsflow/marsflow/models/engine"
)

// Activity is a Temporal activity with a whole [Worker]. It may run more than once, even twice at the same time, so
// it must keep what it makes with [Once], Worker.Generate or Worker.Seal.
type Activity[In interface{ Request() GroupRequest }, Out any] struct {
	Name string
	// OnSampler says that it needs a model, and is sent to one of Queues.Sampler.
	OnSampler bool
	// Sticky says that each call for a group goes on from the tokens of the one before, as a trajectory's turns do.
	// It is then sent to the same sampler, which has them in its KV cache, unless that one is dead or busy.
	Sticky bool
	Run    func(ctx context.Context, w Worker, input In) (Out, error)
}

// Call runs the activity on a queue. The summary is shown in Temporal's UI.
func (a *Activity[In, Out]) Call(e Episode, queue, summary string, input In) (result Out, err error) {
	err = e.Execute(a, queue, summary, input, &result)
	return result, err
}

// Bind implements [AnyActivity].
func (a *Activity[In, Out]) Bind(open Opener) Bound {
	function := func(ctx context.Context, input In) (result Out, err error) {
		w, err := open(ctx, input.Request())
		if err != nil {
			return result, err
		}
		return a.Run(ctx, w, input)
	}
	return Bound{Name: a.Name, OnSampler: a.OnSampler, Sticky: a.Sticky, Function: function}
}

// AnyActivity is a [Scorer], a [Step] or an [Activity]. Only marsflow calls Bind.
type AnyActivity interface {
	Bind(open Opener) Bound
}

// Opener returns the worker for a request's episode.
type Opener func(ctx context.Context, request GroupRequest) (Worker, error)

// Bound is an activity as Temporal registers it.
type Bound struct {
	Name      string
	OnSampler bool
	Sticky    bool
	Function  any
}

// Worker is a [Job] with the means that marsflow's own activities have.
type Worker interface {
	Job
	// MaxTokens returns the limit of a role's replies, which an evaluation may set differently.
	MaxTokens(role string) int

	// Prompt fills in the role's template. It, Render, Generate and Tokenizer need a sampler.
	Prompt(ctx context.Context, request GroupRequest, inputs map[string]string) (*Prompt, error)
	// Render is Prompt for a chat that the recipe has made, with the functions that the model may call.
	Render(ctx context.Context, request GroupRequest, messages []engine.Message, tools []json.RawMessage) (
		*Prompt, error)
	// Generate decodes and saves whatever is left of a group's replies. It asks for the prompt only if something is.
	Generate(ctx context.Context, request GroupRequest, prompt func() (*Prompt, error)) error
	// Generated reads the replies of a group that Generate has finished.
	Generated(ctx context.Context, request GroupRequest) ([]datasets.Sample, error)
	// Tokenizer returns that of the request's agent.
	Tokenizer(ctx context.Context, request GroupRequest) (Tokenizer, error)
	// CallTool calls one of Recipe.Tools, on a worker of [ToolQueue]. Keep its result with [Once].
	CallTool(ctx context.Context, call ToolCall) (ToolResult, error)
	// Workspace returns this worker's copy of Recipe.Code, which stays at least until the context ends.
	Workspace(ctx context.Context) (Workspace, error)

	// Seal scores some samples and stores them as a group, unless one is stored. Nil stands for its generated replies.
	Seal(ctx context.Context, request GroupRequest, samples []datasets.Sample, score ScoreFunc) (Shard, error)
	// SealBatch is Seal for a Supervised recipe. It stores the rows of the episode's batch as a group, in tokens.
	// That needs the model's tokenizer, and no weights.
	SealBatch(ctx context.Context, request GroupRequest) (Shard, error)
	// Shard reads a group that has been sealed.
	Shard(ctx context.Context, request GroupRequest) (Shard, error)
	// Summarize returns what an episode may know of a shard.
	Summarize(shard Shard) Sealed
	// Keep is [Once] for JSON.
	Keep(ctx context.Context, request GroupRequest, name string, produce func() ([]byte, error)) ([]byte, error)
}

// Once returns the value that is stored under a name with a group's work, until its episode ends.
// It calls produce only if there is none. With a nil produce there must be one.
func Once[T any](ctx context.Context, w Worker, request GroupRequest, name string, produce func() (T, error)) (
	value T, err error,
) {
	var encode func() ([]byte, error)
	if produce != nil {
		encode = func() ([]byte, error) {
			made, err := produce()
			if err != nil {
				return nil, err
			}
			data, err := json.Marshal(made)
			if err != nil {
				return nil, BadInput("the %s of %s cannot be stored: %w", name, request.ID(), err)
			}
			return data, nil
		}
	}
	data, err := w.Keep(ctx, request, name, encode)
	if err != nil {
		return value, err
	}
	err = json.Unmarshal(data, &value)
	return value, err
}

// Workspace is where a user's program runs.
type Workspace struct {
	// Folder holds its files. A folder of the same name always has the same ones.
	Folder string
	// File is UserCode.File, as a path below Folder. What is inside the run file's folder keeps its path from there,
	// and anything else is at its base name.
	File string
	// Python is the interpreter that has its requirements. It is empty if the worker has none.
	Python string
	// Environment has the variables that the worker lets it read, with that interpreter first on the PATH.
	Environment []string
}

// Prompt is what a group's replies follow.
type Prompt struct {
	Chat engine.Chat
	// Prompt is the chat as the model reads it. It is empty for a remote agent.
	engine.Prompt
	Stop []string
	// MaxTokens, if it is set, lowers the role's limit for these replies.
	MaxTokens int
	// IgnoreStopsInThinking lets a reply go on if it spells a stop text while it thinks.
	IgnoreStopsInThinking bool
	// Histories has, in a later turn, what stands between the prompt and each reply.
	Histories []History
}

// History is a trajectory's earlier turns and results: as tokens, and for a remote agent as messages.
type History struct {
	Tokens   []int32
	Messages []engine.Message
}

// Tokenizer measures texts in one agent's tokens. A remote agent's are estimated.
type Tokenizer interface {
	// Cut returns as much of a text as fits in a limit, and how many tokens that is.
	Cut(ctx context.Context, text string, limit int) (kept string, tokens int, err error)
	// Length returns how much of the context a prompt and a history take.
	Length(prompt *Prompt, history History) int
	// Follow renders messages as what goes after a history, and counts its tokens.
	Follow(ctx context.Context, prompt *Prompt, history History, messages []engine.Message) (engine.Prompt, int, error)
}
