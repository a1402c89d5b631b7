package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/bench/job"
)

const (
	metricsPort = "9632"
	// exitDegraded is the right answer of lunctl status while a path is away.
	exitDegraded = 3
)

// questions are what a crowded host has to answer, also while it repairs.
var questions = []struct {
	name         string
	args         []string
	exitStatuses []int
}{
	{"`lunctl list`", []string{"lunctl", "list"}, []int{0}},
	{"`lunctl status`", []string{"lunctl", "status", "v0"}, []int{0, exitDegraded}},
	{"the metrics", []string{"busybox", "wget", "-qO/dev/null", "http://127.0.0.1:" + metricsPort + "/metrics"}, []int{0}},
}

// answers holds the seconds that each question has taken.
type answers map[string]samples

// ask fails the benchmark only at its end, since the host has taken long to fill.
func (a answers) ask(t track) answers {
	for _, question := range questions {
		r := t.Run(question.args...)
		if !slices.Contains(question.exitStatuses, r.Code) {
			fmt.Println(r)
			t.b.Cleanup(t.b.Fail)
		}
		a[question.name] = append(a[question.name], r.Took.Seconds())
	}
	return a
}

func (a answers) rows(work string) (rows []row) {
	for _, question := range questions {
		rows = append(rows, row{work: work + question.name, unit: "s", lund: a[question.name], noGoal: true})
	}
	return rows
}

// BenchmarkCrowdedHost compares a host with a tenth of its volumes and with all of them, and then restarts lund and cuts a network.
func BenchmarkCrowdedHost(b *testing.B) {
	const lunsOfATarget = 100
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
	)
	report.add(b, answers{}.ask(t).rows(work)...)

	const startTimeout = 90 // systemd's default, in seconds
	report.add(b, row{work: work + "a restart, until ready", unit: "s", lund: seconds(t.timed("systemctl", "restart", "lund")), goal: startTimeout})
	t.await("healthy volumes", *most, t.healthy)
	h.cutNetwork()
}

// healthy is 0 while lund does not answer, so that a wait goes on.
func (t track) healthy() int { return strings.Count(t.Run("lunctl", "list").Stdout, " healthy ") }

func (h *fullHost) cutNetwork() {
	count, link := len(h.devices), h.Link(2)
	writer := h.StartWriter(h.devices[0])
	link.Cut()
	began := time.Now()
	h.await("paths in use", count, h.pathsInUse)
	failed := time.Since(began)

	before, meanwhile := h.usage(), answers{}
	link.Heal()
	began = time.Now()
	h.await("paths in use", 2*count, func() int {
		meanwhile.ask(h.track)
		inUse := h.pathsInUse()
		fmt.Printf("%d paths are in use after %s\n", inUse, time.Since(began).Round(time.Second))
		return inUse
	})
	h.await("healthy volumes", count, func() int {
		meanwhile.ask(h.track)
		return h.healthy()
	})
	healed, used := time.Since(began), h.usage().since(before)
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
		profile{}.add(used, float64(count)).row(work+"CPU for each path that returns"),
	)
	report.add(h.b, meanwhile.rows(work+"as the paths return, ")...)
}
