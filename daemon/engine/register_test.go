package engine_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/hosttest"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

func TestAnExclusiveVolumeHealsMovesAndGrowsUnderIO(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetPortal(p2, array.Silent)
		w.attach(exclusive(0, p1, p2))
		finish := w.keepWriting()
		w.SetPortal(p2, array.Serving)
		w.becomes(10*time.Second, "v0", volume.Healthy, 2)
		w.setAll(array.Silent)
		time.Sleep(time.Minute)
		w.setAll(array.Serving)
		w.becomes(5*time.Second, "v0", volume.Healthy, 2)
		w.AdminLogout(w.sessions()[0])
		w.ok(w.update("v0", volume.Change{Portals: &[]volume.Portal{p2, p3}}))
		w.ok(w.update("v0", volume.Change{CHAP: &newCHAP}))
		w.SetLUN(iqn, 0, hosttest.LUN{WWID: disk(0).WWID, Size: 2 * gib})
		size, err := w.resize("v0")
		w.check(err == nil && size == 2*gib, "resize: %d, %v", size, err)
		finish()
	})
}

func TestAPathThatTheTargetHasForgottenIsRegisteredAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		// The reservation would go with the registration of the path that took it.
		w.SetPortal(p2, array.Refusing)
		w.attach(exclusive(0, p1, p2))
		w.SetPortal(p2, array.Serving)
		w.becomes(10*time.Second, "v0", volume.Healthy, 2)
		finish := w.keepWriting()
		w.SetPortal(p2, array.Silent)
		time.Sleep(10 * time.Second)
		w.Forget(p2)
		w.SetPortal(p2, array.Serving)
		w.becomes(10*time.Second, "v0", volume.Healthy, 2)
		w.reservedBy(false, 2)
		finish()
	})
}

// The other disk's reservation must not be read as the volume's, which would make the volume look fenced.
func TestANewPathThatLeadsToAnotherDiskIsNotRegistered(t *testing.T) {
	inWorld(t, func(w *world) {
		const anotherKey = 0x1234
		w.SetPortal(p2, array.Refusing)
		w.attach(exclusive(0, p1, p2))
		finish := w.keepWriting()
		w.SetLUN(iqn, 0, disk(9), p2)
		w.Reserve(disk(9).WWID, anotherKey, host.RegistrantsOnly)

		w.SetPortal(p2, array.Serving)
		time.Sleep(time.Minute)

		s := w.becomes(0, "v0", volume.Degraded, 1)
		w.check(strings.Contains(s.Reason, disk(9).WWID), "the reason does not name the other disk: %s", s.Reason)
		_, keys := w.Reserved(disk(9).WWID)
		w.check(slices.Equal(keys, []uint64{anotherKey}), "the other disk has the keys %x", keys)
		w.reservedBy(false, 1)
		finish()
	})
}

func TestACrashAtEveryStepOfARegistration(t *testing.T) {
	for step, crashed := 1, true; crashed; step++ {
		inWorld(t, func(w *world) {
			w.SetPortal(p2, array.Refusing)
			w.attach(exclusive(0, p1, p2))
			time.Sleep(time.Minute)
			finish := w.keepWriting()
			w.locked(func() { w.changes, w.killAt = nil, func(changes []string) bool { return len(changes) == step } })
			w.SetPortal(p2, array.Serving)
			time.Sleep(8 * time.Second)
			w.locked(func() { crashed = *w.dead })
			w.restart()
			w.becomes(10*time.Second, "v0", volume.Healthy, 2)
			w.reservedBy(false, 2)
			finish()
			w.check(crashed || step > 7, "a registration has only %d steps", step)
		})
	}
}

func TestACrashAtEveryStepOfAnExclusiveAttachAndDetach(t *testing.T) {
	for step, crashed := 1, true; crashed; step++ {
		inWorld(t, func(w *world) {
			w.locked(func() { w.killAt = func(changes []string) bool { return len(changes) == step } })
			w.meanwhile(func() error {
				if err := w.try(exclusive(0, p1, p2), atLeast(2)); err != nil {
					return err
				}
				return w.detach("v0")
			})
			time.Sleep(10 * time.Second)
			w.locked(func() { crashed = *w.dead })
			w.restart()
			w.settle()
			if len(w.stored()) > 0 {
				w.becomes(0, "v0", volume.Healthy, 2)
				w.reservedBy(false, 2)
				w.writes()
				w.ok(w.detach("v0"))
			}
			w.clean()
			holder, _ := w.Reserved(disk(0).WWID)
			w.check(holder == 0 || fencing.Key(holder).IsParked(), "after a crash at step %d the LUN is not parked", step)
		})
	}
}

