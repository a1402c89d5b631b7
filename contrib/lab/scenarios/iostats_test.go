//go:build lab

package scenarios

import (
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

type ioRates struct {
	Writes  float64 `json:"writes_per_second"`
	Bytes   float64 `json:"write_bytes_per_second"`
	Latency float64 `json:"latency_seconds"`
}

// screenOf returns what a terminal of 80 by 24 shows, once that includes a text.
func (u user) screenOf(window, text string) (screen string) {
	u.t.Helper()
	u.scene.Eventually(text+" on the screen of "+window, func() error {
		screen = u.Must("tmux", "capture-pane", "-p", "-t", window+":")
		if !strings.Contains(screen, text) {
			return errors.New(screen)
		}
		return nil
	})
	u.t.Log("\n" + screen)
	return screen
}

func TestIOIsInViewAndASlowPathIsReported(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	u.configure("metrics_address = 9632\ncheck_interval = \"5s\"\n")
	writer := u.StartWriter(u.attachWhole(volumeOf("db", target, 0), exclusive...))
	s.Defer(func() { u.Run("tmux", "kill-server") })
	u.Shell(`export LANG=C.UTF-8
		tmux new-session -d -x 80 -y 24 -s top 'lunctl top --interval 1s; echo "ended with $?"; sleep infinity'
		tmux new-session -d -x 80 -y 24 -s watch 'lunctl watch'`)
	u.waitMetrics(`lund_volume_io_requests_total{direction="write",volume="db"} [1-9]`, `lund_volume_io_bytes_total{direction="read",volume="db"} [1-9]`,
		`lund_path_io_seconds_total{direction="write",.*volume="db"} [0-9.]*[1-9]`, `lund_path_io_in_flight{.*} \d`, `lund_path_io_errors_total{.*} \d`,
		`lund_path_slow{.*portal="`+lab.Portal2+`".*} 0`)
	busy := 0
	if u.requestsOn("db", 1) > u.requestsOn("db", 0) {
		busy = 1
	}
	const delay = 400 * time.Millisecond

	u.Link(busy + 1).Delay(delay)

	u.waitMetrics(`lund_path_slow{.*portal="`+target.Portals[busy]+`".*} 1`, `lund_path_slow{.*portal="`+target.Portals[1-busy]+`".*} 0`)
	contains(t, "the status", u.Must("lunctl", "status", "db"), "slow: a command takes 4")
	var interval struct {
		Volumes []struct {
			ioRates
			Paths []ioRates
		}
	}
	decode(t, u.Exec(lab.Command{Args: []string{"lunctl", "top", "db", "--count=1", "--interval=4s", "--json"}, Unprivileged: true}).Stdout, &interval)
	whole, path := interval.Volumes[0], interval.Volumes[0].Paths[busy]
	if whole.Writes == 0 || math.Round(whole.Bytes/whole.Writes) != 4096 || path.Latency < 0.9*delay.Seconds() {
		t.Fatalf("want writes of 4 KiB that take %s, but top says %+v", delay, whole)
	}
	u.screenOf("top", "slow")
	u.Link(busy + 1).Delay(0)
	u.screenOf("watch", "no longer slow")

	target.StopPortal(lab.Portal2)
	u.waitFor("db", "degraded 1/2")
	target.StartPortal(lab.Portal2)
	u.waitHealthy("db")
	u.screenOf("watch", "degraded")
	u.Must("tmux", "send-keys", "-t", "top:", "q")
	equal(t, "what top has left on the screen", u.screenOf("top", "ended"), "ended with 0")
	writer.Finish()
	u.detach("db")
	u.CheckClean(target)
}
