package serving

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/safetensors"
	"github.com/marsflow/marsflow/models/engine"
)

// loadTimeout bounds the load of a version. Cancelling a request does not end its load, since others wait for it too.
const loadTimeout = 30 * time.Minute

// loadedWeights is what a server has in place of its base model's weights.
type loadedWeights struct {
	version       string // as versionOf gives it; empty if it is not known
	label, salt   string
	releaseFolder func()
}

func (l *loadedWeights) forget() {
	if l.releaseFolder != nil {
		l.releaseFolder()
	}
	*l = loadedWeights{}
}

// versionSet only grows. A version that is new to it ends the segments under way, or the batch would drain for as long
// as a segment takes. One that comes back does not, so an evaluation and training cannot keep interrupting each other.
type versionSet struct {
	mu    sync.Mutex
	known map[string]bool
}

func (v *versionSet) add(version string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.known == nil {
		v.known = map[string]bool{}
	}
	v.known[version] = true
}

func (v *versionSet) count() int {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.known)
}

// adapter is a version that a server has loaded under a name of its own.
type adapter struct {
	name, folder string
	// The folder stays until the unload: a server that has evicted an adapter reads it again, and dies if it is gone.
	releaseFolder func()
}

func (t Target) withAdapter(a adapter) Target {
	t.Adapter = a.name
	return t
}

// acquireWeights has the server load a version, and keeps it there until the returned function is called.
// Adapters decode side by side. Full models take turns, since a server holds only one.
func (s *server) acquireWeights(ctx context.Context, weights engine.Weights) (Target, func(), error) {
	if weights.Rank > s.settings.Rank {
		return Target{}, nil, fault.Inputf("%s cannot load an adapter of rank %d: "+
			"start it with the flags in the manual's page on engines", s, weights.Rank)
	}
	full := weights
	if weights.Rank > 0 {
		full = engine.Weights{Model: weights.Model}
	}
	if full.Open != nil { // the server goes on decoding during the download
		releaseFolder, err := s.download(full)
		if err != nil {
			return Target{}, nil, err
		}
		defer releaseFolder()
		s.versions.add(versionOf(full))
	}
	releaseFull, err := s.inUse.acquire(ctx, versionOf(full))
	if err != nil {
		return Target{}, nil, err
	}
	releaseAdapter := func() {}
	target, err := s.ensureFullWeights(full)
	if err == nil && full.Open == nil {
		target, releaseAdapter, err = s.acquireAdapter(target, weights)
	}
	if err != nil {
		releaseFull()
		return Target{}, nil, err
	}
	return target, func() { releaseAdapter(); releaseFull() }, nil
}

func (s *server) download(weights engine.Weights) (release func(), err error) {
	ctx, cancel := context.WithTimeout(s.ctx, loadTimeout)
	defer cancel()
	_, release, err = s.deployment.folders.get(ctx, weights)
	return release, err
}

// acquireAdapter adds some weights' adapter, if they have one, to the base model's target.
func (s *server) acquireAdapter(base Target, weights engine.Weights) (target Target, release func(), err error) {
	if weights.Open == nil && !s.settings.NeedsAdapter {
		return base, func() {}, nil
	} else if weights.Open == nil {
		weights = engine.Weights{Model: weights.Model, Rank: 1, Alpha: 1}
	}
	load := func() (adapter, error) { return s.loadAdapter(base, weights) }
	a, release, err := s.adapters.Get(versionOf(weights), load)
	return base.withAdapter(a), release, err
}

func (s *server) ensureFullWeights(weights engine.Weights) (target Target, err error) {
	s.loading.Lock()
	defer s.loading.Unlock()
	if s.ctx.Err() != nil {
		return target, context.Cause(s.ctx)
	} else if s.loaded.version != versionOf(weights) {
		err = s.loadFullWeights(weights)
	}
	return Target{Model: s.settings.Name, Salt: s.loaded.salt, label: s.loaded.label}, err
}

func (s *server) loadFullWeights(weights engine.Weights) error {
	ctx, cancel := context.WithTimeout(s.ctx, loadTimeout)
	defer cancel()
	folder, release, err := s.deployment.folders.get(ctx, weights)
	if err != nil {
		return err
	}
	s.loaded.forget()
	s.loaded = loadedWeights{label: "marsflow-" + newName(), salt: newName(), releaseFolder: release}
	// The label changes first, so that no one can take weights that are half replaced for the old ones.
	if err := s.api.SetLabel(ctx, s.loaded.label); err != nil {
		return s.explain(err)
	} else if err := s.api.LoadWeights(ctx, folder); err != nil {
		return s.explainLoad(err, folder)
	} else if err := s.checkFullWeights(ctx, Target{Model: s.settings.Name, Salt: s.loaded.salt}, weights); err != nil {
		return err
	}
	if weights.Open == nil {
		s.loaded.label = BaseLabel
		if err := s.api.SetLabel(ctx, BaseLabel); err != nil {
			return s.explain(err)
		}
	}
	s.loaded.version = versionOf(weights)
	return nil
}

func (s *server) loadAdapter(base Target, weights engine.Weights) (adapter, error) {
	ctx, cancel := context.WithTimeout(s.ctx, loadTimeout)
	defer cancel()
	folder, release, err := s.deployment.folders.get(ctx, weights)
	if err != nil {
		return adapter{}, err
	}
	loaded := adapter{"marsflow-" + newName(), folder, release}
	if err = s.api.LoadAdapter(ctx, loaded.name, folder); err != nil {
		err = s.explainLoad(err, folder)
	} else if weights.Open != nil {
		err = s.checkAdapter(ctx, base, loaded, weights)
	}
	if err != nil {
		s.unloadAdapter(loaded)
	}
	return loaded, err
}

