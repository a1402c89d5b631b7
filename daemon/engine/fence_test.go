package engine_test

import (
	"context"
	"fmt"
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

func exclusive(lun uint64, portals ...volume.Portal) volume.Spec {
	s := spec(lun, portals...)
	s.Exclusive = true
	return s
}

func taking(mode volume.Takeover) volume.Wait {
	wait := atLeast(1)
	wait.Takeover = mode
	return wait
}

// withTwoHosts tells a story of two hosts on one array.
func withTwoHosts(t *testing.T, story func(a, b *world)) {
	t.Helper()
	inWorld(t, func(a *world) { tellOn(a.t, a.Neighbour(), func(b *world) { story(a, b) }) })
}

func (w *world) tag() fencing.HostTag {
	w.t.Helper()
	tag, err := fencing.TagOf(w.lund.HostID())
	w.ok(err)
	return tag
}

// reservedBy fails unless LUN 0 is held by this host, with so many registrations and no others.
func (w *world) reservedBy(parked bool, paths int) {
	w.t.Helper()
	holder, keys := w.Reserved(disk(0).WWID)
	key := fencing.Key(holder)
	w.check(key.Bears(w.tag()) && key.IsParked() == parked && slices.Equal(keys, slices.Repeat([]uint64{holder}, paths)), "held by %x, with keys %x", holder, keys)
}

// write sends a few writes to LUN 0, enough to go down every path, and returns what became of them.
func (w *world) write() hosttest.Writes {
	before := w.Writes()
	for range 6 {
		w.StartWrite(disk(0).WWID)
	}
	time.Sleep(time.Second)
	after := w.Writes()
	return hosttest.Writes{Landed: after.Landed - before.Landed, Refused: after.Refused - before.Refused, Failed: after.Failed - before.Failed}
}

func (w *world) writes() {
	w.t.Helper()
	got := w.write()
	w.check(got == hosttest.Writes{Landed: 6}, "writes: %+v", got)
}

// keepWriting writes until its result is called, which fails if any write did.
func (w *world) keepWriting() (finish func()) {
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for !w.t.Failed() {
			select {
			case <-stop:
				return
			case <-time.After(13 * time.Millisecond):
				w.StartWrite(disk(0).WWID)
			}
		}
	}()
	return func() {
		w.t.Helper()
		close(stop)
		<-stopped
		time.Sleep(time.Second)
		w.writes()
		got := w.Writes()
		w.check(got.Refused+got.Failed == 0, "writes: %+v", got)
	}
}

func (w *world) orders() (n int) {
	for _, verb := range []host.ServiceAction{host.Register, host.Reserve, host.Preempt, host.PreemptAndAbort} {
		n += w.Count(fmt.Sprint("ReserveOut ", verb))
	}
	return n
}

func timed(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}

func TestAFailedAttachLeavesTheLUNFreeOrParkedAsItFoundIt(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetPortal(p2, array.Refusing)
		w.fails(w.try(exclusive(0, p1, p2), atLeast(2)), volume.TooFewPaths)
		w.clean()
		w.check(w.holder(0) == 0, "a free LUN is now held by %s", w.holder(0))

		w.attach(exclusive(0, p1))
		w.ok(w.detach("v0"))
		w.fails(w.try(exclusive(0, p1, p2), atLeast(2)), volume.TooFewPaths)
		w.clean()
		w.reservedBy(true, 1)
	})
}

func TestExclusiveAttachReservesAndDetachParks(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		a.attach(exclusive(0, p1, p2, p3))
		a.becomes(5*time.Second, "v0", volume.Healthy, 3)
		a.reservedBy(false, 3)
		a.writes()
		time.Sleep(3 * time.Second)
		s := a.status("v0")
		a.check(s.Exclusive && strings.HasPrefix(s.Holder, "this host") && len(s.Keys) == 3, "status %+v", s)
		a.fails(a.try(spec(0, p1), atLeast(1)), volume.Conflict, "exclusive=true")
		a.ok(a.try(exclusive(0, p1), taking(volume.IfDead)))
		a.settle()
		a.ok(a.detach("v0"))
		a.clean()
		a.reservedBy(true, 1)

		took := timed(func() { b.attach(exclusive(0, p1)) })
		b.check(took < 3*time.Second, "a clean handover took %s", took)
		b.reservedBy(false, 1)
	})
}

