//go:build lab

package scenarios

import (
	"path"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// holdUdev keeps udev in the middle of each change of a multipath map.
func (u user) holdUdev() (release func()) {
	u.t.Helper()
	return u.holdUdevBy("01-hold.rules", `KERNEL=="dm-*"`)
}

// holdUdevBy keeps udev in the middle of each change that matches, with a rule of that name.
func (u user) holdUdevBy(name, match string) (release func()) {
	u.t.Helper()
	rule := "/etc/udev/rules.d/" + name
	release = func() { u.Shell(`rm -f "$1"; udevadm control --reload`, rule) }
	u.scene.Defer(release)
	u.WriteFile(rule, `ACTION=="change", `+match+`, PROGRAM="/bin/sh -c 'while test -e `+rule+`; do sleep 0.2; done'"`+"\n", 0o644)
	u.Must("udevadm", "control", "--reload")
	return release
}

// holdUdevOn makes a map's later events wait behind one that does not end.
func (u user) holdUdevOn(device string) (release func()) {
	u.t.Helper()
	u.Must("udevadm", "settle")
	release = u.holdUdev()
	u.Must("udevadm", "trigger", device)
	return release
}

// If it did not, the next attach could make a map that multipathd then forgets, with its queueing off.
func TestDetachWaitsForUdevToHearOfIt(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	device := u.attachWhole(db)
	release := u.holdUdevOn(device)
	// A change that udev reaches only after the map has gone does this too.
	u.Must("rm", "/dev/disk/by-id/dm-uuid-mpath-"+target.Disk(0).WWID)

	u.detach("db")

	if journal := u.Journal("--unit=lund"); !strings.Contains(journal, "udev is behind") {
		t.Errorf("lund did not wait:\n%s", journal)
	}
	release()
	u.Must("udevadm", "settle")
	u.attachWhole(db)
	u.proveAndDetach(db, target)
	equal(t, "waits that ran out", strings.Count(u.Journal("--unit=lund"), "udev is behind"), 1)
}

func TestAttachWaitsForUdevToHearOfAForcedDetach(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	device := u.attachWhole(db)
	release := u.holdUdevOn(device)
	u.detach("db", "--force")

	refused(t, u.tryAttach(db, "--timeout", "15s"), "Timeout", "udev is behind")

	release()
	u.attachWhole(db)
	u.proveAndDetach(db, target)
}

// A late change of the old map reads the new map's name, which udev then gives to the old map's removal.
func TestALateRemovalLeavesTheMapThatHasTakenItsNumber(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}, LUNs: []int{0, 1}})
	old, db, wwid := volumeOf("old", target, 0), volumeOf("db", target, 1), target.Disk(1).WWID
	u.attachWhole(old)
	device := u.Maps()[target.Disk(0).WWID].Device
	sequenceNumber := func() string { return strings.TrimSpace(u.Must("cat", "/sys/block/"+path.Base(device)+"/diskseq")) }
	oldNumber := sequenceNumber()
	u.Must("udevadm", "settle")
	releaseOld := u.holdUdevBy("01-hold.rules", `ENV{DISKSEQ}=="`+oldNumber+`"`)
	releaseNew := u.holdUdevBy("02-hold.rules", `KERNEL=="dm-*", ENV{DISKSEQ}!="`+oldNumber+`"`)
	u.Must("udevadm", "trigger", device)
	u.detach("old", "--force")
	attach := u.Start(db.attachCommand("--timeout", "4m")...)
	s.Until("the new map", func() bool { return len(u.Maps()[wwid].Disks) > 0 })
	equal(t, "the new map's device", u.Maps()[wwid].Device, device)

	releaseOld()

	s.Until("udev to be past the removal", func() bool {
		return strings.Contains(u.Run("udevadm", "info", device).Stdout, "LUND_DISKSEQ="+sequenceNumber()+"\n")
	})
	s.Until("multipathd to have dealt with its events", func() bool {
		return strings.Contains(u.Must("multipathd", "show", "status"), "busy: False")
	})
	contains(t, "multipathd's maps", u.Must("multipathd", "show", "maps", "raw", "format", "%w"), wwid)
	contains(t, "the map's table", u.Must("dmsetup", "table", "--uuid", "mpath-"+wwid), "queue_if_no_path")
	releaseNew()
	succeeded(t, attach.Wait())
	u.proveAndDetach(db, target)
}

// growPastItsOnlyPath leaves a map whose one disk is away and too small, and another path that has the new size.
func growPastItsOnlyPath(target *lab.Target) {
	target.StopPortal(lab.Portal1)
	target.Disk(0).Resize(2 * lab.DefaultSize)
	target.StartPortal(lab.Portal2)
}

