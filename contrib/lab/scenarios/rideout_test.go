//go:build lab

package scenarios

import (
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

// waitNoActivePath waits until the kernel has failed every path of a disk's map.
func (u user) waitNoActivePath(disk *lab.Disk) {
	u.t.Helper()
	dm := u.Maps()[disk.WWID]
	u.scene.Until("every path to fail", func() bool { return u.failedPaths(dm) == len(dm.Disks) })
}

func (u user) failedPaths(dm lab.Map) int {
	u.t.Helper()
	return strings.Count(u.Must("dmsetup", "status", dm.Device), " F ")
}

// attachAndShowQueueing returns how multipathd and the kernel treat the volume's map at the moment that the attach returns.
func (u user) attachAndShowQueueing(v volume, wwid string, flags ...string) string {
	u.t.Helper()
	const script = `wwid=$1; shift; "$@" >/dev/null
		dmsetup table -u "mpath-$wwid" | grep -o queue_if_no_path || true
		multipathd show maps raw format '%w %Q' | sed -n "s/^$wwid //p"`
	return u.Shell(script, append([]string{wwid}, v.attachCommand(flags...)...)...)
}

// multipathd has no built-in entry for tgt, so its maps do not queue unless lund says so.
func TestRideOutIsInForceWhenAttachReturns(t *testing.T) {
	s, u := begin(t)
	tgt := s.NewTgtTarget()
	second := tgt.AddLUN(2)
	at := func(name string, lun int) volume { return volume{name, tgt.IQN, tgt.Portals[:2], lun} }

	equal(t, "the first map", u.attachAndShowQueueing(at("first", 1), tgt.Disk.WWID), "queue_if_no_path\n24 chk")
	equal(t, "the second map", u.attachAndShowQueueing(at("second", 2), second.WWID, "--ride-out", "forever"), "queue_if_no_path\non")
	writer := u.StartWriter("/dev/lund/second")
	u.Link(1).Down()
	u.Link(2).Down()
	u.waitNoActivePath(second)

	// As in an upgrade of its package.
	u.restart("multipathd")

	u.Link(1).Up()
	u.Link(2).Up()
	writer.Finish()
	u.Must("lunctl", "update", "second", "--ride-out", "30s")
	contains(t, "the maps once the update has returned", u.Must("multipathd", "show", "maps", "raw", "format", "%w %Q"), second.WWID+" 6 chk")
	u.waitHealthy("first")
	u.detach("first")
	u.detach("second")
	// tgt itself keeps the sessions whose connections were lost while the links were down.
	equal(t, "what the host has left", u.Leftovers(tgt), nil)
}

// multipathd puts a reconfigure off while udev is busy with any map that a uevent has made, for up to 30 s each.
func TestRideOutIsInForceAfterNewMapsHavePutOffTheReconfigure(t *testing.T) {
	const betweenMaps, waitForOneMap = 15 * time.Second, 35 * time.Second
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{LUNs: []int{0, 1, 2, 3}})
	db := volumeOf("db", target, 0)
	others := []volume{volumeOf("a", target, 1), volumeOf("b", target, 2), volumeOf("c", target, 3)}
	u.attachWhole(db)
	// Only a LUN that is in multipathd's wwids file gets its map from a uevent, as at boot.
	for _, v := range others {
		u.attachWhole(v)
	}
	for _, v := range others {
		u.detach(v.name)
	}
	u.Must("udevadm", "settle")
	release := u.holdUdev()

	var update *lab.Process
	var attaches []*lab.Process
	for _, v := range others {
		attaches = append(attaches, u.Start(v.attachCommand("--timeout", "4m")...))
		s.Until("a new map", func() bool { return len(u.Maps()[target.Disk(v.lun).WWID].Disks) > 0 })
		if update == nil {
			update = u.Start("sh", "-ec", `lunctl update db --ride-out 30s --timeout 4m; multipathd show maps raw format '%w %Q'`)
		}
		select {
		case <-update.Ended():
		case <-time.After(betweenMaps):
		}
	}
	release()

	updated := update.Wait()
	succeeded(t, updated)
	contains(t, "the maps once the update has returned", updated.Stdout, target.Disk(0).WWID+" 6 chk")
	if updated.Took < waitForOneMap {
		t.Errorf("the update took %s, so the later maps have not put off the reconfigure", updated.Took)
	}
	for i, attach := range attaches {
		succeeded(t, attach.Wait())
		u.detach(others[i].name)
	}
	u.proveAndDetach(db, target)
}

// The overrides stand in for multipathd's built-in entry for NetApp arrays.
func TestRideOutOutlastsTheDeletionOfTheLastPath(t *testing.T) {
	s, u := begin(t)
	// LIO answers for an unmapped LUN 0 with a write-protected stand-in, which fails writes for good.
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}, LUNs: []int{1}})
	db, disk := volumeOf("db", target, 1), target.Disk(1)
	s.Defer(func() { u.restart("multipathd") })
	u.WriteFile("/etc/multipath.conf", "overrides {\n\tflush_on_last_del yes\n}\n", 0o644)
	u.restart("multipathd")
	writer := u.StartWriter(u.attachWhole(db))
	u.waitRideOut("db", "120s")

	target.Unmap(1)
	u.Must("lunctl", "repair", "db")
	u.waitNoDisk(disk)
	target.Map(1, disk)

	u.waitWhole(db, disk)
	writer.Finish()
	u.proveAndDetach(db, target)
}
