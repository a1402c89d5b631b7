//go:build lab

package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// waitRefusingAll waits until lund has seen the other disk on every path.
func (u user) waitRefusingAll(name string, other *lab.Disk) {
	u.t.Helper()
	u.waitStatus(name, "refusing every path", func(s status) bool {
		for _, path := range s.Paths {
			if !strings.Contains(path.LastError, other.WWID) {
				return false
			}
		}
		return s.Health == "failed" && s.PathsUp == 0
	})
}

const misdirectedWrites = "writes may have gone to the wrong disk"

func (u user) checkNoMisdirectedWrites() {
	u.t.Helper()
	if journal := u.Journal("VOLUME=db"); strings.Contains(journal, misdirectedWrites) {
		u.t.Errorf("lund has raised a false alarm:\n%s", journal)
	}
}

// writeBlocks writes to a device in blocks of 4 KiB.
func (u user) writeBlocks(device string, count int) {
	u.t.Helper()
	u.Must("dd", "if=/dev/urandom", "of="+device, "bs=4096", fmt.Sprint("count=", count), "oflag=direct")
}

// sessionTimers lists the recovery_tmo of every session.
func (u user) sessionTimers() (timers []string) {
	for _, file := range u.Glob("/sys/class/iscsi_session/*/recovery_tmo") {
		timers = append(timers, strings.TrimSpace(file.Data))
	}
	return timers
}

// The outage is shorter than multipathd's fast_io_fail_tmo, within which the kernel would send its queued writes again.
func TestSwapDuringAConnectionResetTakesNoWrites(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	db, ours, theirs := volumeOf("db", target, 0), target.Disk(0), s.NewDisk(lab.DiskSpec{})
	untouched := theirs.Checksum()
	writer := u.StartWriter(u.attachWhole(db))

	target.SwapInAReset(0, theirs)

	u.waitRefusingAll("db", theirs)
	equal(t, "the other disk's checksum", theirs.Checksum(), untouched)
	target.Map(0, ours)
	u.Must("lunctl", "repair")
	u.waitWhole(db, ours)
	writer.Finish()
	u.proveAndDetach(db, target)
}

func TestSwapWhileLundIsStoppedTakesNoWrites(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}, LUNs: []int{0, 1}})
	db, ours, theirs := volumeOf("db", target, 0), target.Disk(0), s.NewDisk(lab.DiskSpec{})
	untouched := theirs.Checksum()
	writer := u.StartWriter(u.attachWhole(db))
	neighbour := u.StartWriter(u.attachWhole(volumeOf("neighbour", target, 1)))
	u.leaveToGuard()

	stopPortals(target)
	u.waitNoActivePath(ours)
	target.Map(0, theirs)
	startPortals(target)

	// The paths of the LUN that has not changed come back without lund.
	neighbour.Finish()
	s.Until("both paths to the other disk to be dealt with", func() bool {
		return theirs.Checksum() != untouched || strings.Count(u.Journal("--unit=lund-guard"), "another disk") >= 2
	})
	equal(t, "the other disk's checksum", theirs.Checksum(), untouched)

	u.restart("lund")
	u.waitRefusingAll("db", theirs)
	equal(t, "the guard", u.Run("systemctl", "is-active", "lund-guard").Stdout, "inactive\n")
	u.checkNoMisdirectedWrites()
	equal(t, "the other disk's checksum", theirs.Checksum(), untouched)
	target.Map(0, ours)
	u.Must("lunctl", "repair")
	u.waitWhole(db, ours)
	writer.Finish()
	u.detach("neighbour")
	u.proveAndDetach(db, target)
}

// swapUnseen swaps LUN 0 in a connection reset that neither the service nor multipathd sees. multipathd stays frozen.
// meanwhile runs once the connections are back, before the service does.
func (u user) swapUnseen(service string, target *lab.Target, theirs *lab.Disk, meanwhile func()) (thawMultipathd func()) {
	u.t.Helper()
	const ports = "/sys/class/iscsi_connection/*/local_port"
	thawMultipathd = func() { u.Must("systemctl", "kill", "--signal=CONT", "multipathd") }
	u.scene.Defer(thawMultipathd)
	// An ordinary outage comes first. The checks that follow an attach are then over, and cannot find the swap by chance.
	ours := target.Disk(0)
	u.writeBlocks("/dev/lund/db", 8) // which must not count as misdirected
	stopPortals(target)
	u.waitNoActivePath(ours)
	startPortals(target)
	u.scene.Until("every path to be back", func() bool { return u.failedPaths(u.Maps()[ours.WWID]) == 0 })
	u.Must("udevadm", "settle")
	before := u.Glob(ports)
	u.Must("systemctl", "kill", "--signal=STOP", service, "multipathd")
	target.SwapInAReset(0, theirs)
	u.scene.Until("a new connection on every session", func() bool {
		isOld := func(port lab.File) bool { return slices.Contains(before, port) }
		isDown := func(s lab.Session) bool { return s.State != "LOGGED_IN" }
		now := u.Glob(ports)
		return len(now) == len(before) && !slices.ContainsFunc(now, isOld) && !slices.ContainsFunc(u.Sessions(target.IQN), isDown)
	})
	meanwhile()
	u.Must("systemctl", "kill", "--signal=CONT", service)
	return thawMultipathd
}