// registerUpTo has p2 come up, and calls then just before lund makes the named change.
func (w *world) registerUpTo(change string, then func()) {
	w.SetPortal(p2, array.Refusing)
	w.attach(exclusive(0, p1, p2))
	time.Sleep(time.Minute)
	reached := make(chan struct{})
	w.locked(func() {
		w.killAt = func(changes []string) bool {
			if changes[len(changes)-1] == change {
				w.killAt = nil
				close(reached)
			}
			return false
		}
	})
	w.SetPortal(p2, array.Serving)
	<-reached
	then()
}

func TestAnOrderlyStopFinishesARegistration(t *testing.T) {
	inWorld(t, func(w *world) {
		w.registerUpTo("Scan", w.stop)
		w.writes()
		w.reservedBy(false, 2)
	})
}

func TestTheWriteBarrierStaysSuspendedUntilARegisteringPathAnswers(t *testing.T) {
	inWorld(t, func(w *world) {
		w.registerUpTo("ReserveOut register", func() {
			time.Sleep(time.Millisecond)
			w.SetPortal(p2, array.Silent)
		})
		s := w.becomes(5*time.Second, "v0", volume.HealthFailed, 1)
		w.check(strings.Contains(s.Reason, "I/O is paused until 192.0.2.2"), "reason: %s", s.Reason)
		w.restart()
		w.check(w.write() == hosttest.Writes{}, "a write got past the write barrier")
		w.SetPortal(p2, array.Serving)
		w.becomes(5*time.Second, "v0", volume.Healthy, 2)
		w.check(w.Writes() == hosttest.Writes{Landed: 6}, "writes: %+v", w.Writes())
	})
}

func TestAForcedDetachGetsPastASuspendedWriteBarrier(t *testing.T) {
	inWorld(t, func(w *world) {
		w.registerUpTo("ReserveOut register", func() {
			time.Sleep(time.Millisecond)
			w.SetPortal(p2, array.Silent)
		})
		device := w.device("v0")
		w.Use(device, "a database")
		w.write()
		w.ok(w.force("v0"))
		w.fails(w.try(exclusive(0, p1), atLeast(1)), volume.Busy, "still open")
		w.Use(device, "")
		w.clean()
	})
}

func TestAPathThatIsRefusedItsKeyDoesNotStopTheWriter(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetPortal(p2, array.Refusing)
		w.attach(exclusive(0, p1, p2))
		finish := w.keepWriting()
		w.SetQuirks(hosttest.Quirks{Full: true})
		w.SetPortal(p2, array.Serving)
		time.Sleep(time.Minute)
		s := w.becomes(time.Second, "v0", volume.Degraded, 1)
		w.check(strings.Contains(s.Reason, "no room"), "reason: %s", s.Reason)
		finish()
		w.SetQuirks(hosttest.Quirks{})
		w.becomes(time.Minute, "v0", volume.Healthy, 2)
		w.reservedBy(false, 2)
	})
}

func TestADiskThatComesBackIsRegisteredAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetPortal(p2, array.Refusing)
		w.attach(exclusive(0, p1, p2))
		w.SetPortal(p2, array.Serving)
		w.becomes(10*time.Second, "v0", volume.Healthy, 2)
		w.SetMultipathd(true, true)
		finish := w.keepWriting()
		// As when the LUN is unmapped and mapped again. The target is slow, so multipathd is first.
		w.SetQuirks(hosttest.Quirks{Dawdle: func() time.Duration { return 2 * time.Second }})
		w.Forget(p2)
		w.AdminDelete(w.diskAt(p2, 0).Name)
		time.Sleep(10 * time.Second)
		w.becomes(10*time.Second, "v0", volume.Healthy, 2)
		w.reservedBy(false, 2)
		finish()
	})
}

func TestARegistrationLeavesTheWriteBarrierSuspendedWhileAnotherDiskHasNoKey(t *testing.T) {
	inWorld(t, func(w *world) {
		w.registerUpTo("ReserveOut register", func() {
			time.Sleep(time.Millisecond)
			w.SetPortal(p2, array.Silent)
		})
		w.becomes(5*time.Second, "v0", volume.HealthFailed, 1)
		w.kill()
		w.SetPortal(p2, array.Serving)
		w.SetMultipathd(true, true)
		w.AdminLogin(iqn, p3, 0)
		time.Sleep(time.Minute)
		w.SetMultipathd(false, false) // so lund cannot take that disk out of use
		w.start()
		time.Sleep(time.Minute)
		w.check(w.write() == hosttest.Writes{}, "writes got past the write barrier: %+v", w.Writes())
		w.SetMultipathd(true, true)
		time.Sleep(time.Minute)
		w.check(w.Writes() == hosttest.Writes{Landed: 6}, "writes: %+v", w.Writes())
	})
}
