package lunplan

import (
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/volume"
)

// A detach first checks that nothing uses the device and that it can be flushed, to the right disk.
// Until then the volume stays attached and cared for, so a refusal costs nothing.

// StaysAttached ends the errors of that check.
const StaysAttached = "it stays attached; force gives up its unwritten data"

func (s *State) planDetachCheck() []Step {
	asked := s.Intent.DetachCheck.Serial
	pathsHaveSettled := s.Flushable() || s.Fenced() || (!s.Rechecking() && !s.any(s.isChanging))
	due := asked > s.Memory.Check.Serial && pathsHaveSettled
	if asked == 0 || (!due && !s.Steps.Running(wholeVolume, CheckDetach)) {
		return nil
	}
	return []Step{s.volumeStep(CheckDetach)}
}

// Flushable reports whether a path that serves has confirmed the WWID since the detach was asked for.
func (s *State) Flushable() bool {
	return s.any(func(p Path) bool {
		return p.Diagnosis.Verified && p.Diagnosis.serves() && !p.Memory.IdentifiedAt.Before(s.Intent.DetachCheck.Since)
	})
}

// isChanging reports whether a path is on its way up with no failure so far, or on its way out.
func (s *State) isChanging(p Path) bool {
	d := p.Diagnosis
	isComing := p.Answering() && !d.Works && d.Failure.Err == nil
	return isComing || d.Removal.IgnoreUsers || s.Steps.Running(p.ID, RemoveDisk)
}

// MayReturn lists the paths that have not been refused since the detach was asked for.
func (s *State) MayReturn() []Path {
	return slices.DeleteFunc(slices.Clone(s.Paths), func(p Path) bool {
		return !p.Record.Address.IsValid() || layer.RefusedSince(p.Diagnosis.Failure, s.Intent.DetachCheck.Since)
	})
}

// Unflushable is the error of a detach that has no path to flush through.
func (s *State) Unflushable() error {
	return volume.Errorf(volume.Unreachable, "no path can flush it (%s), so %s", s.PathReasons(), StaysAttached)
}

// DetachVerdict answers the request for a check that has this serial. limit is the caller's timeout.
func (s *State) DetachVerdict(serial int, limit time.Duration) error {
	switch {
	case s.Memory.Check.Serial >= serial:
		return s.Memory.Check.Err
	case !s.Serving():
		return layer.NotYet(s.Unflushable())
	}
	return layer.NotYet(volume.Errorf(volume.Timeout, "could not flush it within %s, so %s", limit, StaysAttached))
}
