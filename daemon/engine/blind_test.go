package engine_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

var errUnreadable = errors.New("too many open files")

// cannotRead makes one kind of look fail, or none for "".
func (w *world) cannotRead(what string) { w.locked(func() { w.unreadableLook = what }) }

func (w *world) failsToRead(what string) (fails bool) {
	w.locked(func() { fails = w.unreadableLook == what })
	return fails
}

func (h recorded) MountsAt(directory string) ([]host.Mounted, error) {
	if h.w.failsToRead("mounts") {
		return nil, errUnreadable
	}
	return h.Process.MountsAt(directory)
}

func (h recorded) Barrier(wwid string) (*host.Barrier, error) {
	if h.w.failsToRead("barrier") {
		return nil, errUnreadable
	}
	return h.Process.Barrier(wwid)
}

func (h recorded) Disk(session host.Session, lun uint64) (*host.Disk, error) {
	if session.Portal == p1 && h.w.failsToRead("one disk") {
		return nil, errUnreadable
	}
	return h.Process.Disk(session, lun)
}

func TestHolderDefendsAfterARestartWhateverItCannotRead(t *testing.T) {
	for _, what := range []string{"mounts", "map", "barrier", "one disk"} {
		t.Run(what, func(t *testing.T) {
			withTwoHosts(t, func(a, b *world) {
				a.attach(exclusive(0, p1, p2))
				a.ok(a.mount("v0", on("/a")))
				a.cannotRead(what)
				a.restart()
				time.Sleep(time.Minute)

				b.fails(b.try(exclusive(0, p1, p2), taking(volume.IfDead)), volume.Reserved)

				a.check(a.status("v0").Health == volume.HealthFailed, "it is %+v", a.status("v0"))
				a.cannotRead("")
				a.becomes(time.Minute, "v0", volume.Healthy, 2)
			})
		})
	}
}

func TestPathsAreRepairedWhileMountsCannotBeRead(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.ok(w.mount("v0", on("/a")))
		w.SetPortal(p1, array.Refusing)
		w.becomes(time.Minute, "v0", volume.Degraded, 1)
		w.cannotRead("mounts")

		w.SetPortal(p1, array.Serving)
		time.Sleep(time.Minute)

		w.check(w.mapOf(0).Paths[w.diskAt(p1, 0).Name].Active, "the map is %+v", w.mapOf(0))
	})
}

func TestACallThatTimedOutUnseenIsNotCarriedOutLater(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.ok(w.mount("v0", on("/a")))
		w.cannotRead("mounts")
		start := time.Now()

		err := w.lund.Detach(context.Background(), "v0", volume.Detach{Force: true, Timeout: 10 * time.Second})

		w.fails(err, volume.Timeout, errUnreadable.Error(), "stays attached")
		w.check(time.Since(start) == 10*time.Second, "it took %s", time.Since(start))
		w.cannotRead("")
		w.settle()
		w.becomes(0, "v0", volume.Healthy, 2)
	})
}

func TestAnAttachThatTimedOutUnseenIsTakenBack(t *testing.T) {
	inWorld(t, func(w *world) {
		s := spec(0, p1, p2)
		w.cannotRead("one disk")

		w.fails(w.try(s, atLeast(1)), volume.Timeout, errUnreadable.Error())

		w.cannotRead("")
		w.settle()
		w.clean()
	})
}

func TestStopDoesNotWaitForALookThatFails(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.cannotRead("map")
		start := time.Now()
		w.stop()
		w.check(time.Since(start) < time.Second, "it took %s", time.Since(start))
	})
}
