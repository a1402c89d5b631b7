//go:build lab

package scenarios

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/lund-storage/lund/contrib/lab"
)

const metricsURL = "http://127.0.0.1:9632/metrics"

// waitMetrics waits until a scrape matches each pattern, from the start of a line.
func (u user) waitMetrics(patterns ...string) {
	u.t.Helper()
	u.scene.Eventually("the metrics", func() error {
		text := u.Run("busybox", "wget", "-qO-", metricsURL).Stdout
		for _, pattern := range patterns {
			if !regexp.MustCompile(`(?m)^` + pattern).MatchString(text) {
				return fmt.Errorf("no %s in\n%s", pattern, text)
			}
		}
		return nil
	})
}

func (u user) waitStatusLine(want string) {
	u.t.Helper()
	u.scene.Eventually("the line "+want, func() error {
		if text := u.Must("systemctl", "status", "--lines=0", "lund"); !strings.Contains(text, `Status: "`+want+`"`) {
			return errors.New(text)
		}
		return nil
	})
}

// onTerminal runs a command on a terminal of 80 columns.
func (u user) onTerminal(command string) lab.Result {
	u.t.Helper()
	return u.Run("script", "--quiet", "--return", "--command", "stty cols 80; TERM=xterm LANG=C.UTF-8 "+command, "/dev/null")
}

func TestAnOutageShowsWhereverAnOperatorLooks(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	db := volumeOf("db", target, 0)
	u.restart("lund") // the counters begin at 0
	equal(t, "lund's listening sockets", strings.Contains(u.Must("ss", "--listening", "--tcp", "--processes"), `"lund"`), false)
	s.Defer(func() { u.restart("lund") })
	u.WriteFile(configFile, "metrics_address = 9632\n", 0o644)
	u.Must("systemctl", "reload", "lund")
	target.StopPortal(lab.Portal2)

	u.attach(db, "--exclusive")

	u.waitMetrics(`lund_volume_health{health="degraded",volume="db"} 1`, `lund_volume_paths_up{volume="db"} 1`, `lund_volume_paths_wanted{volume="db"} 2`,
		`lund_login_failures_total{cause="refused"} [1-9]`, `lund_operation_duration_seconds_count{operation="Attach",result="ok"} 1`,
		`lund_repairs_total{layer="session"} 0`, `lund_config_ok 1`, `process_resident_memory_bytes \d`)
	u.waitStatusLine("1 volume: 1 degraded (db)")
	equal(t, "a monitoring plugin's status", u.Run("lunctl", "status", "--check").Code, 1)
	coloured, plain := u.onTerminal("lunctl status db"), u.onTerminal("NO_COLOR=1 lunctl status db")
	t.Log(plain.Stdout, u.onTerminal("lunctl status").Stdout)
	equal(t, "the exit status", coloured.Code, 3)
	contains(t, "the tree", coloured.Stdout, "├─"+lab.Portal1, "\x1b[32mup", "\x1b[1;31mdown", "last error: connection refused")
	for line := range strings.SplitSeq(plain.Stdout, "\r\n") {
		if utf8.RuneCountInString(line) > 80 || strings.Contains(line, "\x1b") {
			t.Errorf("the line %q is too long, or has colour", line)
		}
	}

	target.StartPortal(lab.Portal2)
	u.waitMetrics(`lund_volume_health{health="healthy",volume="db"} 1`, `lund_repairs_total{layer="session"} 1`)
	u.waitStatusLine("1 volume: 1 healthy")
	u.Must("lunctl", "status", "db")

	// Behind lund's back, as another host would.
	u.Must("sg_persist", "--out", "--clear", "--param-rk="+u.status("db").Keys[0], "/dev/"+u.status("db").Paths[0].Disk)
	u.waitMetrics(`lund_fencing_events_total{event="evicted"} 1`, `lund_volume_health{health="fenced",volume="db"} 1`)
	equal(t, "the exit status", u.Run("lunctl", "status").Code, 4)
	u.detach("db")
	u.CheckClean(target)
}

func TestABadVolumeFileStopsNoOtherAndDetachesNothing(t *testing.T) {
	s, u := begin(t)
	chap := lab.CHAP{User: "host", Secret: "typed-in-notepad"}
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}, LUNs: []int{0, 1}, CHAP: chap})
	declare := func(name, lun string) {
		u.WriteFile("/etc/lund/volumes.d/"+name+".toml", fmt.Sprintf(
			"\ufefftarget = %q\r\nportals = %q\r\n%s\r\nride_out = \"Forever\"\r\nchap_user = \"host\"\r\nchap_secret_file = %q\r\n",
			target.IQN, lab.Portal1, lun, u.secretFile("notepad", chap.Secret+"\r\n")), 0o644)
	}
	s.Defer(func() { u.restart("lund") })
	declare("first", `lun = "0"`)
	u.Must("systemctl", "reload", "lund")
	writer := u.StartWriter(u.waitHealthy("first").Device)

	declare("first", `lunn = 0`)
	declare("second", `lun = 1`)

	check := u.Run("lund", "--check-config")
	equal(t, "the check's status", check.Code, 1)
	contains(t, "its words", check.Stdout+check.Stderr, `first.toml:3: unknown key "lunn"; the nearest is "lun"`, `volume "second"`)
	equal(t, "the reload has failed", u.Run("systemctl", "reload", "lund").Code != 0, true)
	u.waitHealthy("second")
	u.restart("lund")
	u.waitHealthy("first")
	u.waitStatusLine("2 volumes: 2 healthy; the configuration is wrong, see the journal")
	contains(t, "the volume whose file is bad", u.Must("lunctl", "status", "first"), "Persistent: yes")
	writer.Finish()
}
