//go:build lab

package scenarios

import (
	"fmt"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

func TestStaleDiskIsReplacedOnceUnused(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}, LUNs: []int{1, 2}})
	db := volumeOf("db", target, 1)
	u.attachWhole(volumeOf("keeper", target, 2))
	u.Shell(`for host in /sys/class/iscsi_host/*; do echo 0 0 1 >"/sys/class/scsi_host/${host##*/}/scan"; done; udevadm settle`)
	sessions := u.Sessions(target.IQN)
	holder := u.Start("sh", "-c", `exec 3<"/dev/$0" 4<"/dev/$1"; echo open; exec sleep infinity`, sessions[0].Disks[1], sessions[1].Disks[1])
	holder.WaitForOutput("open")
	fresh := s.NewDisk(lab.DiskSpec{Size: 2 * lab.DefaultSize})
	target.Map(1, fresh)

	refused(t, u.tryAttach(db, "--timeout", "20s"), "Busy", "sleep")
	equal(t, "the disks in use", u.Sessions(target.IQN), sessions)

	holder.Stop(syscall.SIGTERM)
	u.attachWhole(db)

	equal(t, "the WWID", u.status("db").WWID, fresh.WWID)
	equal(t, "the size", u.number("blockdev", "--getsize64", db.device()), fresh.Size)
	u.detach("keeper")
	u.proveAndDetach(db, target)
}

func TestPathsThatReturnToAnotherDiskCarryNoWrites(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db, ours, theirs := volumeOf("db", target, 0), target.Disk(0), s.NewDisk(lab.DiskSpec{})
	untouched := theirs.Checksum()
	writer := u.StartWriter(u.attachWhole(db, "--ride-out", "30s"))

	stopPortals(target)
	u.waitOutage("db", "I/O is held")
	target.Map(0, theirs)
	startPortals(target)

	got := u.waitStatus("db", "refusing every path", func(s status) bool {
		for _, path := range s.Paths {
			if !strings.Contains(path.LastError, theirs.WWID) {
				return false
			}
		}
		return s.summary() == "failed 0/3"
	})
	contains(t, "the reason", got.Reason, ours.WWID, theirs.WWID)
	equal(t, "the other disk's checksum", theirs.Checksum(), untouched)

	target.Map(0, ours)
	u.Must("lunctl", "repair")
	u.waitWhole(db, ours)
	writer.WaitForProgress()
	writer.Stop()
	u.proveAndDetach(db, target)
}

func TestLUNSwappedUnderLiveSessionsIsNoticed(t *testing.T) {
	s, u := begin(t)
	u.configure(`check_interval = "3s"`)
	target := s.NewTarget(lab.TargetSpec{})
	theirs := s.NewDisk(lab.DiskSpec{})
	untouched := theirs.Checksum()
	u.attachWhole(volumeOf("db", target, 0))

	target.Map(0, theirs)

	contains(t, "the reason", u.waitFor("db", "failed 0/3").Reason, theirs.WWID)
	u.detach("db", "--force")
	u.CheckClean(target)
	equal(t, "the other disk's checksum", theirs.Checksum(), untouched)
}

func TestLUNSwappedUnderLiveSessionsIsCaughtByTheArraysNotice(t *testing.T) {
	s, u := begin(t)
	u.configure(`check_interval = "1h"`)
	target := s.NewTarget(lab.TargetSpec{LUNs: []int{0, 1}})
	theirs := s.NewDisk(lab.DiskSpec{})
	u.attachWhole(volumeOf("db", target, 0))
	neighbour := u.attachWhole(volumeOf("neighbour", target, 1))

	target.Map(0, theirs)
	u.CheckIO(neighbour, target.Disk(1)) // LIO gives the notice with the next command to any other LUN

	contains(t, "the reason", u.waitFor("db", "failed 0/3").Reason, theirs.WWID)
	u.waitFor("neighbour", "healthy 3/3")
	u.detach("db", "--force")
	u.detach("neighbour")
	u.CheckClean(target)
}

func TestTwoTargetsWithOneWWIDAreNotMerged(t *testing.T) {
	s, u := begin(t)
	target, other := s.NewTarget(lab.TargetSpec{}), s.NewTarget(lab.TargetSpec{LUNs: []int{}})
	db, disk := volumeOf("db", target, 0), target.Disk(0)
	twin := s.NewDisk(lab.DiskSpec{Serial: disk.Serial})
	other.Map(0, twin)
	untouched := twin.Checksum()
	writer := u.StartWriter(u.attachWhole(db))
	dm := u.Maps()

	refused(t, u.tryAttach(volumeOf("twin", other, 0)), "Conflict", disk.WWID, "db")

	writer.Finish()
	equal(t, "maps", u.Maps(), dm)
	equal(t, "sessions with the twin", u.Sessions(other.IQN), nil)
	equal(t, "the twin's checksum", twin.Checksum(), untouched)
	u.proveAndDetach(db, target)
}

