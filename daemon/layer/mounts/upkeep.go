package mounts

import (
	"cmp"
	"time"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/mounts/mountplan"
	"github.com/lund-storage/lund/daemon/volume"
)

// AskRecovery has the filesystem checked, and recovered if it has died. recovered is set if it had.
// The recovery goes on if the caller leaves.
func (l *Layer) AskRecovery(since time.Time, recovered *bool) layer.Question {
	l.memory.Check = mountplan.ThoroughCheck
	l.Wake(layer.Retry)
	l.env.Clock.LookAgain()
	answer := func() error {
		s := l.state
		err := s.CheckRecovery()
		switch {
		case err != nil:
			return err
		case !s.Below.Usable():
			return layer.NotYet(volume.Errorf(volume.Unreachable, "its device does not work yet: %s", s.Below.Problem))
		case s.NeedsRecovery() && !*recovered:
			l.memory.Recovery, *recovered = l.memory.Recovery.Next(s.Now), true
			l.env.Clock.LookAgain()
			return layer.NotYet(nil)
		}
		*recovered = *recovered || s.Memory.Recovery.Stage != mountplan.NotRecovering
		return s.RecoveryVerdict(since)
	}
	return layer.Question{Answer: answer, Drop: func() {}}
}

// AskTrim has the filesystem's free space discarded, and sets bytes to how much that was. Only one caller may ask at a time.
func (l *Layer) AskTrim(bytes *uint64) layer.Question {
	set := func(trim mountplan.Trim) {
		l.memory.Trim = trim
		l.env.Clock.LookAgain()
	}
	set(mountplan.Trim{Asked: true})
	answer := func() error {
		*bytes = l.state.Memory.Trim.Bytes
		return cmp.Or(mountplan.CheckTrimmable(l.state.Record), l.state.TrimVerdict())
	}
	return layer.Question{Answer: answer, Drop: func() { set(mountplan.Trim{}) }}
}
