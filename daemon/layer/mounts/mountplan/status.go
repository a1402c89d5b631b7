package mountplan

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// stateOf says how a mount is, and what is wrong with it.
func (s *State) stateOf(m Mount) (volume.MountState, error) {
	switch {
	case m.Record.Dormant || s.Record.Phase == records.Dormant:
		return volume.MountDormant, nil
	case m.Record.Leaving || s.Intent.Goal != layer.Up:
		return volume.Unmounting, s.Steps.Last(m.Directory(), Unmount).Err
	case m.Mounted == nil:
	case s.Memory.Failure != "":
		return volume.MountFailed, volume.Errorf(volume.Failed, "%s", s.Memory.Failure+s.failureAdvice())
	case m.Foreign != nil:
		return volume.MountFailed, volume.Errorf(volume.Conflict, "%s is mounted over it", m.Foreign.Source)
	case s.Steps.Running(m.Directory(), MakeMount):
		return volume.Mounting, nil // its mark is not recorded yet
	case !m.Mounted.Orphan:
		return volume.Mounted, nil
	}
	err := s.Steps.Last(m.Directory(), MakeMount).Err
	if err != nil && !errors.Is(err, ErrOuterMount) {
		return volume.MountFailed, err
	}
	return volume.Mounting, err
}

// Describe adds the mounts and their health to a status.
func (s *State) Describe(status *volume.Status) {
	status.Mounts = nil
	var failure, delay string
	for _, m := range s.Mounts {
		state, err := s.stateOf(m)
		status.Mounts = append(status.Mounts, s.mountStatus(m, state, err))
		isBeingFinishedForCaller := m.Mounted != nil && s.HasRequest(m.Directory(), anyCaller)
		switch {
		case m.Mounted != nil && s.Memory.Failure != "":
			failure = m.Directory() + ": " + s.Memory.Failure + s.failureAdvice()
		case m.Record.Fresh: // its caller is waiting to hear
		case state == volume.MountFailed:
			failure = fmt.Sprintf("%s: %v", m.Directory(), err)
		case state == volume.Mounting && !isBeingFinishedForCaller:
			delay = cmp.Or(delay, m.Directory()+" is not mounted yet")
		}
	}
	if s.Memory.Check == ThoroughCheck && s.Memory.Outages > 0 && s.Filesystem() != nil {
		delay = cmp.Or(delay, "checking that the filesystem has survived")
	}
	if failure != "" {
		layer.Worsen(status, volume.HealthFailed, failure)
	} else if delay != "" && status.Health == volume.Healthy {
		layer.Worsen(status, volume.Degraded, delay)
	}
	problem := s.stepProblem()
	if problem != "" {
		layer.Worsen(status, volume.Degraded, problem)
	}
}

func (s *State) mountStatus(m Mount, state volume.MountState, err error) volume.MountStatus {
	entry := m.Record
	row := volume.MountStatus{Directory: entry.Directory, ReadOnly: entry.IsReadOnly(), Block: entry.Block, Options: entry.Options, State: state}
	if !entry.Block {
		row.FS = cmp.Or(s.Record.Filesystem.Type, entry.FS)
	}
	if err != nil {
		row.LastError = err.Error()
	}
	return row
}

// stepProblem is the failure of a step that belongs to no one mount, or "".
func (s *State) stepProblem() string {
	for _, op := range []reconcile.Op{SetReadOnly, GrowFS} {
		err := s.Steps.Last(wholeFilesystem, op).Err
		if err != nil {
			return op.Failed(err)
		}
	}
	return ""
}