// No I/O fails on an idle volume, so its paths stay in use through the reset.
func TestSwapInAResetThatLundMissedIsFoundWithoutAPeriodicCheck(t *testing.T) {
	s, u := begin(t)
	u.configure(`check_interval = "1h"`)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	db, ours, theirs := volumeOf("db", target, 0), target.Disk(0), s.NewDisk(lab.DiskSpec{})
	u.attachWhole(db)

	thawMultipathd := u.swapUnseen("lund", target, theirs, func() {})

	u.waitRefusingAll("db", theirs)
	u.checkNoMisdirectedWrites()
	thawMultipathd()
	target.Map(0, ours)
	u.Must("lunctl", "repair")
	u.waitWhole(db, ours)
	u.proveAndDetach(db, target)
}

// No initiator can see this swap in time.
func TestWritesAfterASwapWithoutNoticeAreReported(t *testing.T) {
	s, u := begin(t)
	u.configure(`check_interval = "1h"`)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	db, ours, theirs := volumeOf("db", target, 0), target.Disk(0), s.NewDisk(lab.DiskSpec{})
	u.writeBlocks(u.attachWhole(db), 5)
	u.Must("udevadm", "settle")
	u.Must("lunctl", "resize", "db") // which waits for the target to confirm the WWID
	u.Must("systemctl", "kill", "--signal=STOP", "lund")

	target.Map(0, theirs)
	u.writeBlocks(db.device(), 3)

	u.Must("systemctl", "kill", "--signal=CONT", "lund")
	u.Run("lunctl", "repair", "db")
	u.waitRefusingAll("db", theirs)
	u.waitJournal(misdirectedWrites, "VOLUME=db", "BYTES=12288")
	target.Map(0, ours)
	u.Must("lunctl", "repair")
	u.waitWhole(db, ours)
	u.proveAndDetach(db, target)
}

func TestSwapInAResetThatTheGuardMissedIsFound(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	db, ours, theirs := volumeOf("db", target, 0), target.Disk(0), s.NewDisk(lab.DiskSpec{})
	u.attachWhole(db)
	u.leaveToGuard()

	thawMultipathd := u.swapUnseen("lund-guard", target, theirs, func() { u.writeBlocks(db.device(), 1) })
	thawMultipathd()

	s.Until("both paths to be refused", func() bool { return strings.Count(u.Journal("--unit=lund-guard"), "another disk") >= 2 })
	u.waitJournal(misdirectedWrites, "VOLUME=db", "BYTES=4096")
	u.waitNoActivePath(ours)
	target.Map(0, ours)
	u.restart("lund")
	u.waitWhole(db, ours)
	u.proveAndDetach(db, target)
}

func TestSwapAcrossARestartOfMultipathdTakesNoWrites(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	db, ours, theirs := volumeOf("db", target, 0), target.Disk(0), s.NewDisk(lab.DiskSpec{})
	untouched := theirs.Checksum()
	writer := u.StartWriter(u.attachWhole(db))

	stopPortals(target)
	u.waitNoActivePath(ours)
	u.restart("multipathd")
	target.Map(0, theirs)
	startPortals(target)

	u.waitRefusingAll("db", theirs)
	u.checkNoMisdirectedWrites()
	equal(t, "the other disk's checksum", theirs.Checksum(), untouched)
	target.Map(0, ours)
	u.Must("lunctl", "repair")
	u.waitWhole(db, ours)
	writer.Finish()
	u.proveAndDetach(db, target)
}

// lund is frozen while the other paths return, so that multipathd is sure to see them before lund has read their WWID.
func TestPathsThatReturnAfterASwapWasSeenTakeNoWritesAtAReload(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db, ours, theirs := volumeOf("db", target, 0), target.Disk(0), s.NewDisk(lab.DiskSpec{})
	untouched := theirs.Checksum()
	writer := u.StartWriter(u.attachWhole(db))
	stopPortals(target)
	u.waitNoActivePath(ours)
	target.Map(0, theirs)
	target.StartPortal(lab.Portal1)
	s.Until("the first path's disk to be deleted", func() bool { return u.Sessions(target.IQN)[0].Disks[0] == "" })

	u.Must("systemctl", "kill", "--signal=STOP", "lund")
	target.StartPortal(lab.Portal2)
	target.StartPortal(lab.Portal3)
	s.Until("every session", func() bool {
		return !slices.ContainsFunc(u.Sessions(target.IQN), func(s lab.Session) bool { return s.State != "LOGGED_IN" })
	})
	u.Must("multipathd", "reconfigure")
	u.restart("multipathd")
	u.Must("systemctl", "kill", "--signal=CONT", "lund")

	u.waitRefusingAll("db", theirs)
	equal(t, "the other disk's checksum", theirs.Checksum(), untouched)
	target.Map(0, ours)
	u.Must("lunctl", "repair")
	u.waitWhole(db, ours)
	writer.Finish()
	u.proveAndDetach(db, target)
}

