package metrics

import (
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lund-storage/lund/daemon/volume"
)

func perVolume(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"volume"}, labels...), nil)
}

var (
	info        = perVolume("lund_volume_info", "Which disk a volume is.", "target", "lun", "wwid", "exclusive")
	state       = perVolume("lund_volume_state", "1 for what lund is doing with a volume, and 0 for the other states.", "state")
	health      = perVolume("lund_volume_health", "1 for how a volume is, and 0 for the other healths.", "health")
	pathsUp     = perVolume("lund_volume_paths_up", "How many of a volume's paths work.")
	pathsWanted = perVolume("lund_volume_paths_wanted", "How many paths a volume should have.")
	pathUp      = perVolume("lund_path_up", "Whether a path works.", pathLabelNames...)
	pathDrained = perVolume("lund_path_drained", "Whether a path is out of use for planned work.", pathLabelNames...)
	pathSlow    = perVolume("lund_path_slow", "Whether a path answers far more slowly than another of its volume.", pathLabelNames...)

	pathLabelNames = []string{"portal", "interface", "target", "lun"}
)

// volumes reads the statuses at each scrape, so a detached volume leaves no series behind.
type volumes struct {
	list   func() []volume.Status
	readIO func(volume.Status) (volume.IO, bool)
}

// Follow adds the metrics of the volumes that list returns. Neither function may block.
func (m *Metrics) Follow(list func() []volume.Status, readIO func(volume.Status) (volume.IO, bool)) {
	m.registry.MustRegister(volumes{list, readIO})
}

func (volumes) Describe(out chan<- *prometheus.Desc) {
	own := []*prometheus.Desc{info, state, health, pathsUp, pathsWanted, pathUp, pathDrained, pathSlow}
	for _, desc := range slices.Concat(own, volumeIO.all(), pathIO.all()) {
		out <- desc
	}
}

// series sends the metrics that begin with the same labels.
type series struct {
	out    chan<- prometheus.Metric
	labels []string
}

func (s series) send(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
	metric, err := prometheus.NewConstMetric(desc, kind, value, slices.Concat(s.labels, labels)...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s.out <- metric
}

func (s series) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	s.send(desc, prometheus.GaugeValue, value, labels...)
}

func (s series) ofPath(p pathLabels) series {
	return series{s.out, slices.Concat(s.labels, []string{p.portal, p.iface, p.target, p.lun})}
}

func (all volumes) Collect(out chan<- prometheus.Metric) {
	for _, v := range all.list() {
		own := series{out, []string{v.Name}}
		own.gauge(info, 1, v.Target, strconv.FormatUint(v.LUN, 10), v.WWID, strconv.FormatBool(v.Exclusive))
		for _, s := range volume.States {
			own.gauge(state, truth(v.State == s), string(s))
		}
		for _, h := range volume.Healths {
			own.gauge(health, truth(v.Health == h), string(h))
		}
		own.gauge(pathsUp, float64(v.PathsUp))
		own.gauge(pathsWanted, float64(v.PathsWanted))
		for labels, path := range mergePaths(v.Paths) {
			own.ofPath(labels).gauge(pathDrained, truth(path.drained))
			if !path.drained { // or a rule on lund_path_up would fire for planned work
				own.ofPath(labels).gauge(pathUp, truth(!path.broken))
				own.ofPath(labels).gauge(pathSlow, truth(path.slow))
			}
		}
		io, hasDevice := all.readIO(v)
		if hasDevice {
			own.sendIO(io)
		}
	}
}

type pathLabels struct{ portal, iface, target, lun string }

func labelsOf(p volume.PathStatus) pathLabels {
	return pathLabels{p.Portal.String(), p.Interface, p.Target, strconv.FormatUint(p.LUN, 10)}
}

// mergedPath says what is so of any of the sessions that have the same labels.
type mergedPath struct{ broken, drained, slow bool }

func mergePaths(paths []volume.PathStatus) map[pathLabels]mergedPath {
	merged := map[pathLabels]mergedPath{}
	for _, p := range paths {
		// During an update, one that is going may have the same labels as its successor.
		if p.State == volume.PathDraining {
			continue
		}
		others := merged[labelsOf(p)]
		merged[labelsOf(p)] = mergedPath{
			broken:  others.broken || p.State == volume.PathDown || p.State == volume.PathConnecting,
			drained: others.drained || p.State == volume.PathDrained,
			slow:    others.slow || p.SlowRoundTrip > 0,
		}
	}
	return merged
}
