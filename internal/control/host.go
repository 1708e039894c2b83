package control

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"go.temporal.io/sdk/interceptor"
	"golang.org/x/sync/errgroup"

	"github.com/marsflow/marsflow/internal/config"
	"github.com/marsflow/marsflow/internal/environment"
	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/health"
	"github.com/marsflow/marsflow/internal/metrics"
	"github.com/marsflow/marsflow/internal/rl"
	"github.com/marsflow/marsflow/internal/runs"
	"github.com/marsflow/marsflow/internal/store"
	"github.com/marsflow/marsflow/internal/trace"
	"github.com/marsflow/marsflow/models"
	"github.com/marsflow/marsflow/workers"
)

// Host is a Monitor that also has engines, and so can run worker pools.
type Host struct {
	Monitor
	Engines *Engines
	Trace   string // a file for the spans of the pools, if any
	// CopiesBytes bounds the local copies of stored files in the home.
	CopiesBytes int64
}

func copiesFolder(home string) string { return filepath.Join(home, "copies") }

// hostPools starts every pool in this process, if the server is here. It loads the models first, to show downloads.
func (h *Host) hostPools(ctx context.Context, s *session, root store.Store, setup runs.Setup) error {
	if !s.hosted && h.Trace != "" {
		return fault.Inputf("--trace follows the pools of this process, and this run's are elsewhere: " +
			"give them --metrics-listen instead")
	} else if !s.hosted {
		if h.Engines.server != nil || h.Engines.ranks != nil {
			sayf(h.Progress, "Warning: --sampler and --trainer have no effect here, since the workers are elsewhere: "+
				"give the flags to them")
		}
		return nil
	}
	if err := h.Engines.loadModels(ctx, setup); err != nil {
		return err
	}
	var queues []string
	for _, agent := range setup.Settings.Agents {
		queues = append(queues, agent.Queue)
	}
	slices.Sort(queues)
	pools := Pools{Names: workers.Pools(), Queues: slices.Compact(queues), AllowUserCode: true, allowAllEnv: true}
	_, err := h.startPools(s, root, pools, nil)
	return err
}

// Pools says what a process works on.
type Pools struct {
	Names         []string
	Queues        []string
	AllowUserCode bool
	MetricsListen string   // where Prometheus finds their metrics, if anywhere
	HealthListen  string   // where a scheduler probes the process, if anywhere
	AllowEnv      []string // nil without the flag

	allowAllEnv bool
	probes      *health.Probes
}

func (h *Host) startPools(s *session, root store.Store, pools Pools, logger *slog.Logger) (*workers.Workers, error) {
	options := workers.Options{
		Pools: pools.Names, Queues: pools.Queues, AllowUserCode: pools.AllowUserCode,
		AllowEnv: pools.AllowEnv, AllowAllEnv: pools.allowAllEnv,
		Store: root, Sampler: h.Engines.Engine(), Trainer: h.Engines.Engine(), Resident: h.Engines.ranks,
		BatchRows: h.Engines.BatchRows, Scratch: copiesFolder(h.Home), ScratchBytes: h.CopiesBytes, Log: logger,
	}
	if h.Engines.server != nil {
		options.BatchRows = h.Engines.server.Capacity()
	}
	if pools.MetricsListen != "" {
		if err := h.serveMetrics(s, pools.MetricsListen, &options, logger); err != nil {
			return nil, err
		}
	} else if h.Trace != "" {
		if err := h.writeTrace(s, &options); err != nil {
			return nil, err
		}
	}
	meter := metrics.NewPoolMeter(root, options.BatchRows, h.Engines.devicesByPool(), logger)
	s.closers = append(s.closers, meter.Close)
	options.Interceptors = append(options.Interceptors, meter)
	running, err := workers.Start(s.Client, options)
	if err == nil {
		s.closers = append(s.closers, running.Stop)
	}
	return running, err
}

func (p Pools) check() error {
	if p.MetricsListen != "" && len(p.Names) == 0 {
		return fault.Inputf("--metrics-listen serves the metrics of pools, and this process runs none: add --pools")
	}
	for _, queue := range p.Queues {
		if err := config.CheckName(queue); err != nil {
			return err
		}
	}
	if _, err := environment.New(p.AllowEnv, nil); err != nil {
		return err
	}
	return workers.CheckPools(p.Names)
}

// Work runs pools against a server until the context ends.
func (h *Host) Work(ctx context.Context, pools Pools, logger *slog.Logger) error {
	if err := pools.check(); err != nil {
		return err
	}
	stopProbes, err := pools.serveProbes(ctx, logger)
	if err != nil {
		return err
	}
	defer stopProbes()
	if h.Engines.ranks != nil && h.Engines.Trainer.NodeRank > 0 && slices.Contains(pools.Names, workers.Trainer) {
		return h.followTrainer(ctx, pools, logger)
	}
	return h.dialAndWork(ctx, pools, logger)
}

func (h *Host) dialAndWork(ctx context.Context, pools Pools, logger *slog.Logger) error {
	s, err := h.Temporal.dialToWrite(ctx, quiet(logger))
	if err != nil {
		return err
	} else if s == nil {
		return fault.Inputf("a worker needs a Temporal server: give --temporal, " +
			"or run `marsflow serve` with the same --home")
	}
	defer s.close()
	return h.work(ctx, s, pools, logger)
}

// followTrainer is Work on a machine of a trainer other than its first. Its ranks need neither Temporal nor the store.
func (h *Host) followTrainer(ctx context.Context, pools Pools, logger *slog.Logger) error {
	running, ctx := errgroup.WithContext(ctx)
	running.Go(func() error { return h.Engines.ranks.Follow(ctx) })
	requireRanks(pools.probes, h.Engines.ranks)
	isTrainer := func(pool string) bool { return pool == workers.Trainer }
	pools.Names = slices.DeleteFunc(slices.Clone(pools.Names), isTrainer)
	if len(pools.Names) > 0 {
		running.Go(func() error { return h.dialAndWork(ctx, pools, logger) })
	} else {
		pools.probes.Started()
	}
	return running.Wait()
}

