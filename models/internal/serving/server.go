package serving

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/models/internal/lru"
	"github.com/marsflow/marsflow/models/internal/process"
)

// keptAdapters stay loaded, the most recently used, besides any more that are in use.
const keptAdapters = 4

// server is one process that was started here, or one connection to an external server, which --sampler-url names.
// Whenever its state is no longer known it is ended, and its replica makes another.
type server struct {
	deployment *deployment
	client     *Client
	api        API
	settings   Settings
	process    *process.Process // nil for an external server

	ctx         context.Context
	end         context.CancelCauseFunc
	ready, gone chan struct{}

	unhealthy     context.Context // is done once the server has failed a health check, or a call has timed out
	markUnhealthy context.CancelFunc

	decoding atomic.Int64 // requests in flight
	tokens   atomic.Int64 // received in all
	served   atomic.Bool  // it has finished a segment

	adapters lru.Cache[adapter]
	inUse    keyedSemaphore // among the versions of the base's weights
	versions versionSet     // of those weights, that have been ready to load

	loading sync.Mutex
	loaded  loadedWeights
}

func newServer(d *deployment) *server {
	s := &server{deployment: d, ready: make(chan struct{}), gone: make(chan struct{}), inUse: keyedSemaphore{limit: 1}}
	s.ctx, s.end = context.WithCancelCause(d.ctx)
	s.unhealthy, s.markUnhealthy = context.WithCancel(context.Background())
	s.adapters.Limit, s.adapters.Free = keptAdapters, s.unloadAdapter
	return s
}

// String names the server in messages.
func (s *server) String() string {
	if url := s.deployment.options.URL; url != "" {
		return s.deployment.kind.Name + " at " + url
	}
	return s.deployment.kind.Name + " for " + s.deployment.model
}

// exited is closed once the server's program has ended. It never is for an external server.
func (s *server) exited() <-chan struct{} {
	if s.process == nil {
		return nil
	}
	return s.process.Exited
}

// exitError describes a program that has exited. SGLang kills itself when it fails, so only the log tells who did.
func (s *server) exitError() error {
	log := s.process.LogTail(process.LongTail)
	if s.process.WasKilled() && len(process.ErrorsIn(log)) == 0 {
		return fmt.Errorf("%s has ended (%s). Its log is %s", s, s.process.State, s.process.Log)
	}
	return s.failure(s.process.State.String(), log)
}

// failure describes a program that has failed by itself, with the errors in its log.
func (s *server) failure(how, log string) error {
	what := errors.New("has failed")
	if !s.served.Load() {
		what = errUnusable
	}
	return fmt.Errorf("%s %w (%s):\n%s  Its log is %s", s, what, how, process.FailureSummary(log), s.process.Log)
}

func (s *server) stalled() error {
	how := fmt.Sprint("it has sent no token for ", s.deployment.options.Stall)
	if s.process == nil {
		return fmt.Errorf("%s: %s", s, how)
	}
	return s.failure(how, s.process.LogTail(process.LongTail))
}

// watch returns once the program has exited or makes no progress. A paused server still passes health checks.
func (s *server) watch() error {
	stall := s.deployment.options.Stall
	ticker := time.NewTicker(stall / 10)
	defer ticker.Stop()
	tokens, since := s.tokens.Load(), time.Now()
	for {
		select {
		case <-s.ctx.Done():
			return context.Cause(s.ctx)
		case <-s.exited():
			return s.exitError()
		case <-s.unhealthy.Done():
			select { // a program that is ending has not yet written why
			case <-s.exited():
				return s.exitError()
			case <-time.After(5 * time.Second):
				return s.failure("it no longer answers", s.process.LogTail(process.LongTail))
			}
		case <-ticker.C:
			if now := s.tokens.Load(); now != tokens || s.decoding.Load() == 0 {
				tokens, since = now, time.Now()
			} else if time.Since(since) > stall {
				return s.stalled()
			}
		}
	}
}

// cleanUp stops the program of a server that has been ended, and releases its folders.
func (s *server) cleanUp() {
	defer close(s.gone)
	if s.process != nil {
		s.process.Stop()
	}
	s.adapters.Close()
	s.loading.Lock()
	defer s.loading.Unlock()
	s.loaded.forget()
}

// isHealthy reports whether the server is ready for requests.
func (s *server) isHealthy() bool {
	ctx, cancel := context.WithTimeout(s.ctx, 30*time.Second)
	defer cancel()
	return s.client.Get(ctx, s.deployment.kind.ReadyPath, nil) == nil
}

const (
	startTimeout  = time.Hour // a large model's first start compiles its kernels
	progressEvery = 20 * time.Second
)

