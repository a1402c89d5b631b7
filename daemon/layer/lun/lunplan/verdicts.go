package lunplan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// The functions here answer callers. A failure counts against a call only if it came since that began.

// HasPaths reports whether the paths meet the terms of an attach.
func (s *State) HasPaths(minPaths int) bool {
	isAttaching := s.Record.Phase == records.Attaching
	// A path from before a change of settings is no proof of the new ones.
	provesSettings := isAttaching && s.Record.Previous != nil
	up := s.countDistinct(func(p Path) bool {
		return p.Diagnosis.Works && p.Diagnosis.Verified && (p.Wanted || !provesSettings)
	})
	oneServes := s.any(func(p Path) bool { return p.Diagnosis.Verified && p.Diagnosis.serves() })
	lacksRideOut := isAttaching && s.RideOutPending()
	return up >= minPaths && oneServes && s.stuck() == "" && !s.awaitsFirstDiscovery() && !lacksRideOut
}

// awaitsDiscovery reports whether the volume uses SendTargets, and has no current answer.
func (s *State) awaitsDiscovery() bool { return s.Record.Spec.Discover && !s.Memory.Discovered }

func (s *State) awaitsFirstDiscovery() bool { return s.awaitsDiscovery() && !s.Record.Established }

// PathsComing reports whether a wanted path may yet come up.
func (s *State) PathsComing(since time.Time) bool {
	return s.any(func(p Path) bool {
		return p.Wanted && !p.Diagnosis.Works && !layer.RefusedSince(p.Diagnosis.Failure, since)
	})
}

// Fatal returns what ends a first attach, even one that never gives up.
func (s *State) Fatal() error {
	if s.Record.Established {
		return nil
	}
	return s.Memory.Fatal
}

// Misconfiguration returns what makes a caller's first attach wrong, however many of its paths work.
func (s *State) Misconfiguration(since time.Time) error {
	if s.Record.Established {
		return nil
	}
	for _, op := range []reconcile.Op{Discover, SetReadOnly} {
		last := s.Steps.Last(wholeVolume, op)
		if layer.RefusedSince(last, since) {
			return last.Err
		}
	}
	for _, p := range s.Paths {
		err := p.Diagnosis.Failure.Err
		if volume.KindOf(err) == volume.WrongDisk {
			return volume.Errorf(volume.WrongDisk, "%s: %w", p.Record.Portal, err)
		}
	}
	return nil
}

// AttachRefusal returns the error of an attach for which waiting is of no more use, or nil.
func (s *State) AttachRefusal(wait volume.Wait, since time.Time) error {
	reservation := s.reservationFailure()
	if layer.RefusedSince(reservation, since) {
		allowsMore := volume.KindOf(reservation.Err) == volume.Reserved && s.Memory.RefusedTakeover < wait.Takeover
		if allowsMore {
			return nil // that was the answer to another caller
		}
		return reservation.Err
	}
	for _, p := range s.Paths {
		failure := p.Diagnosis.Failure
		if volume.KindOf(failure.Err) == volume.Reserved && layer.RefusedSince(failure, since) {
			return failure.Err // it concerns the LUN, so no other path could do better
		}
	}
	possible := s.countDistinct(func(p Path) bool { return !layer.RefusedSince(p.Diagnosis.Failure, since) })
	// Waiting until every path has succeeded or failed once makes the error the same every time.
	someUntried := s.any(func(p Path) bool {
		failure := p.Diagnosis.Failure
		return !p.Diagnosis.Works && (failure.Err == nil || failure.At.Before(since))
	})
	if possible >= wait.MinPaths || someUntried || s.awaitsFirstDiscovery() {
		return nil
	}
	return s.TooFewPaths(wait.MinPaths, "", s.deviceProblem())
}

// TooFewPaths is the error of an attach that did not get its device. problem is what the top layer finds wrong.
func (s *State) TooFewPaths(minPaths int, prefix, problem string) error {
	up, all := s.countDistinct(works), s.countDistinct(anyPath)
	switch {
	case up == 0:
		return s.blame(anyPath, prefix)
	case up < minPaths:
		text := fmt.Sprintf("%s%d of %d paths work, and min_paths is %d", prefix, up, all, minPaths)
		return volume.Errorf(volume.TooFewPaths, "%s", strings.TrimSuffix(text+": "+s.PathReasons(), ": "))
	}
	return volume.Errorf(volume.Timeout, "%s%s", prefix, problem)
}

