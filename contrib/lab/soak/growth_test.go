//go:build soak

package soak

import (
	"fmt"
	"strconv"
	"strings"
)

// footprint is what a process holds, from its own metrics.
type footprint struct {
	started                 float64
	goroutines, descriptors int
	// heapGoal is one and a half times the heap that the last collection found live, and 2 MiB at least.
	heapGoal, resident int
}

// heapSlack allows for whatever was in flight at the last collection.
const heapSlack = 768 << 10

// growth compares the spared host's lund before the first fault and after the last, with the same volumes.
type growth struct {
	*run
	before footprint
}

func (r *run) watchGrowth() *growth {
	r.spared.WriteFile("/etc/lund/lund.toml", "metrics_address = 9632\n", 0o644)
	r.spared.Must("systemctl", "restart", "lund")
	return &growth{run: r}
}

func (g *growth) measure() footprint {
	text := g.spared.Must("busybox", "wget", "-qO-", "http://127.0.0.1:9632/metrics")
	value := func(name string) float64 {
		_, rest, _ := strings.Cut(text, "\n"+name+" ")
		line, _, _ := strings.Cut(rest, "\n")
		n, err := strconv.ParseFloat(line, 64)
		if err != nil {
			g.t.Fatalf("the metric %s: %v", name, err)
		}
		return n
	}
	return footprint{
		started: value("process_start_time_seconds"), goroutines: int(value("go_goroutines")), descriptors: int(value("process_open_fds")),
		heapGoal: int(value("go_memstats_next_gc_bytes")), resident: int(value("process_resident_memory_bytes")),
	}
}

func (g *growth) begin() { g.before = g.measure() }

func (g *growth) check() {
	var after footprint
	defer g.showHoldings()
	// Go collects every two minutes even when idle.
	g.scene.Within(patience, "lund to be as small as it was", func() error {
		after = g.measure()
		if after.started != g.before.started {
			g.t.Fatalf("lund on %s has died, and nothing killed it", g.spared.Name())
		}
		if after.goroutines > g.before.goroutines || after.descriptors > g.before.descriptors || after.heapGoal > g.before.heapGoal+heapSlack {
			return fmt.Errorf("it had %v, and has %v", g.before, after)
		}
		return nil
	})
	g.t.Logf("lund on %s had %v, and has %v", g.spared.Name(), g.before, after)
}

// showHoldings says what has grown. Go prints its goroutines on SIGQUIT.
func (g *growth) showHoldings() {
	if g.t.Failed() {
		g.t.Logf("lund on %s holds:\n%s", g.spared.Name(), g.spared.Shell(`
			pid=$(systemctl show --property=MainPID --value lund)
			readlink /proc/$pid/fd/* | sort
			kill -QUIT $pid
			timeout 20 tail --pid=$pid -f /dev/null
			journalctl --sync
			journalctl --output=cat _PID=$pid | sed -n '/^SIGQUIT/,$p' | grep -E '^(goroutine|created by|github)'`))
	}
}

func (f footprint) String() string {
	return fmt.Sprintf("%d goroutines, %d descriptors, a heap goal of %.1f MB and %.1f MB resident",
		f.goroutines, f.descriptors, float64(f.heapGoal)/1e6, float64(f.resident)/1e6)
}
