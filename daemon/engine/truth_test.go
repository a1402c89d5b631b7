package engine_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host/hosttest"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

func TestAMountReturnsOnlyOnceTheFilesystemHasGrown(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(withDirectory(0, "/a"))
		w.ok(w.unmount("/a"))
		w.SetLUN(iqn, 0, hosttest.LUN{WWID: disk(0).WWID, Size: 2 * gib})
		_, err := w.resize("v0")
		w.ok(err)
		w.Lag("Grow", 5*time.Second)

		w.ok(w.mount("v0", on("/a")))

		w.check(w.Count("Grow") == 1, "it has been grown %d times", w.Count("Grow"))
	})
}

func TestAPathThatTheTargetKeepsDownIsToldFromOneThatTheNetworkDoes(t *testing.T) {
	inWorld(t, func(w *world) {
		s := spec(0, p1, p2)
		s.CHAP = oldCHAP
		w.SetCHAP(iqn, oldCHAP)
		w.attach(s)
		w.SetCHAP(iqn, newCHAP)
		w.SetPortal(p1, array.Refusing)
		time.Sleep(time.Minute)
		w.check(strings.Contains(w.status("v0").Reason, "iscsid is reconnecting"), "reason: %s", w.status("v0").Reason)

		w.SetPortal(p1, array.Serving)

		time.Sleep(time.Minute)
		w.check(strings.Contains(w.status("v0").Reason, "may refuse the CHAP secret"), "reason: %s", w.status("v0").Reason)
	})
}

func TestEveryVolumeHasItsTrueStatusWhenLundIsReady(t *testing.T) {
	inWorld(t, func(w *world) {
		for lun := range uint64(4) {
			w.attach(spec(lun, p1, p2))
		}
		for range 20 {
			w.restart()
			for _, status := range w.lund.Volumes() {
				w.check(status.Health == volume.Healthy, "%s is %s: %s", status.Name, status.Health, status.Reason)
			}
		}
	})
}

func TestTheRepeatOfAnUpdateThatTimedOutWaitsForTheOldPaths(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.Lag("RemoveDisk", 25*time.Second)
		change := volume.Change{Portals: &[]volume.Portal{p1, p3}, Timeout: 10 * time.Second}
		w.fails(w.lund.Update(context.Background(), "v0", change), volume.Timeout, "not gone yet")

		w.ok(w.update("v0", change))

		w.check(len(w.sessions()) == 2, "there are sessions to %v", w.portalsInUse())
	})
}