// recordsAllWanted reports whether every wanted path is in the record. Until then, counts of paths say nothing.
func (s *State) recordsAllWanted() bool { return s.count(isWanted) == len(s.Wanted) }

// HasOldPaths reports whether a path that is no longer wanted is still in the record.
func (s *State) HasOldPaths() bool { return s.count(isWanted) < len(s.Paths) }

// HasMoved reports whether an update has its new paths, and none of the old ones.
func (s *State) HasMoved(discoversAnew bool) bool {
	isDiscovering := discoversAnew && s.awaitsDiscovery()
	return s.recordsAllWanted() && !s.any(isUnproven) && !s.HasOldPaths() && !isDiscovering
}

// HasProvedPaths reports whether an update can no longer be taken back.
func (s *State) HasProvedPaths(discoversAnew bool) bool {
	return s.HasMoved(discoversAnew) || (s.recordsAllWanted() && s.MayRetire())
}

// UpdateVerdict says why an update's paths are not proved. It is NotYet unless discovery was refused, or a path
// that has to work, or all the new ones. old are the paths that were wanted before.
func (s *State) UpdateVerdict(old []records.Path, since time.Time) error {
	discovery := s.Steps.Last(wholeVolume, Discover)
	if layer.RefusedSince(discovery, since) {
		return discovery.Err
	}
	isRefused := func(p Path) bool { return layer.RefusedSince(p.Diagnosis.Failure, since) }
	isNew := func(p Path) bool { return p.Wanted && !slices.ContainsFunc(old, p.Record.SameAs) }
	allNewRefused := s.any(isNew) && !s.any(func(p Path) bool { return isNew(p) && !isRefused(p) })
	vitalRefused := s.any(func(p Path) bool { return isUnproven(p) && isRefused(p) })
	if allNewRefused || vitalRefused {
		return s.blame(isWanted, "")
	}
	return layer.NotYet(s.blame(isWanted, ""))
}

// ResizeVerdict returns nil once the device has the size that the paths now report.
func (s *State) ResizeVerdict() error {
	sizes, recorded := s.sizes(), s.Record.LUN.Size
	// While sizes differ, a multipathd that starts or reconfigures removes the map, unless it is open.
	isRescanning := s.any(func(p Path) bool { return p.Diagnosis.Next == Rescan && s.Steps.Last(p.ID, Rescan).Err == nil })
	switch {
	case s.Rechecking():
	case len(sizes) == 0:
		return s.blame(anyPath, "no path can tell its size: ")
	case slices.Min(sizes) < recorded:
		return volume.Errorf(volume.WrongDisk, "the LUN has shrunk from %d to %d bytes, and lund never shrinks a device", recorded, slices.Min(sizes))
	case len(sizes) > 1:
		return volume.Errorf(volume.Failed, "its paths disagree on its size (%v bytes); try again once the array has settled", sizes)
	case s.Top().Size == sizes[0] && !isRescanning:
		return nil
	}
	return layer.NotYet(nil)
}

// TakesCommands reports whether a path leads to the LUN and can be sent a command.
func (s *State) TakesCommands(p Path) bool { return p.Answering() && s.Confirms(p) }

// ProbeVerdict returns nil once a probe has a path. With everyPath, each has to work or have failed.
// timeoutPrefix begins the error for a deadline.
func (s *State) ProbeVerdict(everyPath bool, since time.Time, timeoutPrefix string) error {
	hiding := s.reservationFailure()
	isDiscovering := s.awaitsDiscovery() && s.Steps.Last(wholeVolume, Discover).Err == nil
	someUntried := isDiscovering || s.any(func(p Path) bool { return !s.TakesCommands(p) && p.Diagnosis.Failure.Err == nil })
	allRefused := !s.any(func(p Path) bool { return !layer.RefusedSince(p.Diagnosis.Failure, since) })
	switch {
	case s.Memory.Fatal != nil:
		return s.Memory.Fatal
	case layer.RefusedSince(hiding, since):
		return hiding.Err
	case s.any(s.TakesCommands) && s.MapHidden && (!everyPath || !someUntried):
		return nil
	case allRefused && !isDiscovering:
		return s.blame(anyPath, "")
	}
	return layer.NotYet(s.blame(anyPath, timeoutPrefix))
}
