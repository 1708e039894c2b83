// Package metrics counts what a worker does, for Prometheus and for `status`. docs/watching.md lists the metrics.
package metrics

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/temporal"

	"github.com/marsflow/marsflow/internal/fault"
	"github.com/marsflow/marsflow/internal/intercept"
	"github.com/marsflow/marsflow/internal/queues"
	"github.com/marsflow/marsflow/internal/rl"
)

// Metrics is one process's counts. As an interceptor, it sees every activity.
type Metrics struct {
	interceptor.WorkerInterceptorBase
	registry *prometheus.Registry

	ended, failed    *prometheus.CounterVec
	running, rows    *prometheus.GaugeVec
	seconds, waited  *prometheus.HistogramVec
	sampled, trained prometheus.Counter
}

// New starts every count at 0.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector())
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	auto := promauto.With(prometheus.WrapRegistererWithPrefix("marsflow_", registry))
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return auto.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return auto.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string, labels ...string) *prometheus.HistogramVec {
		buckets := prometheus.ExponentialBuckets(0.01, 3, 13) // from a read of the store to a step of 90 minutes
		return auto.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, labels)
	}
	return &Metrics{
		registry: registry,
		ended: counter("activities_total", "Attempts at activities that have ended, in any way.",
			"activity", "queue"),
		failed:  counter("activity_errors_total", "Attempts that ended with an error.", "activity", "queue", "error"),
		running: gauge("activities_running", "Attempts that are under way.", "activity", "queue"),
		seconds: histogram("activity_seconds", "How long attempts took.", "activity", "queue"),
		waited:  histogram("queue_wait_seconds", "How long first attempts waited for a worker.", "queue"),
		rows:    gauge("sampler_rows", "Replies that the sampler holds.", "queue"),
		sampled: counter("sampled_tokens_total", "Tokens that local models decoded.").WithLabelValues(),
		trained: counter("trained_tokens_total", "Tokens that the loss covered.").WithLabelValues(),
	}
}

// Serve answers at /metrics until it is stopped, and returns the address that it listens on.
func (m *Metrics) Serve(listen string) (address string, stop func(), err error) {
	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return "", nil, fault.Inputf("--metrics-listen needs a free HOST:PORT, such as 127.0.0.1:9464: %w", err)
	}
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // Prometheus reports a target that is down
	return listener.Addr().String(), func() { _ = server.Close() }, nil
}

// Sampled counts a segment's tokens.
func (m *Metrics) Sampled(rows []rl.Decoded) {
	for _, row := range rows {
		m.sampled.Add(float64(len(row.Tokens)))
	}
}

// Trained counts a step's tokens.
func (m *Metrics) Trained(groups []rl.Group) {
	for _, group := range groups {
		for _, sample := range group.Samples {
			m.trained.Add(float64(sample.TrainedTokens()))
		}
	}
}

type inbound = interceptor.ActivityInboundInterceptor

// InterceptActivity implements interceptor.WorkerInterceptor.
func (m *Metrics) InterceptActivity(_ context.Context, next inbound) inbound {
	return intercept.Around(next, func(ctx context.Context, input *interceptor.ExecuteActivityInput) (any, error) {
		info, began := activity.GetInfo(ctx), time.Now()
		name, queue := info.ActivityType.Name, queues.Shared(info.TaskQueue)
		if info.Attempt == 1 { // a later one's wait would count its back-off
			m.waited.WithLabelValues(queue).Observe(info.StartedTime.Sub(info.ScheduledTime).Seconds())
		}
		for _, arg := range input.Args {
			if request, ok := arg.(interface{ Rows() int }); ok && strings.HasPrefix(queue, queues.Sampler("")) {
				m.rows.WithLabelValues(queue).Add(float64(request.Rows()))
				defer m.rows.WithLabelValues(queue).Sub(float64(request.Rows()))
			}
		}
		m.running.WithLabelValues(name, queue).Inc()
		failure := "Panic" // unless it returns
		defer func() {
			m.running.WithLabelValues(name, queue).Dec()
			m.ended.WithLabelValues(name, queue).Inc()
			m.seconds.WithLabelValues(name, queue).Observe(time.Since(began).Seconds())
			if failure != "" {
				m.failed.WithLabelValues(name, queue, failure).Inc()
			}
		}()
		result, err := next.ExecuteActivity(ctx, input)
		failure = kindOf(err)
		return result, err
	})
}

// kindOf returns the type that the worker gave an activity's error. Only a context's errors come without one.
func kindOf(err error) string {
	if named, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		return named.Type()
	} else if errors.Is(err, context.DeadlineExceeded) {
		return "Timeout"
	} else if err != nil {
		return "Cancelled"
	}
	return ""
}
