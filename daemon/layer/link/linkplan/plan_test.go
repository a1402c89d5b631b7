package linkplan_test

import (
	"testing"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/link/linkplan"
	"github.com/lund-storage/lund/daemon/reconcile"
)

func TestPlan(t *testing.T) {
	ready := layer.Device{Name: "dm-3", Ready: true, Serving: true}
	for name, c := range map[string]struct {
		state  linkplan.State
		stage  layer.Stage
		want   reconcile.Op
		usable bool
	}{
		"no device":                       {linkplan.State{}, layer.Build, "", false},
		"a device that is not set up yet": {linkplan.State{Below: layer.Device{Name: "dm-3", Serving: true}}, layer.Build, "", false},
		"a new device":                    {linkplan.State{Below: ready}, layer.Build, linkplan.Link, false},
		"a link to an earlier device":     {linkplan.State{Below: ready, Linked: "dm-2"}, layer.Build, linkplan.Link, false},
		"systemd does not know the name":  {linkplan.State{Below: ready, Linked: "dm-3"}, layer.Build, linkplan.Announce, true},
		"all is well":                     {linkplan.State{Below: ready, Linked: "dm-3", Announced: true}, layer.Build, "", true},
		"a detach that may be called off": {linkplan.State{Below: ready, Linked: "dm-3"}, layer.Remove, "", true},
		"the end of a teardown":           {linkplan.State{}, layer.Tidy, linkplan.Unlink, false},
		"after that":                      {linkplan.State{Unlinked: true}, layer.Tidy, "", false},
	} {
		steps, done := c.state.Plan(c.stage)
		var got reconcile.Op
		for _, step := range steps {
			got += step.Key.Op
		}
		if got != c.want || done != (c.want == "") || c.state.Device().Usable() != c.usable {
			t.Errorf("%s: got %q, done %t, and %+v", name, got, done, c.state.Device())
		}
	}
}
