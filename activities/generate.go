package activities

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/sdk/activity"

	"github.com/marsflow/marsflow/internal/prompts"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/runs"
	"github.com/marsflow/marsflow/internal/store"
)

// saveTimeout bounds the write of a segment, which goes ahead even if its activity is cancelled.
const saveTimeout = time.Minute

var errInterrupted = errors.New("the worker is stopping; another one will go on from the saved segments")

// Generate decodes a group's replies, and saves them a segment at a time. Each
// segment uses the newest weights, and none that is saved is decoded again.
func (a *Activities) Generate(ctx context.Context, request GroupRequest) error {
	log := a.Log.With("run", request.Run.Name, "eval", request.Eval, "group", request.id(), "began", time.Now().Format(time.RFC3339Nano))
	j, err := a.job(ctx, request.Run, request.Eval)
	if err != nil {
		return err
	}
	// Segments are read before the look for the shard: they are removed only after it exists, so one of the two is seen.
	d, err := readDraft(ctx, j, request)
	if err != nil {
		return err
	}
	if _, err := j.scope.Shard(ctx, request.id()); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	hurry, release := hurryOn(ctx)
	defer release()

	for len(d.open()) > 0 {
		if hurry.Err() != nil {
			return errInterrupted
		}
		log.Info("decoding a segment", "segment", d.segments)
		segment, err := a.decode(ctx, j, d, hurry.Done())
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(segment.Rows, func(row runs.Stretch) bool { return len(row.Tokens) > 0 || row.Stop != "" || row.Error != "" }) {
			return errInterrupted
		}
		saving, cancel := context.WithTimeout(context.WithoutCancel(ctx), saveTimeout)
		segment, err = j.scope.SaveSegment(saving, request.id(), d.segments, segment)
		if cancel(); err != nil {
			return err
		}
		log.Info("saved a segment", "segment", d.segments, "version", segment.Version)
		if err := d.add(segment); err != nil {
			return err
		}
	}
	return nil
}

// hurryOn returns a context that ends when the activity is cancelled or its worker is stopping.
func hurryOn(ctx context.Context) (context.Context, context.CancelFunc) {
	hurry, cancel := context.WithCancel(ctx)
	if activity.IsActivity(ctx) {
		go func() {
			select {
			case <-activity.GetWorkerStopChannel(ctx):
				cancel()
			case <-hurry.Done():
			}
		}()
	}
	return hurry, cancel
}

// chat renders the role's prompt for a group.
func (a *Activities) chat(ctx context.Context, j *job, request GroupRequest) (rl.Chat, error) {
	problem, _, err := a.problem(ctx, j, request.Episode)
	if err != nil {
		return rl.Chat{}, err
	}
	earlier := map[string]string{}
	for variable, id := range request.Inputs {
		sample, err := j.scope.Sample(ctx, id)
		if err != nil {
			return rl.Chat{}, lost(err)
		}
		earlier[variable] = sample.Completion
	}
	return prompts.Chat(j.Settings, request.Role, problem, earlier)
}

// decode produces a draft's next segment.
func (a *Activities) decode(ctx context.Context, j *job, d *draft, hurry <-chan struct{}) (runs.Segment, error) {
	segment, role := d.nextSegment(), j.Settings.Roles[d.request.Role]
	chat, err := a.chat(ctx, j, d.request)
	if err != nil {
		return segment, err
	}
	if j.Settings.Agents[role.Agent].Remote() {
		return askRemote(ctx, j, d, chat, hurry)
	}
	if segment.Version, err = a.version(ctx, j, role.Agent); err != nil {
		return segment, err
	}
	commit, err := j.Commit(ctx, role.Agent, segment.Version)
	if err != nil {
		return segment, err
	}
	weights, err := a.weights(ctx, j, commit)
	if err != nil {
		return segment, err
	}
	prompt, err := a.Sampler.Prompt(ctx, weights.Model, chat)
	if err != nil {
		return segment, err
	}
	if d.segments == 0 {
		segment.Prompt, segment.PromptIDs = prompt.Text, prompt.IDs
	} else {
		prompt.IDs = d.promptIDs
	}
	if len(prompt.IDs) >= prompt.Context {
		for _, row := range d.open() {
			segment.Rows[row].Error = fmt.Sprintf("the %s's prompt has %d tokens, and the model reads only %d", d.request.Role, len(prompt.IDs), prompt.Context)
		}
		return segment, nil
	}
	return segment, a.sample(ctx, j, d, weights, prompt, hurry, segment.Rows)
}

// sample fills in a segment's rows from the local sampler.
func (a *Activities) sample(ctx context.Context, j *job, d *draft, weights rl.Weights, prompt rl.Prompt, hurry <-chan struct{}, rows []runs.Stretch) error {
	drawing, sampling := j.drawing(d.request.Role), j.Settings.Sampling
	most := min(drawing.MaxTokens, prompt.Context-len(prompt.IDs))
	decoding := rl.Decoding{
		Prompt: prompt.IDs, Temperature: drawing.Temperature, TopP: drawing.TopP,
		Stop: j.Settings.Roles[d.request.Role].Stop, Alone: sampling.Deterministic,
	}
	if !sampling.Deterministic { // a segment that is cut short would move the later ones' boundaries
		ctx, decoding.Hurry = context.WithoutCancel(ctx), hurry
	}
	open := d.open()
	for _, row := range open {
		sofar := d.replies[row].Tokens
		decoding.Rows = append(decoding.Rows, rl.Row{Tokens: sofar, Seed: d.request.seed(j, row), Limit: min(sampling.SegmentTokens, most-len(sofar))})
	}
	decoded, err := a.Sampler.Sample(ctx, weights, decoding)
	if err != nil {
		return err
	}
	for i, row := range open {
		whole := slices.Concat(d.replies[row].Tokens, decoded[i].Tokens)
		if rows[row].Decoded = decoded[i]; decoded[i].Stop == "" && len(whole) >= most {
			rows[row].Stop = rl.StopLength
		}
		if rows[row].Stop != "" {
			if rows[row].Text, err = a.Sampler.Text(ctx, weights.Model, whole); err != nil {
				return err
			}
		}
	}
	return nil
}
