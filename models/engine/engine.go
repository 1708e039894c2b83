// Package engine is the contract between marsflow and its engines: a Sampler decodes replies, and a Trainer takes
// steps. An engine gets token IDs, and returns token IDs, log-probabilities or a step's files.
//
// Tokenizers, chat templates, stop rules, advantages, the loss and commits are marsflow's, and so are the same under
// every engine. Package enginetest holds the suite that every engine passes.
//
// To choose an engine of your own with --sampler or --trainer, implement [Server] or [Distributed], and give its
// constructor to marsflow.Main. A trainer that keeps its state between steps also implements [Resident], and one that
// measures a supervised run's held-out loss implements [Scorer]. An engine that follows top-p, top-k, epochs and
// AdamW's settings says so with Decoded.Renormalized and Report.Extended. Without that, a run that uses one of them
// stops and names the key.
package engine

import (
	"context"

	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/rl"
)

// Sampler decodes replies. It is called from many goroutines at once, with any versions of any agents.
type Sampler interface {
	// Sample returns a segment for each row, drawn under exactly the given weights.
	//
	// A row goes on from the prompt and its own Tokens, until Decoding.StopAfter gives a reason or it has Limit new
	// tokens. Only the temperature, top-k and top-p shape the distribution.
	// Once Hurry is closed, Sample returns what it has. If Hurry is set at all, a row may also end early, though with
	// at least one token, to make way for newer weights.
	Sample(ctx context.Context, weights Weights, decoding Decoding) ([]Decoded, error)
}

// Trainer takes steps. Any trainer can take any step, from the files that the step before saved.
type Trainer interface {
	// Train differentiates Loss.Term over the update's groups, saves the optimiser's state and the new weights, and
	// reports on the step. If it fails, no later call may depend on anything that it did.
	Train(ctx context.Context, update Update) (Report, error)
}

// Resident is for a Trainer that keeps its state on its devices between steps. Its optimiser is then saved less often.
type Resident = rl.Resident

// What a sampler is asked, and what it answers.
type (
	// Weights names one version of an agent: a base model, and a safetensors file of an adapter or of every weight.
	Weights = rl.Weights
	// Decoding asks for one segment of several replies to a prompt, and holds their stop rules.
	Decoding = rl.Decoding
	// Row is one reply to go on with.
	Row = rl.Row
	// Decoded is one row's new tokens, with their log-probabilities.
	Decoded = rl.Decoded
	// Truncation is top-k and then top-p, and says how a sampler and a trainer apply them.
	Truncation = rl.Truncation
	// StopReason says why a reply ended.
	StopReason = rl.StopReason
)

// The reasons for which a reply ends. A sampler gives the first two, and marsflow the last.
const (
	StopEnd    = rl.StopEnd
	StopText   = rl.StopText
	StopLength = rl.StopLength
)

// What a trainer is asked, and what it answers.
type (
	// Update asks for one step, and says where its files go.
	Update = rl.Update
	// Group is one prompt and the replies to train on.
	Group = rl.Group
	// Sample is one reply, with its advantage.
	Sample = rl.Sample
	// Loss is the GRPO loss with its options. Its Term method turns a sample's Scores into derivatives by token.
	Loss = rl.Loss
	// AdamW holds the optimiser's settings.
	AdamW = rl.AdamW
	// Scores are the trainer's log-probabilities and entropies for one sample.
	Scores = rl.Scores
	// Term is one sample's share of the loss, and its derivatives.
	Term = rl.Term
	// Report holds a step's figures.
	Report = rl.Report
	// Probe is a short text as the trainer scores it, by which a sampler checks that it has loaded the same weights.
	Probe = rl.Probe
)

// What a chat template is given, and what it gives. No engine sees these, but a program that wraps one may.
type (
	// Chat is some messages, with the tools that the model may call.
	Chat = rl.Chat
	// Message is one turn of a chat.
	Message = rl.Message
	// ToolCalls is the calls of an assistant's Message, as a JSON list.
	ToolCalls = rl.ToolCalls
	// Prompt is a rendered chat, as text and as token IDs.
	Prompt = rl.Prompt
)

// ErrNotFinite means that the model produced a NaN or an infinity. The run stops if that happens a few times in a row.
var ErrNotFinite = rl.ErrNotFinite

// ErrChatTemplate means that a chat template cannot render a chat.
var ErrChatTemplate = rl.ErrChatTemplate

// Permanentf returns an error that no retry can mend. The run stops with its message, and can be resumed.
// Any other error of an engine is retried.
func Permanentf(format string, args ...any) error { return fault.Inputf(format, args...) }

// IsPermanent reports whether an error's chain holds one from Permanentf.
func IsPermanent(err error) bool { return fault.IsInput(err) }
