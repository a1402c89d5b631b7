package mountplan

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/volume"
)

// The functions here answer callers. A failure counts against a call only if it came since that began.

// MountVerdict returns nil once a request's mount is in place, as the caller asked for it.
func (s *State) MountVerdict(r Request) error {
	directory := volume.Quote(r.Mount.Directory)
	m, listed := s.MountAt(r.Mount.Directory)
	listed = listed && !m.Record.Dormant
	switch {
	case !listed && r.Refusal != nil:
		return onDirectory(r.Mount.Directory, r.Refusal)
	case !listed || m.Record.Leaving:
		return volume.Errorf(volume.Failed, "an unmount of %s cancelled it", directory)
	}
	err := checkExisting(r, m)
	if err != nil {
		return err
	}
	state, err := s.stateOf(m)
	switch {
	case s.isInPlace(m) && !r.needsRemount() && !s.isGrowingFor(r):
		return onDirectory(r.Mount.Directory, r.RemountErr)
	case state == volume.MountFailed && !m.Record.Fresh && s.failedFor(r, m, err):
		return onDirectory(r.Mount.Directory, err)
	case m.Mounted == nil && s.Memory.Failure != "":
		return volume.Errorf(volume.Failed, "%s; unmount it everywhere first", s.Memory.Failure)
	}
	return layer.NotYet(s.mountTimeout(r, m, err))
}

func onDirectory(directory string, err error) error {
	if err == nil {
		return nil
	}
	return volume.Errorf(volume.KindOf(err), "on %s: %w", volume.Quote(directory), err)
}

// checkExisting returns Conflict if the directory is mounted in a way that no remount could change.
func checkExisting(r Request, m Mount) error {
	directory := volume.Quote(r.Mount.Directory)
	isOtherSubvolume := func(option string) bool {
		return volume.ChoosesSubvolume(option) && !slices.Contains(m.Record.Options, option)
	}
	switch {
	case m.Mounted == nil:
	case r.Mount.FS != "" && r.Mount.FS != m.Mounted.FS:
		return volume.Errorf(volume.Conflict, "it is mounted on %s as %s", directory, m.Mounted.FS)
	case r.Existed && !r.Mount.KeepExisting && slices.ContainsFunc(r.Mount.Options, isOtherSubvolume):
		return volume.Errorf(volume.Conflict, "another subvolume is mounted on %s; unmount it first", directory)
	case r.Existed && !r.Mount.KeepExisting && r.Mount.Once && !m.Record.Once:
		return volume.Errorf(volume.Conflict, "it is mounted on %s without once; unmount it first", directory)
	}
	return nil
}

// isInPlace reports whether a mount is made and recorded, and its filesystem is known to work as far as that can be told.
func (s *State) isInPlace(m Mount) bool {
	state, _ := s.stateOf(m)
	isChecked := s.Memory.Check == NoCheck || m.Record.Block || !s.Below.Serving
	return state == volume.Mounted && isChecked && !m.Record.Fresh
}

// isGrowingFor reports whether the caller would find less space than an earlier resize has promised.
// A filesystem that cannot grow is still mounted, and the status says what is wrong.
func (s *State) isGrowingFor(r Request) bool {
	return s.mustGrow() && s.Below.Usable() && s.Steps.Last(wholeFilesystem, GrowFS).At.Before(r.Since)
}

// failedFor reports whether a mount's failure is an answer to this caller.
func (s *State) failedFor(r Request, m Mount, err error) bool {
	isRecent := m.Mounted != nil || !s.Steps.Last(m.Directory(), MakeMount).At.Before(r.Since)
	// Such a try began without this caller's assume_unmounted.
	isOverruled := r.Mount.AssumeUnmounted && errors.Is(err, errMountedElsewhere)
	return isRecent && !isOverruled
}

func (s *State) mountTimeout(r Request, m Mount, err error) error {
	directory, limit := volume.Quote(r.Mount.Directory), r.Deadline.Sub(r.Since)
	if s.Steps.Running(m.Directory(), MakeMount) || m.Mounted != nil {
		return volume.Errorf(volume.Timeout, "on %s: still formatting, checking or mounting after %s; "+
			"that goes on, and a repeated call waits for it", directory, limit)
	}
	why := cmp.Or(s.stepProblem(), s.Below.Problem, "another step on the filesystem has not ended")
	if err != nil {
		why = err.Error()
	}
	return volume.Errorf(volume.Timeout, "on %s: gave up after %s: %s", directory, limit, why)
}

// UnmountRefusal returns the definite failure of the latest try at an unmount, or nil.
func (s *State) UnmountRefusal(directory string, since time.Time) error {
	last := s.Steps.Last(directory, Unmount)
	if !layer.RefusedSince(last, since) || s.Steps.Running(directory, Unmount) {
		return nil
	}
	return last.Err
}

// GrowVerdict returns nil once a filesystem that is mounted writable fills its device.
// Any other grows at its next writable mount, also one that lund has not seen yet.
func (s *State) GrowVerdict(since time.Time) error {
	fs, last := s.Filesystem(), s.Steps.Last(wholeFilesystem, GrowFS)
	switch {
	case fs == nil || fs.ReadOnly || !s.Record.Filesystem.Grow:
		return nil
	case s.Memory.Failure != "":
		return volume.Errorf(volume.Failed, "the device has grown, but %s", s.Memory.Failure)
	case last.Err != nil && !last.At.Before(since):
		return volume.Errorf(volume.KindOf(last.Err), "the device has grown, but not the filesystem: %w", last.Err)
	}
	return layer.NotYet(nil)
}
