package serving

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/models/engine"
)

// Each streamed event costs a server's Python some time, and each token past a stop text is wasted.
const (
	tokensPerEvent          = 16
	tokensPerEventWithStops = 4
)

// sample decodes each row as a request of its own. The server's prefix cache shares their prompt.
func (s *server) sample(ctx context.Context, weights engine.Weights, d engine.Decoding) ([]engine.Decoded, error) {
	for _, row := range d.Rows { // a server would shorten the reply without reporting it
		if needed := len(d.Prompt) + len(row.Tokens) + row.Limit; needed > s.settings.Context {
			return nil, fault.Inputf("a reply and its prompt need %d tokens, and %s takes %d: give it more room with "+
				"--cache-memory, --device-memory or --split, or lower max_tokens", needed, s, s.settings.Context)
		}
	}
	target, release, err := s.acquireWeights(ctx, weights)
	if err != nil {
		return nil, err
	}
	defer release()

	running, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	rows, running := errgroup.WithContext(running)
	known := s.versions.count()
	// A caller that can be hurried accepts a short segment. Its next one will use the new weights.
	outdated := func() bool { return d.Hurry != nil && s.versions.count() > known }
	decoded := make([]engine.Decoded, len(d.Rows))
	for row := range decoded {
		decoded[row].Renormalized = d.Renormalize
		if s.settings.Precision != dtypeOf(weights.Half) {
			decoded[row].Precision = s.settings.Precision
		}
		rows.Go(func() error { return s.decodeRow(running, target, d, row, outdated, &decoded[row]) })
	}
	switch err := rows.Wait(); {
	case err == nil || hurried(ctx, err):
		s.served.Store(true)
		return decoded, s.checkLabel(target.label)
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	default:
		return nil, s.explain(err)
	}
}

// hurried reports whether an error only means that Decoding.Hurry was closed.
func hurried(ctx context.Context, err error) bool {
	return errors.Is(context.Cause(ctx), errHurried) && (errors.Is(err, errHurried) || errors.Is(err, context.Canceled))
}

// decodeRow asks for tokens until a stop rule or the limit ends the row. A server that stops sooner is asked again.
// Once its weights are outdated, a row ends with its next token.
func (s *server) decodeRow(
	ctx context.Context, target Target, d engine.Decoding, i int, outdated func() bool, into *engine.Decoded,
) error {
	s.decoding.Add(1)
	defer s.decoding.Add(-1)
	row := d.Rows[i]
	request := Request{
		Target: target, Temperature: d.Temperature, Truncation: d.Truncation(), Renormalize: d.Renormalize,
		Ends: d.Ends, Interval: tokensPerEvent,
	}
	if len(d.Stop) > 0 {
		request.Interval = tokensPerEventWithStops
	}
	open := func() bool {
		return into.Stop == "" && len(into.Tokens) < row.Limit && (len(into.Tokens) == 0 || !outdated())
	}
	for open() {
		had := len(into.Tokens)
		request.Tokens, request.Limit = slices.Concat(d.Prompt, row.Tokens, into.Tokens), row.Limit-had
		// A server restarts its random stream for each request, so the seed depends on the position in the reply.
		request.Seed = int64(rl.Mix(row.Seed, uint64(len(row.Tokens)+had)) >> 1)
		err := s.api.Generate(ctx, request, func(token int32, logprob float32) bool {
			s.tokens.Add(1)
			into.Tokens, into.Logprobs = append(into.Tokens, token), append(into.Logprobs, logprob)
			into.Stop = d.StopAfter(i, into.Tokens)
			return open()
		})
		switch {
		case slices.ContainsFunc(into.Logprobs[had:], impossible):
			return rl.ErrNotFinite
		case err != nil:
			return err
		case len(into.Tokens) == had:
			return errors.New("it ended a request without a token")
		}
	}
	if into.Stop != "" {
		rl.ReplyEnded(ctx)
	}
	return nil
}

// Logprob reads a number from a server's JSON, in which null stands for one that is not finite.
func Logprob(number *float32) float32 {
	if number == nil {
		return float32(math.NaN())
	}
	return *number
}

// impossible reports whether no drawn token can have a log-probability. vLLM writes −9999 for minus infinity.
func impossible(logprob float32) bool { return !(logprob > -9999) }

// explain adds the server's name to an error of its API, and ends the server if its state is no longer known.
func (s *server) explain(err error) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("%s: %w", s, permanentIfRefused(err))
	if fault.IsInput(err) || errors.Is(err, rl.ErrNotFinite) {
		return err
	}
	// An external server may have restarted, and so have lost its adapters.
	if s.process == nil || Status(err) == http.StatusNotFound {
		s.end(err)
	} else if errors.Is(err, context.DeadlineExceeded) || !s.isHealthy() {
		s.markUnhealthy()
		<-s.ctx.Done() // whose cause quotes the log, and so says more
	}
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	return err
}

// permanentIfRefused marks the errors that the same request would get again.
func permanentIfRefused(err error) error {
	switch Status(err) {
	case http.StatusUnauthorized, http.StatusForbidden:
		return fault.Inputf("%w; set MARSFLOW_SAMPLER_KEY to the server's key", err)
	case http.StatusBadRequest, http.StatusUnprocessableEntity:
		return fault.Inputf("%w", err)
	}
	return err
}
