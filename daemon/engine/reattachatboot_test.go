package engine_test

import (
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

// These tests give new settings to a volume that is still attaching after a boot.

// bootWithoutTheArray leaves a persistent volume attaching.
func (w *world) bootWithoutTheArray(s volume.Spec) {
	w.attach(s)
	w.setAll(array.Silent)
	w.powerCut()
}

func TestACallerNeverSucceedsWithTheSettingsOfOneWhoFailed(t *testing.T) {
	inWorld(t, func(w *world) {
		by := func(caller string) volume.Spec {
			return giving(func(s *volume.Spec) { s.Labels, s.Given.Labels = map[string]string{"by": caller}, true }, p1)
		}
		w.bootWithoutTheArray(giving(persistently, p1))
		first := w.meanwhile(func() error { return w.try(by("first"), atLeast(1)) })
		time.Sleep(time.Second)
		short := atLeast(1)
		short.Timeout = 5 * time.Second

		w.fails(w.try(by("second"), short), volume.Busy, "other settings")
		w.setAll(array.Serving)

		w.ok(<-first)
		w.check(w.status("v0").Labels["by"] == "first", "got %+v", w.status("v0"))
	})
}

func TestLundsOwnAttachAtBootDoesNotProveACallersSettings(t *testing.T) {
	inWorld(t, func(w *world) {
		w.bootWithoutTheArray(giving(persistently, p1, p2))
		notPersistent := func(s *volume.Spec) { s.Given.Persistent = true }
		call := w.meanwhile(func() error { return w.try(giving(notPersistent, p1, p3), atLeast(2)) })
		time.Sleep(time.Second)
		w.SetPortal(p1, array.Serving)
		w.SetPortal(p2, array.Serving)

		w.check(<-call != nil, "the call succeeded with a silent portal")
		time.Sleep(time.Hour)

		s := w.status("v0")
		w.check(s.Persistent && s.Health == volume.Healthy && s.PathsUp == 2, "got %+v", s)
	})
}

func TestANewSecretAtBootReachesTheNeighbours(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetCHAP(iqn, oldCHAP)
		for lun := range uint64(2) {
			s := spec(lun, p1)
			s.CHAP, s.Persistent = oldCHAP, true
			w.attach(s)
		}
		w.SetCHAP(iqn, newCHAP)
		w.powerCut()
		time.Sleep(time.Minute)

		w.ok(w.try(giving(func(s *volume.Spec) { s.CHAP, s.Given.CHAP = newCHAP, true }, p1), atLeast(1)))
		time.Sleep(time.Minute)

		w.check(w.status("v1").Health == volume.Healthy, "got %+v", w.status("v1"))
	})
}
