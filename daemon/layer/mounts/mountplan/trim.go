package mountplan

import (
	"slices"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Trim is a caller's request to return the filesystem's free space to the array.
type Trim struct {
	Asked, Done bool
	Bytes       uint64
	Err         error
}

// CheckTrimmable refuses a volume that is encrypted, or that lund has not mounted writable.
func CheckTrimmable(rec records.Record) error {
	isWritable := func(m records.Mount) bool { return !m.Dormant && !m.Block && !m.IsReadOnly() }
	if rec.Phase != records.Attached || !slices.ContainsFunc(rec.Mounts, isWritable) {
		return volume.Errorf(volume.Unsupported, "lund has no writable mount of a filesystem on it")
	}
	if rec.Spec.Layers.Encryption.On {
		return volume.Errorf(volume.Unsupported, "an encrypted volume passes no discards on")
	}
	return nil
}

// trimRefusal also ends a trim that is running, so that an unmount or a detach does not wait for it.
func (s *State) trimRefusal() error {
	fs := s.Filesystem()
	switch {
	case slices.ContainsFunc(s.Mounts, func(m Mount) bool { return m.Record.Leaving }) || s.Intent.Goal != layer.Up:
		return volume.Errorf(volume.Busy, "it is being unmounted")
	case !s.Below.Usable():
		return volume.Errorf(volume.Unreachable, "%s", s.Below.Problem)
	case s.Memory.Failure != "":
		return volume.Errorf(volume.Failed, "%s", s.Memory.Failure)
	case fs == nil || fs.ReadOnly:
		return volume.Errorf(volume.Busy, "its filesystem is not mounted writable now")
	}
	return nil
}

func (s *State) planTrim() []Step {
	if !s.Memory.Trim.Asked || s.Memory.Trim.Done || s.trimRefusal() != nil {
		return nil
	}
	return []Step{s.filesystemStep(TrimFS)}
}

// TrimVerdict returns nil once the trim that was asked for is done.
func (s *State) TrimVerdict() error {
	if s.Memory.Trim.Done {
		return s.Memory.Trim.Err
	}
	err := s.trimRefusal()
	if err != nil {
		return err
	}
	return layer.NotYet(volume.Errorf(volume.Timeout, "it was not finished in time, and has been stopped"))
}
