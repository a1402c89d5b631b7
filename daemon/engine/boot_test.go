package engine_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

func (w *world) declare(d volume.Declarations) {
	w.declared = d
	w.lund.Declare(context.Background(), d)
}

func TestOnlyPersistentAndDeclaredVolumesComeBack(t *testing.T) {
	inWorld(t, func(w *world) {
		persistent := spec(0, p1, p2)
		persistent.Persistent = true
		w.attach(persistent)
		w.attach(spec(1, p3))
		w.declare(volume.Declarations{Specs: []volume.Spec{spec(2, p1)}})
		w.becomes(5*time.Second, "v2", volume.Healthy, 1)

		w.setAll(array.Refusing)
		w.powerCut()
		time.Sleep(time.Hour)
		w.setAll(array.Serving)
		w.becomes(10*time.Second, "v0", volume.Healthy, 2)
		w.becomes(10*time.Second, "v2", volume.Healthy, 1)
		dormant := w.status("v1")
		w.check(dormant.State == volume.Dormant && dormant.WWID == disk(1).WWID, "got %+v", dormant)
		w.check(slices.Equal(w.portalsInUse(), []volume.Portal{p1, p2}), "sessions to %v", w.portalsInUse())

		for _, name := range []string{"v0", "v1", "v2"} {
			w.ok(w.detach(name))
		}
		w.clean()
	})
}

func TestDormantVolumeKeepsItsDiskAndPortals(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.powerCut()
		w.SetLUN(iqn, 0, disk(7))
		w.fails(w.try(spec(0, p3), atLeast(1)), volume.WrongDisk)
		w.check(w.status("v0").State == volume.Dormant, "got %+v", w.status("v0"))
		w.holds(nil)

		// Its LUN number is free for the disk that has it now; its own disk is not.
		other := spec(0, p1)
		other.Name = "other"
		w.attach(other)
		w.ok(w.detach("other"))
		w.SetLUN(iqn, 0, disk(0))
		w.fails(w.try(other, atLeast(1)), volume.Conflict)
		w.check(w.attach(spec(0, p3)).PathsUp == 2, "the portals were not kept")
	})
}

func TestDeclarationsChangeAndGo(t *testing.T) {
	inWorld(t, func(w *world) {
		w.declare(volume.Declarations{Specs: []volume.Spec{spec(0, p1)}})
		w.becomes(5*time.Second, "v0", volume.Healthy, 1)
		w.declare(volume.Declarations{Specs: []volume.Spec{spec(0, p2, p3)}})
		w.settle()
		w.check(slices.Equal(w.portalsInUse(), []volume.Portal{p2, p3}), "sessions to %v", w.portalsInUse())

		elsewhere := spec(1, p1)
		elsewhere.Name = "v0"
		w.declare(volume.Declarations{Specs: []volume.Spec{elsewhere}})
		w.declare(volume.Declarations{Partial: true})
		w.powerCut()
		w.check(w.becomes(5*time.Second, "v0", volume.Healthy, 2).LUN == 0, "a changed file moved the name to another disk")

		w.declare(volume.Declarations{})
		w.settle()
		w.becomes(0, "v0", volume.Healthy, 2)
		w.powerCut()
		w.settle()
		w.check(w.status("v0").State == volume.Dormant, "got %+v", w.status("v0"))
	})
}

func TestShutdownLogsOutOfUnusedVolumesAndKeepsTheirRecords(t *testing.T) {
	inWorld(t, func(w *world) {
		unused := spec(0, p1)
		unused.Persistent = true
		w.attach(unused)
		w.attach(spec(1, p2))
		w.Use(w.device("v1"), "postgres")
		w.BeginShutdown()
		w.stop()
		w.check(slices.Equal(w.portalsInUse(), []volume.Portal{p2}), "sessions to %v", w.portalsInUse())
		w.check(!w.mapOf(1).Queueing, "a map could still hang the shutdown")
		w.Reboot()
		w.start()
		w.becomes(5*time.Second, "v0", volume.Healthy, 1)
	})
}

func TestShutdownWithNoPathGivesUpWritesAloud(t *testing.T) {
	inWorld(t, func(w *world) {
		s := spec(0, p1, p2)
		s.RideOut = volume.Forever
		w.attach(s)
		w.Use(w.device("v0"), "a mount")
		w.setAll(array.Silent)
		time.Sleep(time.Hour)
		w.check(w.mapOf(0).Queueing, "gave up without a shutdown")
		w.BeginShutdown()
		time.Sleep(15 * time.Second)
		w.check(!w.mapOf(0).Queueing && strings.Contains(w.journal(), "giving up writes"), "an unmount would hang")
	})
}

func TestDamagedRecordLeavesItsDeviceAlone(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.attach(spec(1, p1, p2))
		w.settle()
		w.restartUnableToRead(records.Unreadable{File: "v0", Path: "/aside/v0.json", Err: errors.New("torn")})
		s := w.status("v0")
		w.check(s.Health == volume.HealthFailed && strings.Contains(s.Reason, "/aside/v0.json"), "got %+v", s)
		w.fails(w.detach("v0"), volume.Failed, "damaged")
		w.ok(w.detach("v1"))
		w.settle()
		before := w.Contents()

		wrong := spec(0, p1, p2)
		wrong.WWID = disk(3).WWID
		w.fails(w.try(wrong, atLeast(1)), volume.WrongDisk)
		w.attach(spec(0, p1, p2))
		w.holds(before)
		w.ok(w.detach("v0"))
		w.clean()
	})
}

func TestNameWithANewerRecordIsRefused(t *testing.T) {
	inWorld(t, func(w *world) {
		w.kill()
		w.unreadable = []records.Unreadable{{File: "v0", Path: "/v0.json", Newer: true, Err: errors.New("format 9")}}
		w.start()
		w.fails(w.try(spec(0, p1), atLeast(1)), volume.Unsupported, "format 9")
		w.fails(w.force("v0"), volume.Unsupported)
		w.check(len(w.stored()) == 0 && len(w.unreadable) == 1, "the record was not left alone")
	})
}

func TestDormantVolumeTakesTheCallersNewSecret(t *testing.T) {
	inWorld(t, func(w *world) {
		s := spec(0, p1)
		s.CHAP = oldCHAP
		w.attach(s)
		w.SetCHAP(iqn, newCHAP)
		w.powerCut()
		s.CHAP = newCHAP
		w.attach(s)
	})
}

func TestUnchangedDeclarationDoesNotUndoAnUpdate(t *testing.T) {
	inWorld(t, func(w *world) {
		w.declare(volume.Declarations{Specs: []volume.Spec{spec(0, p1)}})
		w.becomes(5*time.Second, "v0", volume.Healthy, 1)
		w.ok(w.update("v0", volume.Change{Portals: &[]volume.Portal{p2}}))
		w.restart()
		w.settle()
		w.check(slices.Equal(w.portalsInUse(), []volume.Portal{p2}), "sessions to %v", w.portalsInUse())
	})
}

func TestDeclaredVolumeThatIsStuckDetachingDelaysNoStart(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetPortal(p1, array.Stalling)
		w.declare(volume.Declarations{Specs: []volume.Spec{spec(0, p1)}})
		time.Sleep(time.Second)
		w.meanwhile(func() error { return w.detach("v0") })
		start := time.Now()
		w.restart()
		w.check(time.Since(start) < time.Second && w.status("v0").State == volume.Detaching, "took %s", time.Since(start))
		w.becomes(time.Minute, "v0", volume.Healthy, 1)
	})
}
