// Package metrics counts what lund does, and serves that to Prometheus with how the volumes are.
package metrics

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// Metrics implements volume.Metrics. It counts whether or not anyone may ask.
type Metrics struct {
	registry      *prometheus.Registry
	repairs       *prometheus.CounterVec
	loginFailures *prometheus.CounterVec
	fencing       *prometheus.CounterVec
	calls         *prometheus.HistogramVec
	configOK      prometheus.Gauge

	server server
}

var _ volume.Metrics = (*Metrics)(nil)

const refused, other = "refused", "other"

var causes = map[volume.Kind]string{
	volume.Unreachable: "unreachable", volume.AuthenticationFailed: "authentication", volume.NoSuchTarget: "no_such_target",
	volume.HostNotReady: "host_not_ready", volume.Timeout: "timeout",
}

// New returns metrics that are not served until Listen.
func New(version string) *Metrics {
	m := &Metrics{
		registry: prometheus.NewRegistry(),
		repairs: counter("lund_repairs_total", "Steps that have put a part of an attached volume back.", "layer",
			volume.SessionPart, volume.DiskPart, volume.MapPart, volume.MountPart),
		loginFailures: counter("lund_login_failures_total", "Logins that lund tried and that failed.", "cause",
			append(slices.Collect(maps.Values(causes)), refused, other)...),
		fencing: counter("lund_fencing_events_total", "What this host did or suffered in contests for a LUN.", "event",
			volume.Challenged, volume.Refused, volume.TookOver, volume.Evicted),
		calls: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "lund_operation_duration_seconds", Help: "How long calls took, by method and by ok or the name of the error.",
			Buckets: []float64{.05, .1, .25, .5, 1, 2.5, 5, 10, 20, 45, 90},
		}, []string{"operation", "result"}),
		configOK: prometheus.NewGauge(prometheus.GaugeOpts{Name: "lund_config_ok", Help: "Whether every configuration file was right when last read."}),
	}
	build := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "lund_build_info", Help: "The version of lund.", ConstLabels: prometheus.Labels{"version": version},
	})
	build.Set(1)
	m.registry.MustRegister(m.repairs, m.loginFailures, m.fencing, m.calls, m.configOK, build,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// counter starts every value at 0, or increase() would miss the first event.
func counter[T ~string](name, help, label string, values ...T) *prometheus.CounterVec {
	c := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	for _, value := range values {
		c.WithLabelValues(string(value))
	}
	return c
}

// Repaired implements volume.Metrics.
func (m *Metrics) Repaired(layer volume.Part) { m.repairs.WithLabelValues(string(layer)).Inc() }

// LoginFailed implements volume.Metrics.
func (m *Metrics) LoginFailed(err error) {
	cause := cmp.Or(causes[volume.KindOf(err)], other)
	if errors.Is(err, host.ErrRefused) {
		cause = refused
	}
	m.loginFailures.WithLabelValues(cause).Inc()
}

// Fencing implements volume.Metrics.
func (m *Metrics) Fencing(event volume.FenceEvent) { m.fencing.WithLabelValues(string(event)).Inc() }

// Called notes a call that has ended.
func (m *Metrics) Called(method string, took time.Duration, err error) {
	m.calls.WithLabelValues(method, cmp.Or(string(volume.KindOf(err)), "ok")).Observe(took.Seconds())
}

// Configured notes whether the configuration was right.
func (m *Metrics) Configured(ok bool) { m.configOK.Set(truth(ok)) }

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
