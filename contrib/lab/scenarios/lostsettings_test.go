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

// overridesOnly is what multipathd shows for such a map once a disk has returned.
const overridesOnly = "99999 chk"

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

// deleteOnlyDisk deletes the disk of a map that has one path, once that has failed.
func (u user) deleteOnlyDisk(disk *lab.Disk) {
	u.t.Helper()
	u.waitNoActivePath(disk)
	u.Shell(`echo 1 > "/sys/block/$1/device/delete"`, u.Maps()[disk.WWID].Disks[0])
	u.waitNoDisk(disk)
}

func (u user) hasOverrides() bool {
	u.t.Helper()
	return strings.Contains(u.Must("cat", "/etc/multipath/conf.d/lund.conf"), "overrides {")
}

// loseSettings follows the failure of a map's only path.
func (u user) loseSettings(disk *lab.Disk) {
	u.t.Helper()
	u.deleteOnlyDisk(disk)
	u.scene.Until("the overrides", u.hasOverrides)
	u.Must("multipathd", "reconfigure")
	u.waitQueueing(disk, noSettings)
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

func TestRideOutHoldsWhileLostSettingsWaitForAReconfigure(t *testing.T) {
	s, u := begin(t)
	attach := u.prepareStalledAttach()
	tgt := s.NewTgtTarget()
	db := volume{"db", tgt.IQN, tgt.Portals[:1], tgt.LUN}
	writer := u.StartWriter(u.attachWhole(db))
	u.Link(1).Down()
	u.loseSettings(tgt.Disk)
	attach.start()
	u.Link(1).Up()
	writer.WaitForProgress()

	u.Link(1).Down()

	u.waitNoActivePath(tgt.Disk)
	u.Link(1).Up()
	u.waitQueueing(tgt.Disk, overridesOnly)
	attach.releaseUdev()
	attach.waitAndDetach()
	u.waitQueueing(tgt.Disk, "24 chk")
	tgt.Disk.CheckWrites(writer.Finish())
	u.waitHealthy("db")
	u.detach("db")
	// tgt itself keeps the sessions whose connections were lost while the link was down.
	equal(t, "what the host has left", u.Leftovers(tgt), nil)
}

// Neither lund nor its guard runs from the disk's return through the second outage, so only multipathd's configuration can keep the I/O.
func TestAMapThatRegainsADiskWithoutItsSettingsStillQueues(t *testing.T) {
	for name, spec := range map[string]lab.DiskSpec{
		"no built-in entry":            {Vendor: "EXAMPLE", Model: "Array"},
		"a built-in flush_on_last_del": {Vendor: "NETAPP", Model: "LUN C-Mode"},
	} {
		t.Run(name, func(t *testing.T) {
			s, u := begin(t)
			target, disk := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}}), s.NewDisk(spec)
			target.Map(1, disk)
			db := volumeOf("db", target, 1)
			writer := u.StartWriter(u.attachWhole(db))
			stopPortals(target)
			u.loseSettings(disk)
			u.stopWithGuard()
			startPortals(target)
			s.Until("the session", func() bool { return u.Sessions(target.IQN)[0].State == "LOGGED_IN" })
			u.Shell(`echo "0 0 1" > /sys/class/scsi_host/$(ls /sys/class/iscsi_host)/scan`)
			writer.WaitForProgress()

			stopPortals(target)
			u.deleteOnlyDisk(disk)

			contains(t, "the map's table", u.Must("dmsetup", "table", u.Maps()[disk.WWID].Device), "queue_if_no_path")
			startPortals(target)
			u.restart("lund")
			u.waitWhole(db, disk)
			u.waitQueueing(disk, "24 chk")
			disk.CheckWrites(writer.Finish())
			u.detach("db")
			u.CheckClean(target)
		})
	}
}

func TestOtherMapsKeepTheirQueueingThroughLundsOverrides(t *testing.T) {
	const builtIn = "12 chk"
	s, u := begin(t)
	theirs := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal3}})
	theirDevice := u.attachByHand(theirs, lab.CHAP{})
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	db, disk := volumeOf("db", target, 0), target.Disk(0)
	writer := u.StartWriter(u.attachWhole(db))
	u.waitQueueing(theirs.Disk(0), builtIn)
	stopPortals(target)

	u.loseSettings(disk)

	contains(t, "multipathd's configuration", u.Must("multipathd", "show", "config"), "no_path_retry 99999")
	u.waitQueueing(theirs.Disk(0), builtIn)
	if shown := u.Run("multipath", "-t"); strings.Contains(shown.Stdout+shown.Stderr, "lund.conf") {
		t.Errorf("multipath finds fault with the drop-in:\n%s", shown.Stderr)
	}
	// multipathd has no built-in entry for this one, which must not go on queueing.
	newDisk := s.NewDisk(lab.DiskSpec{Vendor: "EXAMPLE", Model: "Array"})
	theirs.Map(1, newDisk)
	u.Shell(`multipath -a "$1"; iscsiadm -m node -T "$2" --rescan`, newDisk.WWID, theirs.IQN)
	u.waitQueueing(newDisk, overridesOnly)
	startPortals(target)
	u.waitQueueing(disk, "24 chk")
	s.Until("the new map to stop queueing", func() bool {
		return !strings.Contains(u.Must("dmsetup", "table", u.Maps()[newDisk.WWID].Device), "queue_if_no_path")
	})
	_, loaded, _ := strings.Cut(u.Must("multipathd", "show", "config"), "overrides {")
	if loaded == "" || strings.Contains(loaded, "99999") || strings.Contains(loaded, theirs.Disk(0).WWID) {
		t.Errorf("multipathd's configuration ends in:\n%s", loaded)
	}
	writer.Finish()
	u.Must("lunctl", "adopt", "theirs", theirDevice)
	u.Must("lunctl", "adopt", "new", newDisk.WWID)
	u.detach("new")
	u.detachAdopted("theirs", theirs)
	u.proveAndDetach(db, target)
}

func TestGuardRestoresLostSettings(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	db, disk := volumeOf("db", target, 0), target.Disk(0)
	writer := u.StartWriter(u.attachWhole(db))
	u.leaveToGuard()
	stopPortals(target)
	u.loseSettings(disk)

	startPortals(target)

	u.waitQueueing(disk, "24 chk")
	writer.Finish()
	u.restart("lund")
	u.waitWhole(db, disk)
	u.proveAndDetach(db, target)
}
