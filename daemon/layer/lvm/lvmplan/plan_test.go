package lvmplan_test

import (
	"testing"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/lvm/lvmplan"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
)

func TestPlan(t *testing.T) {
	type state = lvmplan.State
	failedAdoption := func(s *state) { s.Record.Phase, s.Record.Presence.FoundMap = records.Undoing, true }
	for name, c := range map[string]struct {
		change func(*state)
		stage  layer.Stage
		want   reconcile.Op
	}{
		"at rest":                     {func(*state) {}, layer.Build, ""},
		"a device that was made anew": {func(s *state) { s.Below.Instance++ }, layer.Build, lvmplan.Activate},
		"the same, in an outage":      {func(s *state) { s.Below.Instance, s.Below.Serving = 2, false }, layer.Build, ""},
		"a caller asks":               {func(s *state) { s.Memory.Asked++ }, layer.Build, lvmplan.Activate},
		"a group is incomplete":       {func(s *state) { s.Memory.Incomplete = &host.VolumeGroup{Missing: 1} }, layer.Build, lvmplan.Activate},
		"a detach":                    {func(s *state) { s.Record.Phase = records.Detaching }, layer.Remove, lvmplan.Deactivate},
		"one without the option":      {func(s *state) { s.Record.Spec.Layers.ActivateLVM = false }, layer.Remove, ""},
		"a failed adoption":           {failedAdoption, layer.Remove, ""},
		"a failed attach that found them active": {func(s *state) {
			failedAdoption(s)
			s.Memory.Tried, s.Record.Presence.FoundLogicalVolumes = true, true
		}, layer.Remove, ""},
		"a shutdown finds one in use": {func(s *state) { s.Intent.Goal, s.Memory.DeactivateTried = layer.Shutdown, true }, layer.Remove, ""},
	} {
		s := &state{Below: layer.Device{Name: "dm-0", Instance: 1, Ready: true, Serving: true}, LogicalVolumes: []host.MappedDevice{{Name: "dm-1"}}}
		s.Record.Phase, s.Record.Spec.Layers.ActivateLVM, s.Record.Presence.LVMActivatedOn = records.Attached, true, s.DeviceID()
		c.change(s)
		steps, done := s.Plan(c.stage)
		var got reconcile.Op
		for _, step := range steps {
			got += step.Key.Op
		}
		if got != c.want || done != (c.want == "") {
			t.Errorf("%s: got %q, done %t", name, got, done)
		}
	}
}
