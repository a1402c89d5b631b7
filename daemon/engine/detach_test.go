package engine_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/hosttest"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

func TestDetachOfAVolumeInUseIsBusyAndChangesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.settle()
		before := w.Contents()
		for _, device := range []string{w.device("v0"), "sd1"} {
			w.Use(device, "postgres (pid 7)")
			w.fails(w.detach("v0"), volume.Busy, "postgres (pid 7)")
			w.Use(device, "")
			w.settle()
			w.holds(before)
			w.becomes(0, "v0", volume.Healthy, 2)
		}
	})
}

func TestVolumeOpenedAtAnyMomentOfADetachIsKeptWhole(t *testing.T) {
	for delay := time.Duration(0); delay < 60*time.Millisecond; delay += 3 * time.Millisecond {
		inWorld(t, func(w *world) {
			w.attach(spec(0, p1, p2))
			result := w.meanwhile(func() error { return w.detach("v0") })
			time.Sleep(delay)
			if w.device("v0") == "" {
				w.ok(<-result)
				return
			}
			w.Use(w.device("v0"), "postgres")
			if err := <-result; err != nil {
				w.fails(err, volume.Busy, "postgres")
				w.becomes(time.Second, "v0", volume.Healthy, 2)
			}
		})
	}
}

func TestDetachThatCannotFlushKeepsTheVolume(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.setAll(array.Silent)
		w.fails(w.detach("v0"), volume.Unreachable, "force")
		w.Use(w.device("v0"), "udev")
		w.fails(w.detach("v0"), volume.Busy, "udev", "no path can flush", "force")
		w.Use(w.device("v0"), "")
		w.check(w.status("v0").State == volume.Attached && len(w.stored()) == 1, "the volume was not kept")
		w.ok(w.force("v0"))
		w.clean()
		w.check(strings.Contains(w.journal(), "writes may be lost"), "the loss was not logged")
	})
}

func TestIdleVolumeWhoseDiskIsGoneDetachesWithNoFlush(t *testing.T) {
	for _, now := range []hosttest.LUN{{}, disk(5)} {
		inWorld(t, func(w *world) {
			w.attach(spec(0, p1, p2))
			w.SetLUN(iqn, 0, now)
			w.ok(w.detach("v0"))
			w.check(w.Count("Flush") == 0, "flushed to a LUN that is not the volume")
			w.clean()
		})
	}
}

func TestForcedDetachOfAnOpenVolume(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		device := w.device("v0")
		w.Use(device, "postgres")
		w.setAll(array.Silent)
		start := time.Now()
		w.ok(w.force("v0"))
		w.check(time.Since(start) < 30*time.Second, "took %s", time.Since(start))
		w.check(len(w.sessions()) == 0 && w.mapOf(0).Failed, "left: %v", w.Contents())

		// The old user must never find its device working again.
		w.setAll(array.Serving)
		w.fails(w.try(spec(0, p1, p2), atLeast(1)), volume.Busy, "forced detach")
		w.Use(device, "")
		w.clean()
		w.attach(spec(0, p1, p2))
	})
}

func TestDetachCancelsAnAttachAndWaitsForItsLogin(t *testing.T) {
	for _, restart := range []bool{false, true} {
		inWorld(t, func(w *world) {
			w.setAll(array.Stalling)
			attach := w.meanwhile(func() error { return w.try(spec(0, p1, p2), atLeast(1)) })
			time.Sleep(time.Second)
			if restart {
				w.restart()
			}
			w.ok(w.detach("v0"))
			w.check(<-attach != nil, "the attach succeeded")
			w.clean()
			w.check(w.eye.PendingLogins() == nil, "a login is still under way")
		})
	}
}

func TestDetachWaitsForALoginThatOutlivedIscsid(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetPortal(p2, array.Stalling)
		w.attach(spec(0, p1, p2))
		w.RestartIscsid()

		w.ok(w.detach("v0"))

		w.check(w.eye.PendingLogins() == nil, "a login is still under way")
		w.clean()
	})
}

func TestDetachAtAnyMomentOfAnAttachLeavesNothing(t *testing.T) {
	for delay := time.Duration(0); delay < 1500*time.Millisecond; delay += 7 * time.Millisecond {
		inWorld(t, func(w *world) {
			w.meanwhile(func() error { return w.try(spec(0, p1, p2), atLeast(1)) })
			time.Sleep(delay)
			w.ok(w.detach("v0"))
			w.clean()
			w.check(w.Count("Scan") == w.Count("RemoveDisk"), "a scan was overtaken by the logout")
		})
	}
}

