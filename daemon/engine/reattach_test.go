package engine_test

import (
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host/hosttest"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

func TestNoMapIsMadeUntilUdevHasHeardThatTheLastIsGone(t *testing.T) {
	for _, detach := range []func(*world, string) error{(*world).detach, (*world).force} {
		for _, exclusive := range []bool{false, true} {
			inWorld(t, func(w *world) {
				db := spec(0, p1, p2)
				db.Exclusive = exclusive
				w.attach(db)
				w.HoldRemovals(true)
				w.ok(detach(w, "v0"))
				w.attach(spec(1, p1, p2))
				w.ok(detach(w, "v1"))
				scans := w.Count("Scan")
				time.Sleep(time.Hour)

				w.fails(w.try(db, atLeast(1)), volume.Timeout, "udev is behind")
				w.check(w.Count("Scan") == scans, "multipathd could have seen the disk")

				w.HoldRemovals(false)
				w.attach(db)
			})
		}
	}
}

func TestWaitForUdevHoldsForAMapThatIsClosedDuringTheNextAttach(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		old := w.device("v0")
		w.Use(old, "postgres")
		w.ok(w.force("v0"))
		w.HoldRemovals(true)
		w.Lag("Scan", 4*time.Second)
		attached := w.meanwhile(func() error { return w.try(spec(0, p1, p2), atLeast(2)) })
		time.Sleep(2 * time.Second)

		w.Use(old, "")
		time.Sleep(30 * time.Second)
		w.check(w.mapOf(0) == nil, "there is a new map")

		w.HoldRemovals(false)
		w.ok(<-attached)
	})
}

func TestWaitForUdevEndsIfLundNeverSawTheMapsEntry(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1))
		w.HoldRemovals(true)
		detached := w.meanwhile(func() error { return w.detach("v0") })
		time.Sleep(10 * time.Second)
		w.restart()
		w.check(<-detached != nil, "the detach did not wait")
		w.ok(w.detach("v0"))
		w.HoldRemovals(true) // udev hears of it, but is never idle
		w.fails(w.try(spec(0, p1), atLeast(1)), volume.Timeout, "udev is behind")

		time.Sleep(5 * time.Minute)

		w.attach(spec(0, p1))
	})
}

func TestUdevNeedNotFallIdleAfterMultipathdRemovedTheMapFirst(t *testing.T) {
	for exclusive, stepBefore := range map[bool]string{false: "StopQueueing", true: "ReserveOut register"} {
		inWorld(t, func(w *world) {
			db := spec(0, p1, p2)
			db.Exclusive = exclusive
			w.attach(db)
			w.HoldRemovals(true)
			w.Lag(stepBefore, 2*time.Second)
			detached := w.meanwhile(func() error { return w.force("v0") })
			for w.mapOf(0) != nil {
				time.Sleep(time.Second)
				w.AdminFlush(disk(0).WWID)
			}
			w.ok(<-detached)
			w.check(w.Count("RemoveMap") == 0, "lund removed the map itself")

			w.HoldRemovals(true)

			w.attach(db)
		})
	}
}

func TestResizeThatCostsTheMapWaitsForUdevBeforeItMakesAnother(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetPortal(p2, array.Refusing)
		w.attach(spec(0, p1, p2))
		w.HoldRemovals(true)
		w.SetPortal(p1, array.Refusing)
		w.SetLUN(iqn, 0, hosttest.LUN{WWID: disk(0).WWID, Size: 2 * gib})
		w.SetPortal(p2, array.Serving)
		time.Sleep(time.Hour)

		_, err := w.resize("v0")

		w.fails(err, volume.Timeout, "udev is behind")
		w.check(w.mapOf(0) == nil, "there is a new map")
		w.HoldRemovals(false)
		size, err := w.resize("v0")
		w.check(err == nil && size == 2*gib, "got %d, %v", size, err)
	})
}

func TestAnOldMapsLinkIsNotHandedOutForANewOne(t *testing.T) {
	idle := func(w *world) { w.HoldRemovals(false) }
	neverIdle := func(w *world) { w.HoldRemovals(true) }
	for _, catchUp := range []func(*world){idle, neverIdle, (*world).LoseRemovals} {
		inWorld(t, func(w *world) {
			w.attach(spec(0, p1, p2))
			w.HoldRemovals(true)
			w.RemakeMap(disk(0).WWID)

			_, err := w.resize("v0")

			w.fails(err, volume.Timeout, "waiting for udev")
			w.fails(w.update("v0", volume.Change{Portals: &[]volume.Portal{p1, p2}}), volume.Timeout, "udev has not linked")
			catchUp(w)
			w.becomes(time.Minute, "v0", volume.Healthy, 2)
		})
	}
}

func TestAnOldMapsLinkIsNotHandedOutByALundThatNeverSawIt(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.HoldRemovals(true)
		w.kill()
		w.RemakeMap(disk(0).WWID)
		w.start()

		w.fails(w.try(spec(0, p1, p2), atLeast(1)), volume.Timeout, "udev")

		w.HoldRemovals(false)
		w.becomes(time.Minute, "v0", volume.Healthy, 2)
	})
}

func TestAnEarlierMapsEntryDoesNotEndTheWaitForUdev(t *testing.T) {
	byLund := func(w *world) { w.ok(w.force("v0")) }
	byMultipathd := func(w *world) {
		w.AdminFlush(disk(0).WWID)
		time.Sleep(time.Minute)
	}
	seen := func(w *world) { w.RemakeMap(disk(0).WWID) }
	unseen := func(w *world) {
		w.kill()
		seen(w)
		w.start()
	}
	for _, remove := range []func(*world){byLund, byMultipathd} {
		for _, replace := range []func(*world){seen, unseen} {
			inWorld(t, func(w *world) {
				w.attach(spec(0, p1, p2))
				w.HoldRemovals(true)
				replace(w)
				time.Sleep(time.Minute)
				remove(w)

				w.HoldRemovals(true) // the first map's entry goes, and udev is still busy

				w.fails(w.try(spec(0, p1, p2), atLeast(1)), volume.Timeout, "udev")
				w.check(w.mapOf(0) == nil, "there is a new map")
				w.HoldRemovals(false)
				w.attach(spec(0, p1, p2))
			})
		}
	}
}

func TestFenceMakesNoMapAndDoesNotWaitForUdev(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.HoldRemovals(true)
		w.ok(w.force("v0"))

		w.ok(w.fence(volume.Fence{}, 0))
		w.ok(w.release(0))
	})
}

func TestSessionThatIsHalfLoggedOutIsReplaced(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1))
		old := w.sessions()[0]
		w.Lag("Logout", time.Hour)
		w.ok(w.force("v0"))
		w.Unbind(old)
		w.kill()
		w.Lag("Logout", 10*time.Second)
		w.start()

		w.attach(spec(0, p1))

		w.check(w.sessions()[0] != old, "the session is the old one")
	})
}

func TestABusyUdevIsSeldomToldOfADeviceAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.HoldRemovals(true)
		w.RemakeMap(disk(0).WWID)
		links := w.Count("Link")

		time.Sleep(80 * time.Second)

		triggers, links := w.Count("TriggerUdev"), w.Count("Link")-links
		w.check(triggers == 1 && links < 15, "udev was told %d times, and the link was made %d times", triggers, links)
		w.HoldRemovals(false)
		w.becomes(time.Minute, "v0", volume.Healthy, 2)
	})
}
