package engine_test

import (
	"slices"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host/hosttest"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// crashEverywhere checks that the host ends as the record that survives each crash asks.
func crashEverywhere(t *testing.T, stage func(*world), call func(*world) error, mustCover ...string) {
	t.Helper()
	killEverywhere(t, stage, call, (*world).endsAsRecorded, mustCover...)
}

// killEverywhere lists the changes that a call makes, and then repeats it once for each, killing
// lund just before that one. It restarts lund, with and without a reboot, and lets it settle.
// Steps on different paths run in any order, so a change is known by its kind and its number.
func killEverywhere(t *testing.T, stage func(*world), call func(*world) error, after func(w *world, rebooted bool), mustCover ...string) {
	t.Helper()
	run := func(w *world, killAt func([]string) bool) (changes []string) {
		stage(w)
		w.locked(func() { w.changes, w.killAt = nil, killAt })
		result := w.meanwhile(func() error { return call(w) })
		for dead := false; !dead && len(result) == 0; time.Sleep(5 * time.Millisecond) {
			w.locked(func() { dead = *w.dead })
		}
		w.kill()
		return w.changes
	}
	var all []string
	inWorld(t, func(w *world) { all = run(w, nil) })
	for _, change := range mustCover {
		if !slices.Contains(all, change) {
			t.Fatalf("the call never came to %s; only to %v", change, all)
		}
	}
	all = append(all, "the end")
	for _, reboot := range []bool{false, true} {
		for i, change := range all {
			n := occurrences(all[:i+1], change)
			inWorld(t, func(w *world) {
				w.t.Logf("killed before %s number %d; reboot: %t", change, n, reboot)
				run(w, func(changes []string) bool { return occurrences(changes, change) == n })
				if reboot {
					w.Reboot()
				}
				w.survivors = w.stored()
				w.setAll(array.Serving)
				w.start()
				w.settle()
				after(w, reboot)
			})
			if t.Failed() {
				return
			}
		}
	}
}

func occurrences(changes []string, of string) (n int) {
	for _, change := range changes {
		if change == of {
			n++
		}
	}
	return n
}

func (w *world) endsAsRecorded(rebooted bool) {
	w.t.Helper()
	var wanted []volume.Portal
	for _, rec := range w.survivors {
		if rebooted {
			rec.TakeBack()
		}
		s, listed := w.lund.Volume(rec.Spec.Name)
		switch {
		case rec.Phase == records.Detaching || (!rec.Established && (rec.Phase == records.Undoing || (rebooted && !rec.Spec.Persistent))):
			w.check(!listed, "%s was going, but is %s", rec.Spec.Name, s.State)
		case rebooted && !rec.Spec.Persistent:
			w.check(s.State == volume.Dormant, "%s is %s after a reboot", rec.Spec.Name, s.State)
		default:
			w.becomes(0, rec.Spec.Name, volume.Healthy, len(rec.Spec.Portals))
			w.check(len(w.mapOf(rec.Spec.LUN).Paths) == len(rec.Spec.Portals), "map: %+v", w.mapOf(rec.Spec.LUN))
			wanted = append(wanted, rec.Spec.Portals...)
		}
	}
	w.check(len(w.sessions()) == len(volume.Unique(wanted)), "sessions to %v, want %v", w.portalsInUse(), wanted)
	for _, s := range w.lund.Volumes() {
		w.ok(w.detach(s.Name))
	}
	w.clean()
}

func attached(w *world) {
	s := spec(0, p1, p2)
	s.Persistent = true
	w.attach(s)
	w.attach(spec(1, p1))
	time.Sleep(5 * time.Second)
}

func TestCrashAtEveryStepOfAttach(t *testing.T) {
	for _, persistent := range []bool{false, true} {
		crashEverywhere(t, func(*world) {}, func(w *world) error {
			s := spec(0, p1, p2, p3)
			s.ReadOnly, s.Persistent = true, persistent
			return w.try(s, atLeast(3))
		}, "Save", "Login", "Login in flight", "Scan", "AddPaths", "SetReadOnly", "Link", "SetRideOut")
	}
}

func TestCrashAtEveryStepOfAFailingAttach(t *testing.T) {
	crashEverywhere(t, func(w *world) { w.SetPortal(p3, array.Refusing) }, func(w *world) error {
		return w.try(spec(0, p1, p2, p3), atLeast(3))
	}, "Save", "Login", "RemoveMap", "RemoveDisk", "Logout", "Delete")
}

func TestCrashAtEveryStepOfDetach(t *testing.T) {
	crashEverywhere(t, attached, func(w *world) error { return w.detach("v0") },
		"Flush", "Save", "RemoveMap", "RemoveDisk", "Logout", "Unlink", "ClearRideOut", "Delete")
}

func TestCrashAtEveryStepOfAForcedDetach(t *testing.T) {
	crashEverywhere(t, func(w *world) {
		attached(w)
		w.setAll(array.Silent)
	}, func(w *world) error { return w.force("v0") },
		"StopQueueing", "Unmount", "RemoveMap", "Logout", "Delete")
}

func TestCrashAtEveryStepOfAMove(t *testing.T) {
	crashEverywhere(t, attached, func(w *world) error { return w.update("v0", volume.Change{Portals: &[]volume.Portal{p1, p3}}) },
		"Save", "Login", "Scan", "RemoveDisk", "Logout")
}

func TestCrashAtEveryStepOfAResize(t *testing.T) {
	crashEverywhere(t, attached, func(w *world) error {
		w.SetLUN(iqn, 0, hosttest.LUN{WWID: disk(0).WWID, Size: 2 * gib})
		_, err := w.resize("v0")
		return err
	}, "Save", "Rescan", "ResizeMap")
}
