//go:build lab

package scenarios

import (
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

// multipathd forgets the settings of a map that has no disk at a reconfigure, and then shows this for its queueing.
const noSettings = "-"

// waitQueueing waits until multipathd shows this for a disk's map.
func (u user) waitQueueing(disk *lab.Disk, queueing string) {
	u.t.Helper()
	u.scene.Until("multipathd to show "+queueing, func() bool {
		return strings.Contains(u.Must("multipathd", "show", "maps", "raw", "format", "%w %Q"), disk.WWID+" "+queueing)
	})
}

func (u user) waitNoDisk(disk *lab.Disk) {
	u.t.Helper()
	u.scene.Until("the path to be deleted", func() bool { return len(u.Maps()[disk.WWID].Disks) == 0 })
}

func TestRideOutReturnsToAMapThatHadNoDiskDuringAnotherAttach(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}, LUNs: []int{1, 2}})
	db, disk := volumeOf("db", target, 1), target.Disk(1)
	writer := u.StartWriter(u.attachWhole(db))
	target.Unmap(1)
	u.Must("lunctl", "repair", "db")
	u.waitNoDisk(disk)
	u.attachWhole(volumeOf("other", target, 2))

	target.Map(1, disk)

	u.waitWhole(db, disk)
	u.waitQueueing(disk, "24 chk")
	writer.Finish()
	u.detach("other")
	u.proveAndDetach(db, target)
}

func TestRideOutRunsOutOnAMapThatHasLostItsSettings(t *testing.T) {
	const rideOut = 15 * time.Second
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}, LUNs: []int{1}})
	db, disk := volumeOf("db", target, 1), target.Disk(1)
	writer := u.StartWriter(u.attachWhole(db, "--ride-out", "forever"))
	target.Unmap(1)
	u.Must("lunctl", "repair", "db")
	u.waitNoDisk(disk)

	u.Must("lunctl", "update", "db", "--ride-out", rideOut.String())

	u.waitQueueing(disk, noSettings)
	s.Until("the ride-out to end", func() bool { return writer.Stats().Errors > 0 })
	if held := writer.Stats().LongestStall; held < rideOut {
		t.Errorf("a ride-out of %s held I/O for %s", rideOut, held)
	}
	u.waitJournal("giving up writes", "VOLUME=db")
	contains(t, "the reason", u.status("db").Reason, "I/O fails")

	u.Must("lunctl", "update", "db", "--ride-out", "forever")

	u.waitStatus("db", "queueing again", func(s status) bool { return strings.Contains(s.Reason, "I/O is held") })
	target.Map(1, disk)
	u.waitWhole(db, disk)
	u.waitQueueing(disk, "on")
	writer.WaitForProgress()
	writer.Stop()
	u.proveAndDetach(db, target)
}

// When a disk returns to a map that has lost its settings, multipathd reloads it with defaults that do not queue for tgt.
func TestRideOutHoldsWhileLostSettingsWaitForAReconfigure(t *testing.T) {
	s, u := begin(t)
	attach := u.prepareStalledAttach()
	tgt := s.NewTgtTarget()
	db := volume{"db", tgt.IQN, tgt.Portals[:1], tgt.LUN}
	writer := u.StartWriter(u.attachWhole(db))
	pathDisk := u.status("db").Paths[0].Disk
	u.Link(1).Down()
	u.waitNoActivePath(tgt.Disk)
	u.Shell(`echo 1 > "/sys/block/$1/device/delete"`, pathDisk)
	u.waitNoDisk(tgt.Disk)
	u.Must("multipathd", "reconfigure")
	u.waitQueueing(tgt.Disk, noSettings)
	attach.start()
	u.Link(1).Up()
	writer.WaitForProgress()

	u.Link(1).Down()

	u.waitNoActivePath(tgt.Disk)
	u.waitQueueing(tgt.Disk, noSettings)
	u.Link(1).Up()
	attach.releaseUdev()
	attach.waitAndDetach()
	u.waitQueueing(tgt.Disk, "24 chk")
	tgt.Disk.CheckWrites(writer.Finish())
	u.waitHealthy("db")
	u.detach("db")
	// tgt itself keeps the sessions whose connections were lost while the link was down.
	equal(t, "what the host has left", u.Leftovers(tgt), nil)
}