func TestAnOpenMapGrowsPastItsOnlyPath(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	target.StopPortal(lab.Portal2)
	target.StopPortal(lab.Portal3)
	u.Must(db.attachCommand()...)
	writer := u.StartWriter(db.device())

	growPastItsOnlyPath(target)

	u.waitStatus("db", "grown", func(s status) bool { return s.Size == 2*lab.DefaultSize })
	equal(t, "what resize prints", u.number("lunctl", "resize", "db"), 2*lab.DefaultSize)
	target.StartPortal(lab.Portal1)
	target.StartPortal(lab.Portal3)
	u.waitWhole(db, target.Disk(0))
	target.Disk(0).CheckWrites(writer.Finish())
	u.proveAndDetach(db, target)
}

func TestResizeWaitsForUdevToHearThatTheOldMapIsGone(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	target.StopPortal(lab.Portal2)
	target.StopPortal(lab.Portal3)
	u.Must(db.attachCommand()...)
	release := u.holdUdevOn(db.device())
	old := u.Maps()[target.Disk(0).WWID].Disks[0]

	growPastItsOnlyPath(target)

	s.Until("the old disk to go", func() bool { return len(u.Glob("/sys/block/"+old+"/dev")) == 0 })
	// multipathd may make the new map by itself, so the reason varies.
	refused(t, u.Run("lunctl", "resize", "db", "--timeout", "15s"), "Timeout", "udev")
	release()
	equal(t, "what resize prints", u.number("lunctl", "resize", "db"), 2*lab.DefaultSize)
	equal(t, "the device's size", u.number("blockdev", "--getsize64", db.device()), 2*lab.DefaultSize)
	target.StartPortal(lab.Portal1)
	target.StartPortal(lab.Portal3)
	u.waitWhole(db, target.Disk(0))
	u.proveAndDetach(db, target)
}

func TestALostMapIsMadeAgainOnceUdevHasHeardOfIt(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	device := u.attachWhole(db)
	u.waitRideOut("db", "120s") // or the reconfigure would make the map again
	release := u.holdUdevOn(device)

	u.Must("multipathd", "del", "map", target.Disk(0).WWID)

	u.waitStatus("db", "waiting for udev", func(s status) bool { return strings.Contains(s.Reason, "udev is behind") })
	equal(t, "the maps", len(u.Maps()), 0)
	release()
	u.waitWhole(db, target.Disk(0))
	u.proveAndDetach(db, target)
}

func TestTheLinkOfAMapThatWasReplacedIsNotHandedOut(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db, wwid := volumeOf("db", target, 0), target.Disk(0).WWID
	device := u.attachWhole(db)
	release := u.holdUdevOn(device)

	// The new lund never sees the old map.
	u.Shell(`systemctl stop lund; multipathd del map "$1"; multipathd add map "$1"; systemctl start lund`, wwid)

	equal(t, "where the old link leads", u.Must("readlink", "-f", db.device()), u.Maps()[wwid].Device)
	refused(t, u.Run("lunctl", "resize", "db", "--timeout", "15s"), "Timeout", "waiting for udev")
	refused(t, u.Run("lunctl", "update", "db", "--portal", lab.Portal1, "--portal", lab.Portal2, "--portal", lab.Portal3, "--timeout", "5s"),
		"Timeout", "udev has not linked")
	equal(t, "the device in its status", u.status("db").Device, "")
	release()
	u.waitWhole(db, target.Disk(0))
	u.proveAndDetach(db, target)
}

func TestPathThatDiesOnItsWayIntoTheMapKeepsNoOtherOut(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	target.StopPortal(lab.Portal2)
	target.StopPortal(lab.Portal3)
	// multipathd adds no second path until udev has finished with a new map.
	release := u.holdUdev()
	attach := u.Start(db.attachCommand()...)
	s.Until("the map", func() bool { return len(u.Maps()[target.Disk(0).WWID].Disks) == 1 })
	target.StartPortal(lab.Portal2)
	s.Until("multipathd to know two disks", func() bool {
		return strings.Count(u.Must("multipathd", "show", "paths", "raw", "format", "%w"), target.Disk(0).WWID) == 2
	})
	target.StopPortal(lab.Portal2)
	s.Until("the second disk to be offline", func() bool {
		return strings.Contains(u.Shell("cat /sys/block/sd*/device/state"), "transport-offline")
	})
	release()
	succeeded(t, attach.Wait())

	target.StartPortal(lab.Portal3)

	u.waitFor("db", "degraded 2/3")
	// A reconfigure, if one is due, also ends the refusals.
	if journal := u.Journal("--unit=multipathd"); strings.Contains(journal, "reload ioctl on") {
		t.Errorf("the kernel has refused a table:\n%s", journal)
	}
	target.StartPortal(lab.Portal2)
	u.waitWhole(db, target.Disk(0))
	u.proveAndDetach(db, target)
}
