package metrics

import (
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
	pathUp      = perVolume("lund_path_up", "Whether a path works.", "portal", "interface", "target", "lun")
)

// volumes reads the statuses at each scrape, so a detached volume leaves no series behind.
type volumes func() []volume.Status

// Follow adds the metrics of the volumes that list returns. It must not block.
func (m *Metrics) Follow(list func() []volume.Status) { m.registry.MustRegister(volumes(list)) }

func (volumes) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{info, state, health, pathsUp, pathsWanted, pathUp} {
		out <- desc
	}
}

func (list volumes) Collect(out chan<- prometheus.Metric) {
	for _, v := range list() {
		gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
			metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, append([]string{v.Name}, labels...)...)
			if err != nil {
				metric = prometheus.NewInvalidMetric(desc, err)
			}
			out <- metric
		}
		gauge(info, 1, v.Target, strconv.FormatUint(v.LUN, 10), v.WWID, strconv.FormatBool(v.Exclusive))
		for _, s := range volume.States {
			gauge(state, truth(v.State == s), string(s))
		}
		for _, h := range volume.Healths {
			gauge(health, truth(v.Health == h), string(h))
		}
		gauge(pathsUp, float64(v.PathsUp))
		gauge(pathsWanted, float64(v.PathsWanted))
		for path, works := range workingPaths(v.Paths) {
			gauge(pathUp, truth(works), path.portal, path.iface, path.target, path.lun)
		}
	}
}

type pathLabels struct{ portal, iface, target, lun string }

// workingPaths takes the sessions that have the same labels as one path, which works if they all do.
func workingPaths(paths []volume.PathStatus) map[pathLabels]bool {
	working := map[pathLabels]bool{}
	for _, p := range paths {
		// During an update, one that drains may have the same labels as its successor.
		if p.State == volume.PathDraining {
			continue
		}
		labels := pathLabels{p.Portal.String(), p.Interface, p.Target, strconv.FormatUint(p.LUN, 10)}
		othersWork, seen := working[labels]
		works := p.State != volume.PathDown && p.State != volume.PathConnecting
		working[labels] = works && (othersWork || !seen)
	}
	return working
}
