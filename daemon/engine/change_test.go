package engine_test

import (
	"slices"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host/hosttest"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

// underIO runs a call, and fails if a LUN's map ever has fewer active paths than floor.
func (w *world) underIO(floor int, call func() error, luns ...uint64) error {
	w.t.Helper()
	for _, lun := range luns {
		w.Use(w.mapOf(lun).Device, "a writer")
	}
	for result := w.meanwhile(call); ; time.Sleep(5 * time.Millisecond) {
		for _, lun := range luns {
			active := 0
			for _, path := range w.mapOf(lun).Paths {
				if path.Active {
					active++
				}
			}
			w.check(active >= floor, "LUN %d was down to %d paths", lun, active)
		}
		select {
		case err := <-result:
			return err
		default:
		}
	}
}

func (w *world) portalsInUse() (portals []volume.Portal) {
	all, _ := w.eye.Sessions("")
	for _, s := range all {
		portals = append(portals, s.Portal)
	}
	slices.SortFunc(portals, func(a, b volume.Portal) int { return a.Address().Compare(b.Address()) })
	return portals
}

func TestMoveAddsBeforeItDrains(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.ok(w.underIO(2, func() error { return w.update("v0", volume.Change{Portals: &[]volume.Portal{p2, p3}}) }, 0))
		w.check(slices.Equal(w.portalsInUse(), []volume.Portal{p2, p3}), "sessions to %v", w.portalsInUse())
		w.check(len(w.becomes(0, "v0", volume.Healthy, 2).Paths) == 2, "an old path is still listed")
	})
}

func TestUpdateThatCannotWorkIsTakenBack(t *testing.T) {
	move := volume.Change{Portals: &[]volume.Portal{p2, p3}, Labels: &map[string]string{"a": "b"}}
	for name, c := range map[string]struct {
		stage  func(*world)
		change volume.Change
		want   volume.Kind
	}{
		"silent portal":   {func(w *world) { w.SetPortal(p3, array.Silent) }, move, volume.Unreachable},
		"another disk":    {func(w *world) { w.SetLUN(iqn, 0, disk(7), p3) }, move, volume.WrongDisk},
		"wrong secret":    {func(w *world) { w.SetCHAP(iqn, oldCHAP) }, volume.Change{CHAP: &newCHAP}, volume.AuthenticationFailed},
		"no portals":      {func(*world) {}, volume.Change{Portals: &[]volume.Portal{}}, volume.InvalidArgs},
		"neighbour's LUN": {func(w *world) { w.attach(spec(1, p1)) }, volume.Change{ExtraPaths: &[]volume.ExtraPath{{Portal: p3, Target: iqn, LUN: 1}}}, volume.Conflict},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.attach(spec(0, p1, p2))
				c.stage(w)
				w.settle()
				before := w.Contents()
				w.fails(w.underIO(2, func() error { return w.update("v0", c.change) }, 0), c.want)
				w.holds(before)
				s := w.becomes(0, "v0", volume.Healthy, 2)
				w.check(slices.Equal(s.Portals, []volume.Portal{p1, p2}) && len(s.Labels) == 0, "got %+v", s)
			})
		})
	}
}

func TestUpdateNeverDrainsTheOnlyWorkingPath(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.SetPortal(p2, array.Silent)
		w.fails(w.underIO(1, func() error { return w.update("v0", volume.Change{Portals: &[]volume.Portal{p2}}) }, 0), volume.Unreachable)
		w.becomes(0, "v0", volume.Degraded, 1)
	})
}

func TestCredentialsRotateForAllVolumesOnTheSessions(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetCHAP(iqn, oldCHAP)
		w.SetPortal(p3, array.Silent)
		for lun := range uint64(2) {
			s := spec(lun, p1, p2, p3)
			s.CHAP = oldCHAP
			w.attach(s)
		}
		time.Sleep(time.Minute)
		old := w.sessions()
		w.SetCHAP(iqn, newCHAP)
		w.ok(w.underIO(2, func() error { return w.update("v0", volume.Change{CHAP: &newCHAP}) }, 0, 1))
		now := w.sessions()
		w.check(len(now) == 2 && now[0] > old[1], "sessions %v became %v", old, now)

		// Only the new secret can get through an outage.
		w.setAll(array.Silent)
		time.Sleep(time.Minute)
		w.setAll(array.Serving)
		w.becomes(10*time.Second, "v0", volume.Healthy, 3)
		w.becomes(10*time.Second, "v1", volume.Healthy, 3)
	})
}

func TestNewCredentialsRescueAVolumeThatIsLockedOut(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.Use(w.device("v0"), "postgres")
		w.setAll(array.Silent)
		w.SetCHAP(iqn, newCHAP)
		w.setAll(array.Serving)
		time.Sleep(time.Minute)
		w.fails(w.update("v0", volume.Change{CHAP: &oldCHAP}), volume.AuthenticationFailed)
		w.ok(w.update("v0", volume.Change{CHAP: &newCHAP}))
		w.becomes(time.Second, "v0", volume.Healthy, 2)
		w.check(len(w.sessions()) == 2, "sessions: %v", w.sessions())
	})
}

