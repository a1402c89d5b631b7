//go:build lab

package scenarios

import (
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

func TestACallStartsTheService(t *testing.T) {
	_, u := begin(t)
	u.stop("lund")

	equal(t, "volumes", len(u.list()), 0)

	unit := u.Must("systemctl", "show", "--property=ActiveState,Type,WatchdogUSec", "lund")
	contains(t, "the unit", unit, "ActiveState=active", "Type=notify")
	if strings.Contains(unit, "WatchdogUSec=0") || strings.Contains(unit, "WatchdogUSec=infinity") {
		t.Fatalf("the unit has no watchdog:\n%s", unit)
	}
}

func TestServiceSurvivesARestartOfTheBus(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	writer := u.StartWriter(u.attachWhole(db))
	pid := u.daemonPID()

	u.restart("dbus")

	s.Until("lund to be back on the bus", func() bool { return u.Run("busctl", "status", busName).Code == 0 })
	equal(t, "lund's process", u.daemonPID(), pid)
	equal(t, "the volume", u.status("db").summary(), "healthy 3/3")
	contains(t, "the objects", u.Must("busctl", "tree", "--list", busName), "/db")
	writer.Finish()
	u.proveAndDetach(db, target)
}

func TestPathsAreRepairedWhileTheJournalHangs(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	writer := u.StartWriter(u.attachWhole(db))
	journald := u.Must("systemctl", "show", "--property=MainPID", "--value", "systemd-journald")
	s.Defer(func() { u.Must("kill", "-CONT", journald) })
	u.Must("kill", "-STOP", journald)
	const fillItsSocket = `while :; do seq 100 | timeout 3 logger --socket /run/systemd/journal/socket || { echo $?; break; }; done`
	equal(t, "the status of a sender that timed out", u.Shell(fillItsSocket), "124")

	target.StopPortal(lab.Portal1)
	u.waitFor("db", "degraded 2/3")
	target.StartPortal(lab.Portal1)
	u.waitFor("db", "healthy 3/3")

	u.Must("kill", "-CONT", journald)
	s.Until("the journal to catch up", func() bool { return strings.Contains(u.Journal("--unit=lund"), "db: "+lab.Portal1+": path down") })
	writer.Finish()
	u.proveAndDetach(db, target)
}

func TestReloadKeepsTheOldConfigIfTheNewIsBad(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	target.StopPortal(lab.Portal3)
	db := volumeOf("db", target, 0)
	pid := u.daemonPID()
	s.Defer(func() { u.restart("lund") })
	reload := func(toml string) {
		u.WriteFile(configFile, toml, 0o644)
		u.Must("systemctl", "kill", "--kill-whom=main", "--signal=HUP", "lund")
	}

	reload("[defaults]\nmin_paths = 3\ntimeout = \"4s\"\n")
	refused(t, u.tryAttach(db), "TooFewPaths")

	reload("[defaults]\nmin_pathz = 1\n")
	s.Eventually("a complaint", func() error {
		if journal := u.Journal("--unit=lund", "--priority=warning"); !strings.Contains(journal, "min_pathz") {
			return errors.New(journal)
		}
		return nil
	})
	refused(t, u.tryAttach(db), "TooFewPaths")

	equal(t, "lund's process", u.daemonPID(), pid)
	u.WaitClean(target)
}

func TestUnitIsHardened(t *testing.T) {
	_, u := begin(t)
	process := "/proc/" + u.daemonPID()

	// DAC_OVERRIDE, FOWNER, LINUX_IMMUTABLE, NET_ADMIN, SYS_RAWIO, SYS_PTRACE, SYS_ADMIN and SYS_RESOURCE.
	contains(t, "the process", u.ReadFile(process+"/status"), "CapBnd:\t00000000012a120a", "NoNewPrivs:\t1", "Seccomp:\t2")
	equal(t, "the OOM killer's interest", u.ReadFile(process+"/oom_score_adj"), "-999\n")
	equal(t, "the mount namespace", u.Must("readlink", process+"/ns/mnt"), u.Must("readlink", "/proc/1/ns/mnt"))
	equal(t, "what systemd finds wrong", u.Shell("systemd-analyze verify --man=no lund.service lund-volume@db.service 2>&1"), "")
	score := regexp.MustCompile(`for lund.service: (\d+\.\d)`).FindStringSubmatch(u.Must("systemd-analyze", "security", "lund"))[1]
	contains(t, "the figures", readCheckout(t, "docs/figures.md"), "exposure of **"+score+"**")
}

func TestOnlyOneInstanceRuns(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	u.attachWhole(db)
	pid := u.daemonPID()

	r := u.Exec(lab.Command{Args: []string{u.Must("realpath", "/proc/"+pid+"/exe")}, Timeout: 30 * time.Second})

	equal(t, "exit code of the second", r.Code, 1)
	contains(t, "its error", r.Stderr, "running")
	equal(t, "lund's process", u.daemonPID(), pid)
	u.proveAndDetach(db, target)
}

func TestJournalCanBeSearchedByField(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	target.StopPortal(lab.Portal2)

	u.attach(volumeOf("db", target, 0))

	for _, match := range []string{"VOLUME=db", "TARGET=" + target.IQN, "PORTAL=" + lab.Portal2} {
		s.Until("an entry with "+match, func() bool { return u.Journal("_SYSTEMD_UNIT=lund.service", match) != "" })
	}
}
