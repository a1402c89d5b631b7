package metrics

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lund-storage/lund/daemon/volume"
)

// ioMetrics are the kernel's counters for one kind of device.
type ioMetrics struct{ requests, bytes, seconds, inFlight, errors *prometheus.Desc }

var (
	volumeIO = newIOMetrics("lund_volume_io_", nil)
	pathIO   = newIOMetrics("lund_path_io_", pathLabelNames)
)

func newIOMetrics(prefix string, labels []string) ioMetrics {
	directed := slices.Concat(labels, []string{"direction"})
	return ioMetrics{
		requests: perVolume(prefix+"requests_total", "Reads or writes that have ended.", directed...),
		bytes:    perVolume(prefix+"bytes_total", "Bytes read or written.", directed...),
		seconds:  perVolume(prefix+"seconds_total", "The sum of the latencies of the reads or writes.", directed...),
		inFlight: perVolume(prefix+"in_flight", "Requests that have begun and not ended.", labels...),
		errors:   perVolume(prefix+"errors_total", "SCSI commands that have failed.", labels...),
	}
}

func (m ioMetrics) all() []*prometheus.Desc {
	return []*prometheus.Desc{m.requests, m.bytes, m.seconds, m.inFlight, m.errors}
}

func (s series) sendIO(io volume.IO) {
	s.sendCounters(volumeIO, io.Total)
	sums := map[pathLabels]volume.IOCounters{}
	for _, p := range io.Paths {
		sums[labelsOf(p.Path)] = sum(sums[labelsOf(p.Path)], p.Counters)
	}
	for labels, counters := range sums {
		s.ofPath(labels).sendCounters(pathIO, counters)
	}
}

func (s series) sendCounters(m ioMetrics, c volume.IOCounters) {
	s.send(m.requests, prometheus.CounterValue, float64(c.Reads), "read")
	s.send(m.requests, prometheus.CounterValue, float64(c.Writes), "write")
	s.send(m.bytes, prometheus.CounterValue, float64(c.ReadBytes), "read")
	s.send(m.bytes, prometheus.CounterValue, float64(c.WriteBytes), "write")
	s.send(m.seconds, prometheus.CounterValue, c.ReadTime.Seconds(), "read")
	s.send(m.seconds, prometheus.CounterValue, c.WriteTime.Seconds(), "write")
	s.send(m.errors, prometheus.CounterValue, float64(c.Errors))
	s.gauge(m.inFlight, float64(c.InFlight))
}

func sum(a, b volume.IOCounters) volume.IOCounters {
	return volume.IOCounters{
		Reads: a.Reads + b.Reads, ReadBytes: a.ReadBytes + b.ReadBytes, ReadTime: a.ReadTime + b.ReadTime,
		Writes: a.Writes + b.Writes, WriteBytes: a.WriteBytes + b.WriteBytes, WriteTime: a.WriteTime + b.WriteTime,
		InFlight: a.InFlight + b.InFlight, Errors: a.Errors + b.Errors,
	}
}
