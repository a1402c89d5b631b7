package mountplan

import (
	"testing"

	"github.com/lund-storage/lund/daemon/layer"
)

func TestARecoveryNeedsADeadFilesystemOnAWorkingDevice(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*State)
		want   bool
	}{
		"all is ready":            {func(*State) {}, true},
		"the filesystem works":    {func(s *State) { s.Memory.Failure = "" }, false},
		"no path serves":          {func(s *State) { s.Below.Serving = false }, false},
		"the device is not ready": {func(s *State) { s.Below.Ready = false }, false},
		"lund is stopping":        {func(s *State) { s.Intent.Stopping = true }, false},
		"one is under way":        {func(s *State) { s.Memory.Recovery.Stage = Unmounting }, false},
	} {
		s := &State{Intent: layer.Intent{Goal: layer.Up}, Below: layer.Device{Ready: true, Serving: true}, Memory: Memory{Failure: "it has shut down"}}
		c.change(s)
		if s.NeedsRecovery() != c.want {
			t.Errorf("%s: got %t", name, !c.want)
		}
	}
}