func TestNewCredentialsLeaveABorrowedSessionsDisk(t *testing.T) {
	inWorld(t, func(w *world) {
		w.AdminLogin(iqn, p1)
		w.attach(spec(0, p1))
		w.ok(w.underIO(1, func() error { return w.update("v0", volume.Change{CHAP: &newCHAP}) }, 0))
		w.check(w.Count("RemoveDisk") == 0, "removed the disk that both paths share")
	})
}

func TestPortalReplacementWaitsForTheNewPortal(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.SetPortal(p3, array.Silent)
		w.configure(func(s *volume.Settings) { s.Replacements = map[volume.Portal]volume.Portal{p1: p3} })
		time.Sleep(time.Hour)
		w.restart()
		time.Sleep(time.Hour)
		w.check(slices.Equal(w.portalsInUse(), []volume.Portal{p1, p2}), "sessions to %v", w.portalsInUse())
		w.SetPortal(p3, array.Serving)
		w.settle()
		w.check(slices.Equal(w.portalsInUse(), []volume.Portal{p2, p3}), "sessions to %v", w.portalsInUse())
	})
}

func TestResize(t *testing.T) {
	inWorld(t, func(w *world) {
		resizeTo := func(size uint64, portals ...volume.Portal) (uint64, error) {
			w.SetLUN(iqn, 0, hosttest.LUN{WWID: disk(0).WWID, Size: size}, portals...)
			return w.resize("v0")
		}
		w.attach(spec(0, p1, p2, p3))
		w.Use(w.device("v0"), "postgres")
		w.SetPortal(p3, array.Silent)
		size, err := resizeTo(2 * gib)
		w.ok(err)
		w.check(size == 2*gib && w.mapOf(0).Size == size, "size %d, map %d", size, w.mapOf(0).Size)

		w.SetPortal(p3, array.Serving)
		w.becomes(5*time.Second, "v0", volume.Healthy, 3)

		_, err = resizeTo(gib)
		w.fails(err, volume.WrongDisk, "shrunk")
		_, err = resizeTo(2 * gib)
		w.ok(err)
		_, err = resizeTo(3*gib, p1)
		w.fails(err, volume.Failed, "disagree")
		w.settle()
		w.check(w.mapOf(0).Size == 2*gib, "map %d", w.mapOf(0).Size)

		_, err = w.resize("other")
		w.fails(err, volume.NotFound)
	})
}

func TestNewPathOfAGrownLUNJoins(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetPortal(p2, array.Refusing)
		w.configure(func(s *volume.Settings) { s.CheckInterval = time.Hour })
		w.attach(spec(0, p1, p2))
		w.SetLUN(iqn, 0, hosttest.LUN{WWID: disk(0).WWID, Size: 2 * gib})
		w.SetPortal(p2, array.Serving)
		w.check(w.becomes(10*time.Second, "v0", volume.Healthy, 2).Size == 2*gib, "the map did not grow")
	})
}

func TestUnprovenUpdateIsTakenBackAfterACrashToo(t *testing.T) {
	for _, crash := range []func(*world){(*world).restart, (*world).powerCut} {
		inWorld(t, func(w *world) {
			s := spec(0, p1, p2)
			s.Persistent = true
			w.attach(s)
			w.SetPortal(p3, array.Silent)
			w.meanwhile(func() error { return w.update("v0", volume.Change{Portals: &[]volume.Portal{p3}}) })
			time.Sleep(time.Second)
			crash(w)
			w.settle()
			w.becomes(0, "v0", volume.Healthy, 2)
		})
	}
}

func TestNewCredentialsSpareAnotherAccount(t *testing.T) {
	inWorld(t, func(w *world) {
		mine, theirs := spec(0, p1), spec(1, p1)
		mine.CHAP, theirs.CHAP = oldCHAP, volume.CHAP{User: "another", Secret: "their-secret"}
		w.attach(mine)
		w.attach(theirs)
		w.ok(w.update("v0", volume.Change{CHAP: &newCHAP}))
		w.check(w.stored()[1].Spec.CHAP == theirs.CHAP, "another account's credentials were replaced")
	})
}

func TestResizeReturnsADeviceAlthoughMultipathdDropsTheMapMeanwhile(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.SetLUN(iqn, 0, hosttest.LUN{WWID: disk(0).WWID, Size: 2 * gib})
		w.AdminFlush(disk(0).WWID)

		size, err := w.resize("v0")

		w.check(err == nil && size == 2*gib && w.device("v0") != "", "got %d, %v, and a link to %q", size, err, w.device("v0"))
	})
}

func TestResizeWaitsForADiskOutsideTheMapToLearnTheSize(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.SetPortal(p2, array.Refusing)
		w.SetLUN(iqn, 0, hosttest.LUN{WWID: disk(0).WWID, Size: 2 * gib})
		w.AdminFlush(disk(0).WWID)
		time.Sleep(time.Minute)
		w.Lag("Rescan", 20*time.Second)
		w.SetPortal(p2, array.Serving)
		time.Sleep(10 * time.Second)

		_, err := w.resize("v0")

		w.check(err == nil && w.diskAt(p2, 0).Size == 2*gib, "got %v, and %+v", err, w.diskAt(p2, 0))
	})
}