func TestATwinIsKeptFromMultipathdHoweverLateLundIs(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	other := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal2}, LUNs: []int{}})
	db, twin := volumeOf("db", target, 0), s.NewDisk(lab.DiskSpec{Serial: target.Disk(0).Serial})
	other.Map(0, twin)
	untouched := twin.Checksum()
	writer := u.StartWriter(u.attachWhole(db))
	u.waitRideOut("db", "120s")
	dm := u.Maps()
	// Long enough a scan to stop lund in it.
	u.Link(2).Delay(time.Second)

	attach := u.Start(volumeOf("twin", other, 0).attachCommand()...)
	s.Until("the scan", func() bool { return strings.Count(u.Journal("_TRANSPORT=kernel"), "Direct-Access") == 2 })
	u.Must("systemctl", "kill", "--signal=STOP", "lund")
	u.Link(2).Delay(0)
	s.Until("udev to wait, or multipathd to act", func() bool { return u.Run("pgrep", "lund-wait").Code == 0 || !reflect.DeepEqual(u.Maps(), dm) })
	u.Must("multipathd", "reconfigure")
	equal(t, "maps while lund is stopped", u.Maps(), dm)
	u.Must("systemctl", "kill", "--signal=KILL", "lund")
	attach.Wait()

	s.Until("the twin to be gone", func() bool { return len(u.Sessions(other.IQN)) == 0 })
	u.Must("udevadm", "settle")
	writer.Finish()
	equal(t, "maps", u.Maps(), dm)
	equal(t, "the twin's checksum", twin.Checksum(), untouched)
	u.proveAndDetach(db, target)
	u.CheckClean(other)
}

func TestATwinIsDeletedIfLundStaysAway(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	other := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal2}, LUNs: []int{}})
	db, twin := volumeOf("db", target, 0), s.NewDisk(lab.DiskSpec{Serial: target.Disk(0).Serial})
	other.Map(0, twin)
	untouched := twin.Checksum()
	writer := u.StartWriter(u.attachWhole(db))
	dm := u.Maps()
	// Long enough a scan to stop lund in it.
	u.Link(2).Delay(time.Second)
	attach := u.Start(volumeOf("twin", other, 0).attachCommand()...)
	s.Until("the scan", func() bool { return strings.Count(u.Journal("_TRANSPORT=kernel"), "Direct-Access") == 2 })
	u.Must("systemctl", "kill", "--signal=STOP", "lund")
	u.Link(2).Delay(0)
	s.Until("udev to wait", func() bool { return u.Run("pgrep", "lund-wait").Code == 0 })

	// Masked, it can be neither restarted nor activated.
	comeBack := func() {
		u.Must("systemctl", "unmask", "--runtime", "lund")
		u.restart("lund")
	}
	s.Defer(comeBack)
	pid := u.daemonPID()
	u.Must("systemctl", "mask", "--runtime", "lund")
	u.Must("kill", "-KILL", pid)
	u.StartCommand(lab.Command{Args: []string{"udevadm", "settle"}, Timeout: 3 * time.Minute}).Wait()

	equal(t, "lund has looked at the twin", strings.Contains(u.Journal("--unit=lund"), "twin: attach failed"), false)
	equal(t, "the twin's disks", len(u.Sessions(other.IQN)[0].Disks), 0)
	equal(t, "maps", u.Maps(), dm)
	comeBack()
	attach.Wait()
	s.Until("the twin's session to be gone", func() bool { return len(u.Sessions(other.IQN)) == 0 })
	writer.Finish()
	equal(t, "the twin's checksum", twin.Checksum(), untouched)
	u.proveAndDetach(db, target)
	u.CheckClean(other)
}

func TestLatePathToAnotherDiskNeverJoins(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	miswired := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal3}})
	db, theirs := volumeOf("db", target, 0), miswired.Disk(0)
	untouched := theirs.Checksum()
	u.Link(3).Down()
	writer := u.StartWriter(u.attach(db, "--extra-path", fmt.Sprintf("portal=%s,target=%s", lab.Portal3, miswired.IQN)))

	u.Link(3).Up()

	u.waitStatus("db", "refusing the path", func(s status) bool {
		return s.summary() == "degraded 2/3" && strings.Contains(s.Reason, theirs.WWID)
	})
	writer.Finish()
	equal(t, "paths in the map", len(u.Maps()[target.Disk(0).WWID].Disks), 2)
	equal(t, "the other disk's checksum", theirs.Checksum(), untouched)
	u.proveAndDetach(db, target)
	u.CheckClean(miswired)
}
