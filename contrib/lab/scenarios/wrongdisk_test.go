//go:build lab

package scenarios

import (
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
	u.stop("lund")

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
	equal(t, "the other disk's checksum", theirs.Checksum(), untouched)
	target.Map(0, ours)
	u.Must("lunctl", "repair")
	u.waitWhole(db, ours)
	writer.Finish()
	u.detach("neighbour")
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

	u.Must("multipathd", "reconfigure")
	u.Must("multipathd", "reload", "map", target.Disk(0).WWID)
	waitTimer("0")

	target.Map(1, s.NewDisk(lab.DiskSpec{}))
	u.Must("iscsiadm", "-m", "session", "--rescan")
	waitTimer("5")
	u.detach("db")
	equal(t, "the timer after the detach", u.sessionTimers(), []string{"5"})
}