// Serve runs a lasting Temporal server with its UI, and any pools, until the context ends.
func (h *Host) Serve(ctx context.Context, listen string, pools Pools, logger *slog.Logger,
	ready func(workers.Server)) error {
	if err := pools.check(); err != nil {
		return err
	}
	stopProbes, err := pools.serveProbes(ctx, logger)
	if err != nil {
		return err
	}
	defer stopProbes()
	s, err := startServer(ctx, h.Temporal.serveFolder(), false, listen, quiet(logger))
	if errors.Is(err, errLocked) {
		return fault.Inputf("marsflow serve is already running in the home %s", h.Home)
	} else if err != nil {
		return err
	}
	defer s.close()
	ready(workers.Server{Address: s.address, UI: s.ui})
	if len(pools.Names) == 0 {
		requireTemporal(pools.probes, s)
		pools.probes.Started()
		<-ctx.Done()
		return nil
	}
	return h.work(ctx, s, pools, logger)
}

func (h *Host) work(ctx context.Context, s *session, pools Pools, logger *slog.Logger) error {
	root, err := h.Storage.open(ctx)
	if err != nil {
		return err
	}
	if err := h.Storage.check(ctx, root); err != nil {
		return err
	}
	if h.Engines.server != nil && slices.Contains(pools.Names, workers.Sampler) {
		if found, err := h.Engines.server.Check(ctx); fault.IsInput(err) { // or it would take work that it cannot do
			return err
		} else if err != nil {
			logger.Warn("the sampler's server does not answer yet", "error", err)
		} else {
			logger.Info("sampling with a server", "server", found)
		}
	}
	if h.Engines.ranks != nil && slices.Contains(pools.Names, workers.Trainer) {
		// They start first, or this worker would hold a step that another could take.
		if err := h.Engines.ranks.Start(ctx); ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		requireRanks(pools.probes, h.Engines.ranks)
	}
	s.searchable(ctx)
	running, err := h.startPools(s, root, pools, logger)
	if err != nil {
		return err
	}
	requireTemporal(pools.probes, s)
	requireStore(pools.probes, root)
	pools.probes.Started()
	logger.Info("working", "pools", pools.Names, "queues", pools.Queues, "store", h.Storage, "temporal", s.address)
	select {
	case <-ctx.Done():
		logger.Info("stopping")
		return nil
	case err := <-running.Failed():
		return err
	}
}

// quiet keeps only the warnings and errors of Temporal's SDK.
func quiet(logger *slog.Logger) *slog.Logger { return slog.New(warningsOnly{logger.Handler()}) }

type warningsOnly struct{ slog.Handler }

func (warningsOnly) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (h warningsOnly) WithAttrs(attrs []slog.Attr) slog.Handler {
	return warningsOnly{h.Handler.WithAttrs(attrs)}
}

// serveMetrics makes the pools with these options count their work, and serves the counts while a session lasts.
func (h *Host) serveMetrics(s *session, listen string, options *workers.Options, logger *slog.Logger) error {
	counts := metrics.New()
	address, stop, err := counts.Serve(listen)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, stop)
	engine := meteredEngine{h.Engines.Engine(), counts}
	options.Sampler, options.Trainer = engine, engine
	options.Interceptors = []interceptor.WorkerInterceptor{counts}
	logger.Info("serving metrics", "url", "http://"+address+"/metrics")
	return nil
}

// meteredEngine is an engine that counts its tokens.
type meteredEngine struct {
	*models.Engine
	counts *metrics.Metrics
}

func (m meteredEngine) Sample(ctx context.Context, weights rl.Weights, decoding rl.Decoding) ([]rl.Decoded, error) {
	rows, err := m.Engine.Sample(ctx, weights, decoding)
	m.counts.Sampled(rows)
	return rows, err
}

func (m meteredEngine) Train(ctx context.Context, update rl.Update) (rl.Report, error) {
	report, err := m.Engine.Train(ctx, update)
	if err == nil {
		m.counts.Trained(update.Groups)
	}
	return report, err
}

// writeTrace makes the pools with these options write their spans to a file, for as long as a session lasts.
func (h *Host) writeTrace(s *session, options *workers.Options) error {
	file, err := os.Create(h.Trace)
	if err != nil {
		return fault.Inputf("--trace needs a file that it can write: %w", err)
	}
	spans := trace.New(file)
	s.closers = append(s.closers, func() {
		if err := errors.Join(spans.Err(), file.Close()); err != nil {
			sayf(h.Progress, "Warning: the trace is not whole: %v", err)
		}
	})
	engine := tracedEngine{h.Engines.Engine(), spans}
	options.Sampler, options.Trainer = engine, engine
	options.Interceptors = []interceptor.WorkerInterceptor{spans}
	return nil
}

// tracedEngine is an engine whose work is written down.
type tracedEngine struct {
	*models.Engine
	spans *trace.Trace
}

func (t tracedEngine) Sample(ctx context.Context, weights rl.Weights, decoding rl.Decoding) ([]rl.Decoded, error) {
	defer t.spans.Begin("sample")()
	return t.Engine.Sample(ctx, t.spans.Weights(weights), decoding)
}

func (t tracedEngine) Train(ctx context.Context, update rl.Update) (rl.Report, error) {
	defer t.spans.Begin("train")()
	return t.Engine.Train(ctx, t.spans.Update(update))
}
