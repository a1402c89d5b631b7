package engine_test

import (
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

func TestRideOutIsInForceWhenACallReturns(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Lag("SetRideOut", 20*time.Second)

		status := w.attach(spec(0, p1, p2))
		w.check(status.RideOutInForce == "120s", "in force after the attach: %q", status.RideOutInForce)

		w.ok(w.update("v0", volume.Change{RideOut: new(volume.Forever)}))
		w.check(w.status("v0").RideOutInForce == "forever", "in force after the update: %q", w.status("v0").RideOutInForce)
	})
}

func TestAttachWhoseRideOutNeverAppliesIsTakenBack(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Lag("SetRideOut", time.Hour)
		w.fails(w.try(spec(0, p1, p2), atLeast(1)), volume.Timeout, "ride_out")
		w.clean()
	})
}

func TestABootAsksForRideOutsBeforeAnyDiskExists(t *testing.T) {
	inWorld(t, func(w *world) {
		persistent := spec(0, p1, p2)
		persistent.Persistent = true
		w.attach(persistent)
		w.attach(spec(1, p3))
		before := w.Count("SetRideOut")
		w.setAll(array.Refusing)

		w.powerCut()
		time.Sleep(time.Minute)
		w.fails(w.try(spec(1, p3), atLeast(1)), volume.Unreachable)

		w.check(w.Count("SetRideOut") == before+1, "%d requests since the boot, want only the persistent volume's", w.Count("SetRideOut")-before)
		w.ok(w.detach("v0"))
		w.ok(w.detach("v1"))
		w.clean()
	})
}

func TestOverriddenRideOutIsReported(t *testing.T) {
	inWorld(t, func(w *world) {
		w.OverrideRideOut(0)
		status := w.attach(spec(0, p1, p2))
		w.check(status.Health == volume.Degraded && strings.Contains(status.Reason, "multipathd applies 0"), "it is %+v", status)
	})
}
