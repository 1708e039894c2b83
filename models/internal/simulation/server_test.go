package simulation

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/marsflow/marsflow/models/engine"
	"github.com/marsflow/marsflow/models/internal/serving"
)

// server is an inference server with continuous batching and a prefix cache, in simulated time.
type server struct {
	serving.API // nil: it has no adapters, and is given no probes

	clock    *clock
	used     *usage
	label    string
	loads    int32
	loading  bool
	requests []*request // the first batchRows are in the batch, and the others wait
}

// usage is summed over the servers. A server that is neither decoding, prefilling nor loading is idle.
type usage struct {
	decoding, prefilling, loading float64 // seconds
	rowSeconds                    float64 // of the rows in the batch
	tokens                        float64
}

type request struct {
	tokens   []int32
	seed     uint64
	take     func(token int32, logprob float32) bool
	prefill  float64 // seconds that are left of it
	progress float64 // towards its next scripted token
	done     chan struct{}
}

func (s *server) Version(context.Context) (string, error) { return "1.0.0", nil }

func (s *server) Inspect(context.Context) (serving.Settings, error) {
	return serving.Settings{Name: "model", Precision: "float32", Context: math.MaxInt32}, nil
}

func (s *server) Label(context.Context) (string, error) {
	s.clock.Lock()
	defer s.clock.Unlock()
	return s.label, nil
}

func (s *server) SetLabel(_ context.Context, label string) error {
	s.clock.Lock()
	defer s.clock.Unlock()
	s.label = label
	return nil
}

// WriteFolder is the worker's download of a checkpoint, during which the server can go on decoding.
func (s *server) WriteFolder(ctx context.Context, _ engine.Weights, _ string) error {
	return s.clock.sleep(ctx, downloadSeconds)
}

func (s *server) LoadWeights(ctx context.Context, _ string) error {
	s.clock.Lock()
	s.loading = true
	s.loads++
	s.clock.Unlock()
	err := s.clock.sleep(ctx, loadSeconds)
	s.clock.Lock()
	defer s.clock.Unlock()
	s.loading = false
	return err
}

func (s *server) Generate(ctx context.Context, r serving.Request, take func(int32, float32) bool) error {
	mine := s.add(r, take)
	select {
	case <-mine.done:
		return nil
	case <-ctx.Done():
		s.clock.Lock()
		defer s.clock.Unlock()
		s.requests = slices.DeleteFunc(s.requests, func(other *request) bool { return other == mine })
		return ctx.Err()
	}
}

// add queues a request. A group reads its prompt once, and a reply is read again if the weights have changed.
func (s *server) add(r serving.Request, take func(int32, float32) bool) *request {
	s.clock.Lock()
	defer s.clock.Unlock()
	added := &request{tokens: r.Tokens, seed: uint64(r.Seed), take: take, done: make(chan struct{})}
	if r.Tokens[len(r.Tokens)-1] != filler+s.loads {
		prompt := float64(r.Tokens[atPromptLength])
		added.prefill = (float64(len(r.Tokens)) - prompt + prompt/groupSize) * tokenScale / prefillTokensPerSecond
	}
	s.requests = append(s.requests, added)
	return added
}

// advance spends some seconds, first on prefilling. A place that a row leaves is filled at the next call.
func (s *server) advance(seconds float64) {
	if s.loading {
		s.used.loading += seconds
		return
	}
	batch, cached := s.requests[:min(len(s.requests), batchRows)], 0
	if len(batch) == 0 {
		return
	}
	s.used.rowSeconds += float64(len(batch)) * seconds
	for _, r := range batch {
		spent := min(r.prefill, seconds)
		r.prefill, seconds = r.prefill-spent, seconds-spent
		s.used.prefilling += spent
		cached += len(r.tokens) * tokenScale
	}
	s.used.decoding += seconds
	progress := seconds / secondsPerToken(len(batch), cached) / tokenScale
	for _, r := range slices.Clone(batch) {
		if !s.decode(r, progress) {
			s.requests = slices.DeleteFunc(s.requests, func(other *request) bool { return other == r })
			close(r.done)
		}
	}
}

func (s *server) decode(r *request, progress float64) (more bool) {
	for r.progress += progress; r.progress >= 1; r.progress-- {
		token := nextToken(r.tokens, r.seed, s.loads)
		r.tokens = append(r.tokens, token)
		s.used.tokens += tokenScale
		if !r.take(token, -1) {
			return false
		}
	}
	return true
}

func TestAServerDecodesOnlyABatchAtOnceAndTakesItsTimeForEachToken(t *testing.T) {
	s := &server{clock: &clock{}, used: &usage{}}
	taken := make([]int, batchRows+1)
	for row := range taken {
		prompt := []int32{atPromptLength: 4, atMedian: 100 * maxTokens, atSeed: 1}
		s.add(serving.Request{Tokens: prompt}, func(int32, float32) bool { taken[row]++; return taken[row] < 10 })
	}
	// The batch reads 3 GB and 64% of 58 GB, and 1.7 GB of cache on average. So a token takes 4 + 12.5 ms,
	// and 1,280 take 21.1 s. The 16 rows first read two prompts of 512 tokens, in 0.16 s.
	seconds := 0.0
	for ; len(s.requests) > 1; seconds += 0.01 {
		s.advance(0.01)
	}
	if math.Abs(seconds-21.3) > 0.1 || taken[0] != 10 || taken[batchRows] != 0 || s.used.tokens != batchRows*1280 {
		t.Errorf("after %.2f s, the rows have %v tokens, and the server has used %+v", seconds, taken, s.used)
	}
}
