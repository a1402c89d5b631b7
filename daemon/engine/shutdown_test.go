package engine_test

import (
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

func TestAVolumeThatAShutdownHasSparedIsLeftAlone(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(exclusive(0, p1, p2))
		w.attach(withDirectory(1, "/b"))
		w.Occupy("/b", true) // the stop waits for this one
		device := w.device("v0")
		w.Use(device, "postgres")
		time.AfterFunc(2*time.Second, func() { w.Use(device, "") })

		w.BeginShutdown()
		w.stop()

		w.check(w.Count("RemoveBarrier") == 0 && !w.holder(0).IsParked(), "the host has %v", w.Contents())
		w.start() // a soft reboot keeps the boot id
		w.becomes(time.Minute, "v0", volume.Healthy, 2)
	})
}

func TestAShutdownThatIsCutOffAfterParkingDoesNotFenceItsOwnVolume(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(exclusive(0, p1, p2))
		w.Lag("RemoveMap", time.Hour)

		w.BeginShutdown()
		w.stop()

		w.check(w.holder(0).IsParked(), "the LUN is held by %s", w.holder(0))
		w.Lag("RemoveMap", 0)
		w.start()
		time.Sleep(time.Minute)
		w.check(w.status("v0").Health != volume.HealthFenced, "it is %+v", w.status("v0"))
	})
}

func TestAShutdownUnmountsHoweverLongItsFirstStepTook(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(withDirectory(0, "/a"))
		w.Lag("StopQueueing", 24*time.Second)

		w.BeginShutdown()
		w.stop()

		w.check(!w.mounted("/a"), "an idle filesystem is still mounted")
	})
}

func TestAShutdownFinishesARegistration(t *testing.T) {
	inWorld(t, func(w *world) {
		w.registerUpTo("Scan", func() {
			w.Use(w.device("v0"), "postgres")
			w.BeginShutdown()
			w.stop()
		})

		w.check(w.Count("FailBarrier") == 0, "the shutdown has given up writes")
		w.writes()
	})
}

func TestAShutdownDoesNotTrustTheCheckOfADetachThatWasCalledOff(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.locked(func() { w.diskFull = true })
		w.fails(w.detach("v0"), volume.Failed, "cannot save")
		flushes := w.Count("Flush")

		w.BeginShutdown()
		w.stop()

		w.check(flushes == 1 && w.Count("Flush") == 2, "%d flushes before the shutdown, and %d after", flushes, w.Count("Flush"))
	})
}

func TestAShutdownEndsAFenceAndRemovesItsSessions(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		a.attach(exclusive(0, p1, p2))
		a.kill()
		fence := b.meanwhile(func() error { return b.fence(volume.Fence{}, 0) })
		time.Sleep(5 * time.Second)

		b.BeginShutdown()
		b.stop()

		b.fails(<-fence, volume.HostNotReady)
		b.clean()
	})
}

func TestATeardownWaitsForAStepThatIsStillBuilding(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Lag("AddPaths", 10*time.Second)
		attach := w.meanwhile(func() error { return w.try(spec(0, p1), atLeast(1)) })
		time.Sleep(3 * time.Second)

		w.ok(w.force("v0"))

		w.fails(<-attach, volume.Failed, "cancelled")
		removed := w.Count("RemoveMap")
		w.check(w.Count("AddPaths") == 1 && removed == 1, "%d maps were removed, and the host has %v", removed, w.Contents())
		w.clean()
	})
}

func TestNoFenceBeginsOnceLundIsStopping(t *testing.T) {
	withTwoHosts(t, func(a, b *world) {
		a.attach(exclusive(0, p1, p2))
		b.attach(withDirectory(1, "/b"))
		b.Occupy("/b", true)
		fence := b.meanwhile(func() error {
			time.Sleep(time.Second)
			return b.fence(volume.Fence{Force: true}, 0)
		})

		b.BeginShutdown()
		b.stop()

		b.fails(<-fence, volume.HostNotReady)
		a.reservedBy(false, 2)
	})
}

func TestAShutdownEndsTheQueueingOfAMapThatReturns(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.setAll(array.Silent)
		w.becomes(time.Minute, "v0", volume.Down, 0)
		w.Lag("RemoveDisk", 5*time.Second)
		time.AfterFunc(2*time.Second, func() {
			w.AdminMap(disk(0).WWID)
			w.check(w.mapOf(0).Queueing, "the new map does not queue")
			w.Use(w.mapOf(0).Device, "blkid")
		})

		w.BeginShutdown()
		w.stop()

		w.check(!w.mapOf(0).Queueing, "the map would hang the shutdown")
	})
}