func TestAttachDuringADetachStartsAfresh(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetPortal(p2, array.Stalling)
		w.attach(spec(0, p1, p2))
		detach := w.meanwhile(func() error { return w.detach("v0") })
		time.Sleep(time.Second)
		other := spec(1, p1)
		other.Name = "v0"
		w.check(w.attach(other).WWID == disk(1).WWID, "got the old disk")
		w.ok(<-detach)
	})
}

func TestWhatTheAdministratorMadeStays(t *testing.T) {
	for name, stage := range map[string]func(*world){
		"a session":             func(w *world) { w.AdminLogin(iqn, p1) },
		"a session and the LUN": func(w *world) { w.AdminLogin(iqn, p1, 0, 1) },
		"a map": func(w *world) {
			w.AdminLogin(iqn, p1, 0)
			w.AdminMap(disk(0).WWID)
		},
		"a map on other portal": func(w *world) {
			w.AdminLogin(iqn, p3, 0)
			w.AdminMap(disk(0).WWID)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				stage(w)
				w.settle()
				before := w.Contents()
				s := spec(0, p1, p2)
				s.ReadOnly = true
				w.ok(w.try(s, atLeast(2)))
				w.check(w.mapOf(0).ReadOnly, "not read-only")
				w.restart()
				w.ok(w.detach("v0"))
				w.holds(before)

				s.WWID = disk(3).WWID
				w.fails(w.try(s, atLeast(1)), volume.WrongDisk)
				w.holds(before)
			})
		})
	}
}

func TestFailedAttachLeavesAMapThatSomeoneUses(t *testing.T) {
	inWorld(t, func(w *world) {
		w.AdminLogin(iqn, p1, 0)
		w.AdminMap(disk(0).WWID)
		w.Use("dm-0", "postgres")
		before := w.Contents()
		w.SetPortal(p3, array.Silent)
		w.fails(w.try(spec(0, p1, p2, p3), atLeast(3)), volume.TooFewPaths)
		w.holds(before)
		w.check(w.mapOf(0).Queueing, "its queueing was turned off")
	})
}

func TestOwnSessionStaysWhileItCarriesSomeoneElsesDisk(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1))
		sessions := w.sessions()
		w.AdminScan(iqn, 1)
		w.ok(w.detach("v0"))
		w.settle()
		w.check(slices.Equal(w.sessions(), sessions), "the session is gone")
		w.AdminDelete("sd1")
		w.settle()
		w.clean()
	})
}

func TestDetachWithAFullStateDiskTouchesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		before := w.Contents()
		w.locked(func() { w.diskFull = true })
		w.fails(w.detach("v0"), volume.Failed, "no space")
		w.holds(before)

		// Repair needs no new record.
		w.AdminLogout(w.sessions()[0])
		w.becomes(time.Second, "v0", volume.Degraded, 1)
		w.becomes(5*time.Second, "v0", volume.Healthy, 2)
	})
}

func TestDetachHandsBackAFailedPathThatWasNotLunds(t *testing.T) {
	inWorld(t, func(w *world) {
		w.byHand(p1, p2)
		w.ok(w.try(spec(0, p1, p2, p3), atLeast(3)))
		w.SetPortal(p1, array.Refusing)
		w.becomes(10*time.Second, "v0", volume.Degraded, 2)
		time.Sleep(10 * time.Second)
		w.SetLUN(iqn, 0, hosttest.LUN{WWID: disk(0).WWID, Size: gib, Nameless: true}, p1)
		w.SetPortal(p1, array.Serving)
		time.Sleep(time.Minute)

		w.ok(w.detach("v0"))

		w.check(w.Count("SetOffline") > 0, "the disk was in use while lund's own left the map")
		w.SetLUN(iqn, 0, disk(0), p1)
		time.Sleep(time.Minute)
		theirs := w.diskAt(p1, 0)
		w.check(theirs.State == host.DiskRunning, "its state is %v", theirs.State)
		w.check(w.mapOf(0).Paths[theirs.Name].Active, "it is still failed")
	})
}