func TestASecondWriterIsRefusedAndChangesNothing(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		a.attach(exclusive(0, p1))
		b.SetPortal(p2, array.Silent)
		took := timed(func() {
			b.fails(b.try(exclusive(0, p1, p2), atLeast(1)), volume.Reserved, "lund host 0001")
			b.fails(b.try(spec(0, p1, p2), atLeast(1)), volume.Reserved, "lund host 0001")
		})
		b.check(took < 3*time.Second, "the refusals waited %s for the silent portal", took)
		b.fails(b.try(spec(0, p1), taking(volume.IfDead)), volume.InvalidArgs, "exclusive")
		b.clean()
		a.reservedBy(false, 1)
		reader := spec(0, p1)
		reader.ReadOnly = true
		b.attach(reader)
		b.ok(b.detach("v0"))
		a.ok(a.detach("v0"))
		b.fails(b.try(spec(0, p1), atLeast(1)), volume.Reserved, "release")
	})
}

func TestALiveHolderIsNeverEvicted(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		a.attach(exclusive(0, p1, p2))
		finish := a.keepWriting()
		a.locked(func() { a.diskFull = true }) // defending needs no record
		for _, disturb := range []func(){
			func() {}, a.restart, func() {
				a.stop()
				time.Sleep(10 * time.Second)
				a.start()
			},
			func() { a.SetPortal(p1, array.Silent) },
		} {
			result := b.meanwhile(func() error { return b.try(exclusive(0, p1), taking(volume.IfDead)) })
			disturb()
			b.fails(<-result, volume.Reserved, "alive")
			b.clean()
		}
		finish()
	})
}

func TestADeadHoldersLUNIsTakenAfterTheWindow(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		s := exclusive(0, p1, p2)
		s.Persistent = true
		a.attach(s)
		a.kill()
		a.Reboot()
		began := time.Now()
		result := b.meanwhile(func() error { return b.try(exclusive(0, p1, p2), taking(volume.IfDead)) })
		time.Sleep(5 * time.Second)
		b.check(strings.Contains(b.status("v0").Reason, "lund host 0001"), "reason: %s", b.status("v0").Reason)
		b.ok(<-result)
		took := time.Since(began)
		b.check(took > fencing.Window && took < fencing.Window+4*time.Second, "it took %s", took)
		b.reservedBy(false, 2)
		b.ok(b.detach("v0"))

		a.start()
		a.settle()
		a.check(a.status("v0").Health == volume.HealthFenced, "after the boot it is %+v", a.status("v0"))
		b.reservedBy(true, 1)
	})
}

func TestAStalledChallengeStartsItsClockAgain(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		a.attach(exclusive(0, p1))
		a.SetPortal(p1, array.Silent)
		result := b.meanwhile(func() error { return b.try(exclusive(0, p1), taking(volume.IfDead)) })
		// The array is away from both, and the holder gets it back last.
		time.Sleep(10 * time.Second)
		b.SetPortal(p1, array.Silent)
		time.Sleep(8 * time.Second)
		b.SetPortal(p1, array.Serving)
		time.Sleep(5 * time.Second)
		a.SetPortal(p1, array.Serving)
		b.fails(<-result, volume.Reserved, "alive")
	})
}

func TestAHolderThatLeavesDuringAChallengeHandsOver(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		a.attach(exclusive(0, p1))
		a.kill()
		result := b.meanwhile(func() error { return b.try(exclusive(0, p1), taking(volume.IfDead)) })
		time.Sleep(3 * time.Second)
		holder, _ := a.Reserved(disk(0).WWID)
		a.Reserve(disk(0).WWID, uint64(fencing.Key(holder).Parked()), host.RegistrantsOnly)
		b.ok(<-result)
	})
}

