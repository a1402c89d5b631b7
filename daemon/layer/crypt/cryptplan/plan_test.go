package cryptplan_test

import (
	"testing"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/crypt/cryptplan"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

const header = 16 << 20

// open is an encrypted volume at rest.
func open() *cryptplan.State {
	s := &cryptplan.State{
		Intent:  layer.Intent{Goal: layer.Up},
		Below:   layer.Device{Name: "dm-0", Size: 1<<30 + header, Ready: true, Serving: true},
		Mapping: &host.Mapping{Device: "dm-1", On: "dm-0", Size: 1 << 30},
		Memory:  cryptplan.Memory{Passphrase: "known", CheckedFile: "/key"},
	}
	s.Record.LUKS = records.LUKS{UUID: "a", DataOffset: header}
	s.Record.Spec.Layers.Encryption = volume.Encryption{On: true, Passphrase: volume.Passphrase{File: "/key"}}
	return s
}

func TestPlan(t *testing.T) {
	type state = cryptplan.State
	ask := func(passphrase volume.Secret, rotation *volume.Rotation) func(*state) {
		return func(s *state) {
			s.Requests = []cryptplan.Request{{ID: 1, Passphrase: volume.Passphrase{Text: passphrase}, Rotation: rotation}}
		}
	}
	for name, c := range map[string]struct {
		change func(*state)
		stage  layer.Stage
		want   reconcile.Op
		device string // that the layer above may use
	}{
		"at rest":                     {func(*state) {}, layer.Build, "", "dm-1"},
		"not encrypted":               {func(s *state) { s.Record.Spec.Layers = volume.Layers{} }, layer.Build, "", "dm-0"},
		"locked":                      {func(s *state) { s.Mapping = nil }, layer.Build, cryptplan.Unlock, ""},
		"locked, in an outage":        {func(s *state) { s.Mapping, s.Below.Serving = nil, false }, layer.Build, "", ""},
		"left by a forced detach":     {func(s *state) { s.Mapping.Failed, s.Mapping.On = true, "" }, layer.Build, cryptplan.Unlock, ""},
		"on a disk that was replaced": {func(s *state) { s.Mapping.On = "" }, layer.Build, cryptplan.Close, ""},
		"suspended by someone":        {func(s *state) { s.Mapping.Suspended = true }, layer.Build, "", ""},
		"the LUN has grown":           {func(s *state) { s.Below.Size += 4096 }, layer.Build, cryptplan.Grow, "dm-1"},
		"by less than a sector":       {func(s *state) { s.Below.Size += 512 }, layer.Build, "", "dm-1"},
		"a repeated attach":           {ask("known", nil), layer.Build, "", "dm-1"},
		"one with another passphrase": {ask("other", nil), layer.Build, cryptplan.Test, "dm-1"},
		"a rotation":                  {ask("other", &volume.Rotation{}), layer.Build, cryptplan.Rotate, "dm-1"},
		"one that a crash cut short":  {func(s *state) { s.Record.LUKS.Rotation.Stage = records.Removing }, layer.Build, cryptplan.Rotate, "dm-1"},
		"another file is declared":    {func(s *state) { s.Memory.CheckedFile = "/old" }, layer.Build, cryptplan.Test, "dm-1"},
		"a teardown":                  {func(s *state) { s.Intent.Goal = layer.Down }, layer.Remove, cryptplan.Close, "dm-1"},
		"a shutdown finds it in use":  {func(s *state) { s.Intent.Goal, s.Memory.CloseTried = layer.Shutdown, true }, layer.Remove, "", "dm-1"},
	} {
		s := open()
		c.change(s)
		steps, _ := s.Plan(c.stage)
		var got reconcile.Op
		for _, step := range steps {
			got += step.Key.Op
		}
		device := s.Device()
		if !device.Usable() {
			device.Name = ""
		}
		if got != c.want || device.Name != c.device {
			t.Errorf("%s: got %q and %+v", name, got, device)
		}
	}
}

func TestOnlyLundsOwnHeaderWithoutAKeyslotIsUnfinished(t *testing.T) {
	formatting := records.LUKS{UUID: "a", Formatting: true}
	for name, c := range map[string]struct {
		header  host.LUKSHeader
		history records.LUKS
		want    bool
	}{
		"its own":                   {host.LUKSHeader{UUID: "a"}, formatting, true},
		"one that has a keyslot":    {host.LUKSHeader{UUID: "a", Keyslots: []int{0}}, formatting, false},
		"another host's":            {host.LUKSHeader{UUID: "b"}, formatting, false},
		"one that was erased later": {host.LUKSHeader{UUID: "a"}, records.LUKS{UUID: "a"}, false},
	} {
		if cryptplan.IsUnfinished(c.header, c.history) != c.want {
			t.Errorf("%s: want %t", name, c.want)
		}
	}
}
