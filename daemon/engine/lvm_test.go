package engine_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host/hosttest/upper"
	"github.com/lund-storage/lund/daemon/volume"
)

func withLVM(lun uint64) volume.Spec {
	s := spec(lun, p1)
	s.Layers.ActivateLVM, s.Given.ActivateLVM, s.Persistent = true, true, true
	return s
}

func (w *world) groupIsActive(want bool) {
	w.t.Helper()
	w.check(slices.Contains(w.upper.Contents(), "group data") == want, "the host has %v", w.upper.Contents())
}

// The fake gives its maps the lowest free numbers.
var spanning = upper.Group{Name: "data", Devices: []string{"dm-0", "dm-1"}}

func TestAVolumeGroupIsActivatedOnceAllItsVolumesAreThere(t *testing.T) {
	inWorld(t, func(w *world) {
		w.upper.SetGroup(spanning)
		s := w.attach(withLVM(0))
		w.check(s.Health == volume.Degraded && strings.Contains(s.Reason, `"data" is not active`), "it is %+v", s)
		w.groupIsActive(false)
		w.attach(withLVM(1))
		w.groupIsActive(true)
		w.becomes(3*time.Second, "v0", volume.Healthy, 1)

		before := w.upper.Count("Activate")
		w.restart()
		w.settle()
		w.check(w.upper.Count("Activate") == before, "a restart of lund has activated it again")

		w.powerCut()
		w.becomes(10*time.Second, "v0", volume.Healthy, 1)
		w.becomes(10*time.Second, "v1", volume.Healthy, 1)
		w.groupIsActive(true)
		w.ok(w.detach("v0"))
		w.groupIsActive(false)
		time.Sleep(10 * time.Second)
		s = w.status("v1")
		w.check(s.Health == volume.Degraded && strings.Contains(s.Reason, "is not active"), "the other volume is %+v", s)
		w.ok(w.detach("v1"))
		w.clean()
	})
}

func TestOnlyActivateLVMActivatesAndDeactivates(t *testing.T) {
	inWorld(t, func(w *world) {
		w.upper.SetGroup(upper.Group{Name: "data", Devices: []string{"dm-0"}})
		w.attach(spec(0, p1))
		w.settle()
		w.groupIsActive(false)
		w.ok(w.update("v0", volume.Change{ActivateLVM: new(true)}))
		w.groupIsActive(true)
		w.BeginShutdown()
		w.stop()
		w.groupIsActive(false)
		w.check(len(w.sessions()) == 0, "the shutdown has left a session")
	})
}

func TestALogicalVolumeThatComesIntoUseCallsTheDetachOff(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(withLVM(0))
		w.upper.SetGroup(upper.Group{Name: "data", Devices: []string{"dm-0"}, Active: true, InUse: true})
		w.fails(w.detach("v0"), volume.Busy, "data")
		w.becomes(time.Minute, "v0", volume.Healthy, 1)
		w.ok(w.force("v0"))
		w.clean()
	})
}
