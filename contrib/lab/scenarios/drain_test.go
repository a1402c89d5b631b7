//go:build lab

package scenarios

import (
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

func (s status) pathStates() (states []string) {
	for _, path := range s.Paths {
		states = append(states, path.State)
	}
	return states
}

// requestsOn counts the reads and writes that a volume's path has been given.
func (u user) requestsOn(name string, path int) int64 {
	u.t.Helper()
	return u.number("awk", "{print $1 + $5}", "/sys/block/"+u.status(name).Paths[path].Disk+"/stat")
}

func (u user) waitDiskState(disk, state string) {
	u.t.Helper()
	u.scene.Until(disk+" to be "+state, func() bool { return u.Must("cat", "/sys/block/"+disk+"/device/state") == state })
}

// checkAlwaysHealthy follows the volumes. The function that it returns proves that no monitor would have seen trouble since.
func (u user) checkAlwaysHealthy() (check func()) {
	u.t.Helper()
	watch := u.Start("lunctl", "watch")
	watch.WaitForOutput("healthy")
	return func() {
		u.t.Helper()
		succeeded(u.t, u.Run("lunctl", "status", "--check"))
		seen := watch.Stop(syscall.SIGTERM).Stdout
		u.t.Log("\n" + seen)
		if regexp.MustCompile(`degraded|down|failed|flapping`).MatchString(seen) {
			u.t.Fatal("a volume was not healthy throughout")
		}
	}
}

func TestADrainedNetworkIsCutAndNoWriteStalls(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}, LUNs: []int{0, 1, 2}})
	s.Defer(func() { u.Run("lunctl", "undrain", "--all") })
	names := []string{"plain", "fenced"}
	writers := []*lab.Writer{
		u.StartWriter(u.attachWhole(volumeOf("plain", target, 0))),
		u.StartWriter(u.attachWhole(volumeOf("fenced", target, 1), exclusive...)),
	}
	checkHealthy := u.checkAlwaysHealthy()
	// multipathd uses the first path, so that is the one to take away.
	link := u.Link(1)

	u.Must("lunctl", "drain", "--interface", link.Device)

	requests := map[string]int64{}
	for i, name := range names {
		equal(t, "the paths of "+name, u.status(name).pathStates(), []string{"drained", "up"})
		writers[i].WaitForProgress()
		requests[name] = u.requestsOn(name, 0)
	}
	refused(t, u.Run("lunctl", "drain", lab.Portal2), "TooFewPaths", `"fenced", "plain"`, "nothing was changed")
	equal(t, "the drains", strings.Fields(u.Must("lunctl", "drain"))[:2], []string{link.Device, "1"})
	u.restart("lund")
	u.Must("multipathd", "reconfigure", "all")
	for i, name := range names {
		u.waitHealthy(name)
		writers[i].WaitForProgress()
		equal(t, "the requests on the drained path of "+name, u.requestsOn(name, 0), requests[name])
	}
	link.Cut()
	s.Until("the sessions to notice", func() bool {
		return !slices.ContainsFunc(u.Sessions(target.IQN), func(s lab.Session) bool { return s.Portal == lab.Portal1 && s.State == "LOGGED_IN" })
	})
	link.Heal()
	u.Must("lunctl", "undrain", "--interface", link.Device)

	checkHealthy()
	for i, name := range names {
		equal(t, "the paths of "+name, u.status(name).pathStates(), []string{"up", "up"})
		// A write that had waited for the cut would have taken the 10 s of open-iscsi's ping.
		atMost(t, "the longest write to "+name, writers[i].Stats().LongestStall, 5*time.Second)
	}
	u.Must("lunctl", "drain", lab.Portal2)
	for i, name := range names {
		writers[i].WaitForProgress()
		target.Disk(i).CheckWrites(writers[i].Finish())
		u.detach(name)
	}
	u.CheckClean(target)
}

func TestADrainedPathTakesOverWhenTheOthersFail(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	s.Defer(func() { u.Run("lunctl", "undrain", "--all") })
	writer := u.StartWriter(u.attachWhole(volumeOf("db", target, 0), exclusive...))
	u.Must("lunctl", "drain", lab.Portal2)

	target.StopPortal(lab.Portal1)

	equal(t, "the paths", u.waitFor("db", "degraded 1/2").pathStates(), []string{"down", "up"})
	writer.WaitForProgress()
	target.StartPortal(lab.Portal1)
	u.waitStatus("db", "drained again", func(s status) bool { return slices.Equal(s.pathStates(), []string{"up", "drained"}) })
	target.Disk(0).Resize(2 * lab.DefaultSize)
	equal(t, "the size", u.number("lunctl", "resize", "db"), 2*lab.DefaultSize)
	u.Must("lunctl", "undrain", lab.Portal2)
	equal(t, "the health", u.status("db").summary(), "healthy 2/2")
	target.Disk(0).CheckWrites(writer.Finish())
	u.detach("db")
	u.CheckClean(target)
}

func TestADrainedPathTakesOverWhileLundIsStopped(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	s.Defer(func() { u.Run("lunctl", "undrain", "--all") })
	writer := u.StartWriter(u.attachWhole(volumeOf("db", target, 0), exclusive...))
	u.Must("lunctl", "drain", lab.Portal2)
	drained := u.status("db").Paths[1].Disk
	u.waitDiskState(drained, "offline")
	u.Must("systemctl", "stop", "lund")

	target.StopPortal(lab.Portal1)

	u.waitDiskState(drained, "running")
	writer.WaitForProgress()
	equal(t, "lund's state", u.Must("systemctl", "show", "--value", "--property=ActiveState", "lund"), "inactive")
	target.StartPortal(lab.Portal1)
	u.Must("systemctl", "start", "lund")
	u.waitStatus("db", "drained again", func(s status) bool { return slices.Equal(s.pathStates(), []string{"up", "drained"}) })
	target.Disk(0).CheckWrites(writer.Finish())
	u.detach("db")
	u.CheckClean(target)
}

func TestADrainOutlastsARebootAndBindsNewVolumes(t *testing.T) {
	s, u := begin(t)
	host, u := u.onSecondHost()
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}, LUNs: []int{0, 1}})
	s.Defer(func() { u.Run("lunctl", "undrain", "--all") })
	db, late := volumeOf("db", target, 0), volumeOf("late", target, 1)
	u.attachWhole(db, "--persistent", "--exclusive")
	u.Must("lunctl", "drain", lab.Portal2)

	host.Reboot()

	u.Must("lunctl", "wait", "db")
	refused(t, u.tryAttach(late.via(lab.Portal2)), "Unreachable", "it is drained")
	u.attach(late)
	for _, name := range []string{"db", "late"} {
		equal(t, "the paths of "+name, u.waitHealthy(name).pathStates(), []string{"up", "drained"})
	}
	equal(t, "the sessions on the drained portal", target.LoggedIn(lab.Portal2), nil)
	u.Must("lunctl", "undrain", lab.Portal2)
	for _, v := range []volume{db, late} {
		equal(t, "the health of "+v.name, u.status(v.name).summary(), "healthy 2/2")
		u.CheckIO(v.device(), target.Disk(v.lun))
	}
	u.Must("lunctl", "detach", "--all")
	u.CheckClean(target)
}

func TestTheMaintenanceGuide(t *testing.T) {
	s, u := begin(t)
	target := newManualTarget(s, manualIQN, lab.CHAP{})
	s.Defer(func() { u.Shell("lunctl undrain --all; rmdir /srv/db || true") })

	guide{page: "docs/guide-maintenance.md", hosts: map[string]user{"": u}}.follow(t)

	u.CheckClean(target)
}
