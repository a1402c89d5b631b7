package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/bench/job"
)

// BenchmarkCrowdedHost compares a host with a tenth of its volumes and with all of them, and then restarts lund and cuts a network.
func BenchmarkCrowdedHost(b *testing.B) {
	const lunsOfATarget, metricsPort = 100, "9632"
	t := begin(b)
	t.WriteFile("/etc/lund/lund.toml", "metrics_address = "+metricsPort+"\n", 0o644)
	h := newFullHost(t, job.Lund, *most, (*most+lunsOfATarget-1)/lunsOfATarget, "volumes")
	h.attachTogether(*most / 10)
	few := h.idle()
	h.attachTogether(*most)
	many := h.idle()

	tenth := func(s samples) []rival { return []rival{{"a tenth of them", s}} }
	work := h.kind + ": "
	report.add(b,
		row{work: work + "idle, of one core", unit: "%", lund: many.percent(lundUnit), rivals: tenth(few.percent(lundUnit)), goal: 10},
		row{work: work + "multipathd meanwhile", unit: "%", lund: many.percent("multipathd"), rivals: tenth(few.percent("multipathd")), noGoal: true},
		row{work: work + "resident", unit: "MB", lund: samples{many.resident}, rivals: tenth(samples{few.resident}), goal: 10},
		row{work: work + "`lunctl list`", unit: "s", lund: seconds(t.timed("lunctl", "list")), noGoal: true},
		row{work: work + "`lunctl status`", unit: "s", lund: seconds(t.timed("lunctl", "status", "v0")), noGoal: true},
		row{work: work + "the metrics", unit: "s", lund: seconds(t.timed("busybox", "wget", "-qO/dev/null", "http://127.0.0.1:"+metricsPort+"/metrics")), noGoal: true},
	)

	const startTimeout = 90 // systemd's default, in seconds
	report.add(b, row{work: work + "a restart, until ready", unit: "s", lund: seconds(t.timed("systemctl", "restart", "lund")), goal: startTimeout})
	t.await("healthy volumes", *most, t.healthy)
	h.cutNetwork()
}

func (t track) healthy() int { return strings.Count(t.Must("lunctl", "list"), " healthy ") }

func (h *fullHost) cutNetwork() {
	count, link := len(h.devices), h.Link(2)
	writer := h.StartWriter(h.devices[0])
	link.Cut()
	began := time.Now()
	h.await("paths in use", count, h.pathsInUse)
	failed := time.Since(began)

	link.Heal()
	began = time.Now()
	h.await("paths in use", 2*count, h.pathsInUse)
	h.await("healthy volumes", count, h.healthy)
	healed := time.Since(began)
	stats := writer.Finish()
	h.targets[0].Disk(0).CheckWrites(stats)
	if restarts := h.Must("systemctl", "show", "--property=NRestarts", "--value", lundUnit); restarts != "0" {
		h.b.Fatalf("systemd has restarted lund %s times", restarts)
	}
	work := fmt.Sprint(h.kind, ", one network cut: ")
	report.add(h.b,
		row{work: work + "its paths are failed", unit: "s", lund: seconds(failed), noGoal: true},
		row{work: work + "restored, until all are healthy", unit: "s", lund: seconds(healed), noGoal: true},
		row{work: work + "a writer's longest write", unit: "s", lund: seconds(stats.LongestStall), noGoal: true},
	)
}