func TestBorrowedSessionFailsFastOnlyWhileItServesLundAlone(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	db := volumeOf("db", target, 0)
	waitTimer := func(want string) {
		s.Until("a recovery_tmo of "+want, func() bool { return strings.Join(u.sessionTimers(), " ") == want })
	}
	u.loginByHand(target.IQN, lab.Portal1)
	u.attachWhole(db)
	waitTimer("0")

	// lund is frozen, so it cannot be putting the timer back.
	u.Must("systemctl", "kill", "--signal=STOP", "lund")
	u.Must("multipathd", "reconfigure")
	u.Must("multipathd", "reload", "map", target.Disk(0).WWID)
	timers := u.sessionTimers()
	u.Must("systemctl", "kill", "--signal=CONT", "lund")
	equal(t, "the timer after a reload", timers, []string{"0"})

	target.Map(1, s.NewDisk(lab.DiskSpec{}))
	u.Must("iscsiadm", "-m", "session", "--rescan")
	waitTimer("5")
	u.detach("db")
	equal(t, "the timer after the detach", u.sessionTimers(), []string{"5"})
}

// A session that also serves somebody else's disk keeps its recovery_tmo, and with it the queued writes.
func TestSwapOnASharedSessionTakesNoWrites(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}, LUNs: []int{1, 2}})
	db, ours, theirs := volumeOf("db", target, 1), target.Disk(1), s.NewDisk(lab.DiskSpec{})
	untouched := theirs.Checksum()
	for _, portal := range target.Portals {
		u.loginByHand(target.IQN, portal)
	}
	writer := u.StartWriter(u.attachWhole(db))
	equal(t, "the timers", u.sessionTimers(), []string{"5", "5"})

	target.SwapInAReset(1, theirs)

	u.waitRefusingAll("db", theirs)
	equal(t, "the other disk's checksum", theirs.Checksum(), untouched)
	target.Map(1, ours)
	u.Must("lunctl", "repair")
	u.waitWhole(db, ours)
	writer.Finish()
	u.CheckIO(db.device(), ours)
	u.detach("db")
	equal(t, "the administrator's sessions", u.sessionPortals(target.IQN), target.Portals)
}

// A rescan by hand puts a stray disk on lund's own sessions. Nothing scans those when they return, so the guard must.
func TestSwapOnASharedSessionWhileLundIsStoppedTakesNoWrites(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}, LUNs: []int{1, 2, 3}})
	db, ours, theirs := volumeOf("db", target, 1), target.Disk(1), s.NewDisk(lab.DiskSpec{})
	untouched := theirs.Checksum()
	writer := u.StartWriter(u.attachWhole(db))
	neighbour := u.StartWriter(u.attachWhole(volumeOf("neighbour", target, 2)))
	u.Must("iscsiadm", "-m", "session", "--rescan")
	s.Until("the session to keep its I/O", func() bool { return slices.Equal(u.sessionTimers(), []string{"5"}) })
	u.leaveToGuard()

	target.SwapInAReset(1, theirs)

	neighbour.Finish()
	s.Until("the guard to refuse the other disk", func() bool {
		return theirs.Checksum() != untouched || strings.Contains(u.Journal("--unit=lund-guard"), "another disk")
	})
	equal(t, "the other disk's checksum", theirs.Checksum(), untouched)
	u.restart("lund")
	u.waitRefusingAll("db", theirs)
	target.Map(1, ours)
	u.Must("lunctl", "repair")
	u.waitWhole(db, ours)
	writer.Finish()
	equal(t, "the other disk's checksum", theirs.Checksum(), untouched)
	u.Shell(`echo 1 >"/sys/block/$1/device/delete"`, u.Sessions(target.IQN)[0].Disks[3])
	u.detach("neighbour")
	u.proveAndDetach(db, target)
}

func TestGuardRegainsADiskThatLundDeletedBeforeItStopped(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}, LUNs: []int{1, 2}})
	db := volumeOf("db", target, 1)
	writer := u.StartWriter(u.attachWhole(db, "--exclusive"))
	u.Must("iscsiadm", "-m", "session", "--rescan")
	s.Until("the session to keep its I/O", func() bool { return slices.Equal(u.sessionTimers(), []string{"5"}) })
	stopPortals(target)
	s.Until("the disk to be deleted", func() bool { return u.Sessions(target.IQN)[0].Disks[1] == "" })
	u.leaveToGuard()

	startPortals(target)

	writer.Finish()
	u.Shell(`echo 1 >"/sys/block/$1/device/delete"`, u.Sessions(target.IQN)[0].Disks[2])
	s.Until("the session to fail fast again", func() bool { return slices.Equal(u.sessionTimers(), []string{"0"}) })
	u.Must("systemctl", "stop", "lund-guard")
	equal(t, "the timer once nobody keeps it", u.sessionTimers(), []string{"5"})
	u.restart("lund")
	u.waitWhole(db, target.Disk(1))
	u.proveAndDetach(db, target)
}