func TestAPersistentVolumeRegainsItsOwnLUN(t *testing.T) {
	inWorld(t, func(w *world) {
		s := exclusive(0, p1, p2)
		s.Persistent = true
		w.attach(s)
		w.powerCut()
		w.becomes(25*time.Second, "v0", volume.Healthy, 2)
		w.reservedBy(false, 2)

		w.BeginShutdown()
		w.stop()
		w.reservedBy(true, 1)
		w.powerCut()
		w.becomes(5*time.Second, "v0", volume.Healthy, 2)
		w.writes()

		// A soft reboot keeps the kernel, and its boot id.
		w.BeginShutdown()
		w.stop()
		w.start()
		w.becomes(5*time.Second, "v0", volume.Healthy, 2)
		w.writes()
	})
}

func TestTakeoverIsNotRepeatedAfterACrash(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		a.attach(exclusive(0, p1))
		a.kill()
		b.meanwhile(func() error { return b.try(exclusive(0, p1), taking(volume.IfDead)) })
		time.Sleep(5 * time.Second)
		b.restart()
		b.settle()
		b.clean()
		holder, _ := a.Reserved(disk(0).WWID)
		a.check(fencing.Key(holder).Bears(a.tag()), "the holder is %x", holder)
	})
}

func TestForceOutlastsADefenceThatComesBetweenItsCommands(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		a.attach(exclusive(0, p1, p2))
		b.Lag("ReserveOut "+string(host.PreemptAndAbort), 3*time.Second)
		result := b.meanwhile(func() error { return b.try(exclusive(0, p1), taking(volume.Force)) })
		time.Sleep(10 * time.Second)
		b.check(a.Count("ReserveOut "+string(host.Preempt)) > 0, "the holder did not defend")
		b.Lag("ReserveOut "+string(host.PreemptAndAbort), 0)

		b.ok(<-result)
		b.reservedBy(false, 1)
		a.becomes(3*time.Second, "v0", volume.HealthFenced, 0)
	})
}

func TestFencedIsFinal(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		s := exclusive(0, p1, p2)
		s.Persistent = true
		a.SetPortal(p2, array.Refusing)
		a.attach(s)
		took := timed(func() { b.ok(b.try(exclusive(0, p1), taking(volume.Force))) })
		b.check(took < 3*time.Second, "force took %s", took)
		a.becomes(3*time.Second, "v0", volume.HealthFenced, 0)
		b.ok(b.detach("v0"))
		orders := a.orders()

		a.SetPortal(p2, array.Serving)
		a.check(a.write() == hosttest.Writes{Failed: 6}, "its writes do not fail at once")
		a.fails(a.mount("v0", on("/mnt")), volume.Fenced)
		a.fails(a.update("v0", volume.Change{Portals: &[]volume.Portal{p3}}), volume.Fenced)
		a.fails(a.lund.Detach(context.Background(), "v0", volume.Detach{Release: true, Timeout: time.Minute}), volume.Fenced)
		for _, event := range []func(){func() { a.ok(a.lund.Repair("v0")) }, a.restart, a.powerCut} {
			event()
			a.settle()
			a.fails(a.try(s, taking(volume.Force)), volume.Fenced, "lund host 0002")
			a.check(a.status("v0").Health == volume.HealthFenced && a.orders() == orders, "it has gone back to the LUN")
		}
		a.ok(a.detach("v0"))
		a.clean()
		a.attach(s)
		a.writes()
	})
}

func TestAFencedVolumeIsUnmountedAndDetachedWithoutForce(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		s := pod(0, "/pod")
		s.Exclusive = true
		a.attach(s)
		b.ok(b.try(exclusive(0, p1), taking(volume.Force)))
		a.becomes(3*time.Second, "v0", volume.HealthFenced, 0)
		a.fails(a.detach("v0"), volume.Busy, "/pod")
		a.ok(a.unmount("/pod"))
		a.clean()
		b.reservedBy(false, 1)
	})
}