// start runs the server's program on some devices, or connects to the external server, and reads its settings.
func (s *server) start(devices []int) error {
	d, began := s.deployment, time.Now()
	launch := d.launch
	if d.options.URL != "" {
		s.client = &Client{d.options.URL, d.options.Key}
	} else if err := s.launch(&launch, devices); err != nil {
		return err
	}
	s.api = d.kind.Connect(s.client)
	version, settings, err := d.inspect(s.ctx, s.api)
	if err == nil {
		s.settings, s.loaded.version = settings, d.model
		s.loaded.label, err = s.api.Label(s.ctx)
	}
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", s, err)
	case s.process != nil && settings.Name != launch.Name:
		return fmt.Errorf("%s %w: the server on its port serves %s. If --sampler-arg names the model, leave that out",
			s, errUnusable, settings.Name)
	case s.process != nil:
		seconds := time.Since(began).Seconds()
		d.logf("%s %s is ready after %.0f s, in %s", d.kind.Name, version, seconds, settings.Precision)
		return nil
	case s.loaded.label != BaseLabel: // it has an earlier worker's weights
		s.loaded.version = ""
	case !strings.Contains(strings.ToLower(settings.Name+settings.Path), shortName(d.model)):
		d.logf("Warning: %s serves %s, which is taken to be %s", s, settings.Name, d.model)
	}
	d.logf("Sampling from %s %s at %s, in %s", d.kind.Name, version, d.options.URL, settings.Precision)
	return nil
}

// shortName is a model's name without its owner, folder or revision.
func shortName(model string) string {
	name, _, _ := strings.Cut(filepath.Base(model), "@")
	return strings.ToLower(name)
}

func (s *Sampler) inspect(ctx context.Context, api API) (version string, settings Settings, err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	version, err = api.Version(ctx)
	if Status(err) == http.StatusNotFound {
		return "", settings, fault.Inputf("it is not a %s server: %v", s.kind.Name, err)
	} else if err := cmp.Or(err, s.kind.checkVersion(version)); err != nil {
		return "", settings, permanentIfRefused(err)
	}
	settings, err = api.Inspect(ctx)
	return version, settings, permanentIfRefused(err)
}

func (s *server) launch(launch *Launch, devices []int) error {
	d := s.deployment
	program, err := d.kind.findProgram()
	if err != nil {
		return err
	}
	launch.Name, launch.Key = "marsflow-"+newName(), newName()+newName()
	if launch.Port, err = process.FreePort("127.0.0.1"); err != nil {
		return err
	}
	defaults, where := []string{"PYTHONUNBUFFERED=1", "DO_NOT_TRACK=1"}, "the CPU"
	var visible []string
	if launch.CPU {
		defaults = append(defaults, "OMP_WAIT_POLICY=PASSIVE") // spinning threads would slow the trainer and each other
		defaults = append(defaults, process.KeepFreedMemory()...)
	} else {
		cards, err := visibleDevices(devices)
		if err != nil {
			return err
		}
		where, launch.FreeShare = "CUDA_VISIBLE_DEVICES="+cards, freeShare(s.ctx, cards)
		visible = []string{where}
	}
	args, env, err := d.kind.Command(*launch)
	if err != nil {
		return err
	}
	log, err := process.CreateLog(filepath.Join(d.options.Folder, "logs"), d.kind.Program)
	if err != nil {
		return err
	}
	defer log.Close()
	d.logf("Starting %s on %s. Its log is %s", s, where, log.Name())
	env = slices.Concat(defaults, os.Environ(), env, visible)
	if s.process, err = process.Start(program, slices.Concat(args, d.options.Args), env, log); err != nil {
		return fault.Inputf("%s cannot be run: %w", program, err)
	}
	s.client = &Client{fmt.Sprintf("http://127.0.0.1:%d", launch.Port), launch.Key}
	return s.awaitReady(program)
}

func (s *server) awaitReady(program string) error {
	d, began := s.deployment, time.Now()
	progress := time.NewTicker(progressEvery)
	defer progress.Stop()
	for !s.isHealthy() {
		select {
		case <-s.ctx.Done():
			return context.Cause(s.ctx)
		case <-s.exited():
			return s.explainExit(program)
		case <-progress.C:
			if time.Since(began) > startTimeout {
				return fmt.Errorf("%s %w: it was not ready within %s. Its log is %s",
					s, errUnusable, startTimeout, s.process.Log)
			}
			tail := s.process.LogTail(process.ShortTail)
			lines := append([]string{"it has written nothing yet"}, process.LinesOf(tail)...)
			d.logf("%s is starting (%.0f s): %.200s", d.kind.Name, time.Since(began).Seconds(), lines[len(lines)-1])
		case <-time.After(250 * time.Millisecond):
		}
	}
	return nil
}

// explainExit says why a program ended before it was ready. An unsupported version's log would only name a flag.
func (s *server) explainExit(program string) error {
	kind, failure := s.deployment.kind, s.exitError()
	if !errors.Is(failure, errUnusable) {
		return failure
	} else if version, err := kind.programVersion(s.ctx, program); err == nil {
		return cmp.Or(kind.checkVersion(version), failure)
	}
	return failure
}
