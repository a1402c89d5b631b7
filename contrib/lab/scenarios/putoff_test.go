//go:build lab

package scenarios

import (
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// None of multipathd's built-in entries has this number of retries.
const newRideOut, newRetries = "305s", "no_path_retry 61"

// stalledAttach makes a map that udev does not finish with, so that multipathd puts off every reconfigure.
type stalledAttach struct {
	user
	other       volume
	wwid        string
	process     *lab.Process
	releaseUdev func()
}

// prepareStalledAttach restarts multipathd, so it comes before the scenario's own volumes.
func (u user) prepareStalledAttach() *stalledAttach {
	u.t.Helper()
	target := u.scene.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal3}})
	u.scene.Defer(func() { u.restart("multipathd") })
	u.WriteFile("/etc/multipath.conf", "defaults {\n\tmissing_uev_wait_timeout 600\n}\n", 0o644)
	u.restart("multipathd")
	// Only a LUN that is in multipathd's wwids file gets its map from a uevent, as at boot.
	other := volumeOf("other", target, 0)
	u.attachWhole(other)
	u.detach(other.name)
	return &stalledAttach{user: u, other: other, wwid: target.Disk(0).WWID}
}

func (a *stalledAttach) start() {
	a.t.Helper()
	a.Must("udevadm", "settle")
	a.releaseUdev = a.holdUdev()
	a.process = a.Start(a.other.attachCommand("--timeout", "4m")...)
	a.scene.Until("a new map", func() bool { return len(a.Maps()[a.wwid].Disks) > 0 })
}

func (a *stalledAttach) waitAndDetach() {
	a.t.Helper()
	succeeded(a.t, a.process.Wait())
	a.detach(a.other.name)
}

// putOffReconfigure is a host on which lund has ordered a reconfigure that multipathd does not begin.
// The volume db has a writer, and its second path is drained and offline.
type putOffReconfigure struct {
	user
	target *lab.Target
	writer *lab.Writer
	update *lab.Process
	attach *stalledAttach
}

func (u user) putOffAReconfigure(rideOut string) putOffReconfigure {
	u.t.Helper()
	s := u.scene
	p := putOffReconfigure{
		user:   u,
		target: s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}, LUNs: []int{1}}),
		attach: u.prepareStalledAttach(),
	}
	p.writer = u.StartWriter(u.attachWhole(volumeOf("db", p.target, 1), "--ride-out", rideOut))

	s.Defer(func() { u.Run("lunctl", "undrain", "--all") })
	u.Must("lunctl", "drain", lab.Portal2)
	u.waitDiskState(u.status("db").Paths[1].Disk, "offline")

	p.attach.start()
	p.update = u.Start("lunctl", "update", "db", "--ride-out", newRideOut, "--timeout", "4m")
	s.Until("lund to ask for the new ride-out", func() bool {
		return strings.Contains(u.Must("cat", "/etc/multipath/conf.d/lund.conf"), newRetries)
	})
	return p
}

// letItRun checks that the reconfigure is still put off, and returns once it has run.
func (p putOffReconfigure) letItRun() {
	p.t.Helper()
	hasRun := func() bool { return strings.Contains(p.Must("multipathd", "show", "config"), newRetries) }
	if hasRun() {
		p.t.Fatal("multipathd has not put off the reconfigure")
	}
	p.attach.releaseUdev()
	p.scene.Until("the reconfigure", hasRun)
}

func (p putOffReconfigure) checkWritesAndDetach() {
	p.t.Helper()
	succeeded(p.t, p.update.Wait())
	p.attach.waitAndDetach()
	p.waitRideOut("db", newRideOut)
	p.target.Disk(1).CheckWrites(p.writer.Finish())
	p.detach("db")
	p.CheckClean(p.target)
}

// The ride-out is shorter than the 35 s for which lund waits for a reconfigure.
func TestADrainedPathTakesOverWhileAReconfigureIsPutOff(t *testing.T) {
	_, u := begin(t)
	p := u.putOffAReconfigure("20s")

	p.target.StopPortal(lab.Portal1)

	equal(t, "the paths", u.waitFor("db", "degraded 1/2").pathStates(), []string{"down", "up"})
	p.writer.WaitForProgress()
	p.target.StartPortal(lab.Portal1)
	p.letItRun()
	p.checkWritesAndDetach()
}

func TestSwapBehindADrainedPathTakesNoWritesWhileAReconfigureIsPutOff(t *testing.T) {
	s, u := begin(t)
	p := u.putOffAReconfigure("120s")
	ours, theirs := p.target.Disk(1), s.NewDisk(lab.DiskSpec{})
	untouched := theirs.Checksum()

	// lund is frozen, so that the drained path cannot take over before the swap.
	u.Must("systemctl", "kill", "--signal=STOP", "lund")
	p.target.StopPortal(lab.Portal1)
	p.target.Map(1, theirs)
	u.Must("systemctl", "kill", "--signal=CONT", "lund")

	u.waitStatus("db", "refusing the drained path", func(s status) bool { return strings.Contains(s.Reason, theirs.WWID) })
	p.letItRun()
	equal(t, "the other disk's checksum", theirs.Checksum(), untouched)
	p.target.Map(1, ours)
	p.target.StartPortal(lab.Portal1)
	u.Must("lunctl", "repair")
	p.checkWritesAndDetach()
	equal(t, "the other disk's checksum", theirs.Checksum(), untouched)
}