func (s *server) unloadAdapter(a adapter) {
	defer a.releaseFolder()
	if s.process != nil && s.ctx.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	_ = s.api.UnloadAdapter(ctx, a.name) // its name is never used again, so one that stays does no harm
}

// explainLoad is explain for a load. A server that is up and refuses one will do so again.
func (s *server) explainLoad(err error, folder string) error {
	if Status(err) == 0 || !s.isHealthy() {
		return s.explain(err)
	} else if s.process != nil {
		return fault.Inputf("%s refuses the new weights: %w. Its log is %s", s, err, s.process.Log)
	}
	return fault.Inputf("%s refuses the new weights: %w. It must be able to read this worker's %s", s, err, folder)
}

// checkLabel makes sure that an external server still has the weights that were given a label.
func (s *server) checkLabel(want string) error {
	if s.process != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	label, err := s.api.Label(ctx)
	if err == nil && label != want {
		err = fmt.Errorf("%s has other weights than it was given: it was restarted, or another worker uses it", s)
		s.end(err)
		return err
	}
	return s.explain(err)
}

// A server can accept weights and then ignore some or all of them. So each load is checked by what it then computes.

// How far a probe's log-probabilities may be from the trainer's, on average.
const (
	float32Gap  = 0.005 // where both compute in float32
	narrowerGap = 0.25
)

// minVisibleEntry is the size of an entry of LoRA's B from which an adapter must show, even in bfloat16.
const minVisibleEntry = 1e-5

const badLoadAdvice = "Nothing was sampled from them. " +
	"Check the server's model, version and flags, or go on with --sampler xla"

func (s *server) score(ctx context.Context, target Target, tokens []int32) ([]float32, error) {
	ctx, cancel := context.WithTimeout(ctx, s.deployment.options.Stall)
	defer cancel()
	logprobs, err := s.api.Score(ctx, target, tokens)
	return logprobs, s.explain(err)
}

func (s *server) checkFullWeights(ctx context.Context, target Target, weights engine.Weights) error {
	if weights.Probe == nil {
		return nil
	}
	got, err := s.score(ctx, target, weights.Probe.Tokens)
	if err != nil {
		return err
	}
	return s.checkProbe(got, weights)
}

func (s *server) checkAdapter(ctx context.Context, base Target, a adapter, weights engine.Weights) error {
	tokens := []int32{10, 20, 30, 40, 50, 60, 70, 80} // any text shows whether the adapter does anything
	if weights.Probe != nil {
		tokens = weights.Probe.Tokens
	}
	with, err := s.score(ctx, base.withAdapter(a), tokens)
	if err != nil {
		return err
	}
	base, release, err := s.acquireAdapter(base, engine.Weights{Model: weights.Model})
	if err != nil {
		return err
	}
	defer release()
	without, err := s.score(ctx, base, tokens)
	if err != nil {
		return err
	}
	if slices.Equal(with, without) {
		if largest, err := largestLoraB(a.folder); err != nil {
			return err
		} else if largest >= minVisibleEntry {
			return fault.Inputf("%s took an adapter's weights and ignores them: "+
				"it scores a text the same with and without. %s", s, badLoadAdvice)
		}
	}
	if weights.Probe == nil {
		return nil
	}
	return s.checkProbe(with, weights)
}

// checkProbe judges a server's scores of a probe by the trainer's.
func (s *server) checkProbe(got []float32, weights engine.Weights) error {
	gap, allowed := meanGap(got, weights.Probe.Logprobs), narrowerGap
	if !weights.Half && s.settings.Precision == dtypeOf(false) {
		allowed = float32Gap
	}
	// A gap that rounding could explain still shows a fault, if the server is far nearer to the weights from before.
	// That holds unless it rounds whole weights more than the trainer, which can undo a small step.
	keepsStep := weights.Rank > 0 || s.settings.Precision == dtypeOf(weights.Half)
	if keepsStep && gap > 1e-3 && meanGap(got, weights.Probe.Before) < gap/4 {
		return fault.Inputf("%s took new weights and ignores them: it scores a text as the trainer did without them, "+
			"%.2g from how it does with them. %s", s, gap, badLoadAdvice)
	} else if !(gap <= allowed) { // which a NaN is not either
		return fault.Inputf("%s does not compute what the trainer does with the same weights: their log-probabilities "+
			"of a text are %.2g apart, and rounding explains %g. %s", s, gap, allowed, badLoadAdvice)
	}
	return nil
}

func meanGap(got, want []float32) (gap float64) {
	if len(got) != len(want) {
		return math.Inf(1)
	}
	for i := range want {
		gap += math.Abs(float64(got[i]-want[i])) / float64(len(want))
	}
	return gap
}

// largestLoraB returns the size of the largest entry of an adapter's B, which is 0 in a new one.
func largestLoraB(folder string) (largest float64, err error) {
	file, err := os.Open(filepath.Join(folder, "adapter_model.safetensors"))
	if err != nil {
		return 0, err
	}
	defer file.Close()
	reader, err := safetensors.NewReader(file)
	if err != nil {
		return 0, err
	}
	var values []float32
	for _, name := range reader.Names() {
		if !strings.Contains(name, "lora_B") {
			continue
		} else if values, err = reader.Read(name, reader.Shape(name), values); err != nil {
			return 0, err
		}
		largest = max(largest, float64(slices.Max(values)), -float64(slices.Min(values)))
	}
	return largest, nil
}