func TestAnEvictedHostDoesNotRepairItsWayBack(t *testing.T) {
	for _, leaves := range []bool{false, true} {
		withTwoHosts(t, func(a, b *world) {
			a.SetPortal(p2, array.Silent)
			a.attach(exclusive(0, p1, p2))
			a.SetPortal(p1, array.Silent)
			a.write()
			b.ok(b.try(exclusive(0, p1), taking(volume.IfDead)))
			if leaves {
				b.ok(b.detach("v0"))
			}
			a.SetPortal(p2, array.Serving)
			time.Sleep(20 * time.Second)
			a.check(strings.Contains(a.status("v0").Reason, "cannot be registered"), "reason: %s", a.status("v0").Reason)
			a.SetPortal(p1, array.Serving)
			a.becomes(10*time.Second, "v0", volume.HealthFenced, 0)
			a.settle()
			a.check(a.Writes().Landed == 0, "writes: %+v", a.Writes())
			b.reservedBy(leaves, 1)
		})
	}
}

func TestAnotherDiskAtTheLUNIsNotTakenForAnEviction(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(exclusive(0, p1, p2))
		w.SetLUN(iqn, 0, disk(3), p2)
		w.becomes(10*time.Second, "v0", volume.Degraded, 1)
		w.SetLUN(iqn, 0, disk(0), p2)
		w.becomes(time.Minute, "v0", volume.Healthy, 2)
		_, keys := w.Reserved(disk(3).WWID)
		w.check(len(keys) == 0, "the other disk has keys %x", keys)
	})
}

func TestAnExclusiveVolumeSharesItsLUNWithNoOtherSession(t *testing.T) {
	inWorld(t, func(w *world) {
		w.AdminLogin(iqn, p1, 0)
		theirs := w.Contents()
		w.fails(w.try(exclusive(0, p1), atLeast(1)), volume.Busy, "sd0")
		w.holds(theirs)
		w.check(w.orders() == 0, "it touched the reservation")

		w.AdminDelete("sd0")
		w.attach(exclusive(0, p1))
		w.check(len(w.sessions()) == 2, "it borrowed a session")
		w.AdminScan(iqn, 0)
		s := w.becomes(2*time.Second, "v0", volume.Degraded, 1)
		w.check(strings.Contains(s.Reason, "no key"), "reason: %s", s.Reason)
		time.Sleep(time.Second)
		w.writes()
	})
}

func TestAnExclusiveVolumeLeavesABorrowerOnItsSession(t *testing.T) {
	inWorld(t, func(w *world) {
		w.AdminLogin(iqn, p1)
		theirs := w.Contents()
		w.attach(spec(1, p1))
		w.attach(exclusive(0, p1))
		w.settle()
		w.ok(w.detach("v1"))
		w.ok(w.detach("v0"))
		w.holds(theirs)
	})
}

func TestWhatCannotBeFencedIsLeftAsItWas(t *testing.T) {
	for mention, quirks := range map[string]hosttest.Quirks{
		"SCSI-3": {NoReservations: true}, "APTPL": {NoPersistence: true}, "ABORT": {NoAbort: true},
	} {
		inWorld(t, func(w *world) {
			w.SetQuirks(quirks)
			w.fails(w.try(exclusive(0, p1, p2), atLeast(1)), volume.Unsupported, mention)
			w.clean()
			_, keys := w.Reserved(disk(0).WWID)
			w.check(len(keys) == 0, "keys %x", keys)
			w.attach(spec(0, p1))
		})
	}
	inWorld(t, func(w *world) {
		w.SetMultipathd(false, false)
		w.fails(w.try(exclusive(0, p1), atLeast(1)), volume.HostNotReady, "multipathd")
	})
}

func TestAReservationOfOtherSoftwareIsNeverTaken(t *testing.T) {
	for key, kind := range map[uint64]int{0xbeef: host.RegistrantsOnly, uint64(fencing.NewKey(fencing.HostTag{7}, 0)): 1} {
		inWorld(t, func(w *world) {
			w.Reserve(disk(0).WWID, key, kind)
			w.fails(w.try(exclusive(0, p1), taking(volume.Force)), volume.Reserved, "other software")
			w.fails(w.fence(volume.Fence{Force: true}, 0), volume.Reserved, "other software")
			w.fails(w.release(0), volume.Reserved, "other software")
			_, keys := w.Reserved(disk(0).WWID)
			w.check(slices.Equal(keys, []uint64{key}), "keys %x", keys)
			w.attach(spec(0, p1))
		})
	}
}
