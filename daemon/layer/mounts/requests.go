package mounts

import (
	"reflect"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/mounts/mountplan"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// The methods here are the edits that calls make to a volume's mounts.

// Open tells the layer of a caller who waits for a mount. recorded says that the record has it from this caller.
func (l *Layer) Open(mount volume.Mount, since, deadline time.Time, recorded bool) *mountplan.Request {
	l.lastRequest++
	r := &mountplan.Request{ID: l.lastRequest, Mount: mount, Since: since, Deadline: deadline, Recorded: recorded}
	l.requests = append(l.requests, r)
	l.env.Clock.LookAgain()
	return r
}

// Close undoes Open.
func (l *Layer) Close(r *mountplan.Request) {
	l.requests = slices.DeleteFunc(l.requests, func(other *mountplan.Request) bool { return other == r })
}

// Add puts a request's mount in the record. It is NotYet while an earlier mount there is leaving.
func (l *Layer) Add(r *mountplan.Request) error {
	if r.Recorded {
		return nil
	}
	old, listed := l.state.MountAt(r.Mount.Directory)
	if listed && old.Record.Leaving {
		return layer.NotYet(volume.Errorf(volume.Busy, "%s is still being unmounted", volume.Quote(r.Mount.Directory)))
	}
	next := l.env.Recorder.Record().Clone()
	added, err := next.AddMount(r.Mount)
	switch {
	case err != nil:
	case added:
		err = l.env.Recorder.Save(func(rec *records.Record) { *rec = next })
	default:
		err = l.amend(r.Mount)
	}
	if err != nil {
		return err
	}
	r.Recorded, r.Existed = true, !added
	// The answer must be of now: the filesystem may have died, or the cause of a failure gone.
	l.memory.Check = max(l.memory.Check, mountplan.RoutineCheck)
	l.steps.Hurry(time.Now(), func(key reconcile.Key, _ error) bool { return key.Op == mountplan.MakeMount })
	l.env.Clock.LookAgain()
	return nil
}

func (l *Layer) amend(given volume.Mount) error {
	amended, differs := l.state.Amended(given)
	if !differs {
		return nil
	}
	// An option that the filesystem does not know would keep the mount away for good.
	fs := l.state.Record.Filesystem.Type
	if fs != "" {
		err := l.host.Mounter.CheckOptions(fs, given)
		if err != nil {
			return err
		}
	}
	return l.edit(given.Directory, func(m *records.Mount) { m.Mount = amended })
}

// Withdraw takes back the mount of a request that has failed, if it never came about.
// One that is being made goes on, and so does one that another caller waits for.
func (l *Layer) Withdraw(r *mountplan.Request) error {
	directory := r.Mount.Directory
	isFresh := slices.ContainsFunc(l.env.Recorder.Record().Mounts, func(m records.Mount) bool {
		return m.Directory == directory && m.Fresh && !m.Leaving
	})
	isAwaited := slices.ContainsFunc(l.requests, func(other *mountplan.Request) bool {
		return other != r && other.Mount.Directory == directory
	})
	if !r.Recorded || !isFresh || isAwaited || l.steps.History().Running(directory, mountplan.MakeMount) {
		return nil
	}
	return l.edit(directory, func(m *records.Mount) { m.Leaving = true })
}

// Unmount marks a mount as leaving. With lazy, it leaves although it is in use.
func (l *Layer) Unmount(directory string, lazy bool) error {
	l.steps.Hurry(time.Now(), func(key reconcile.Key, _ error) bool {
		return key == reconcile.Key{Op: mountplan.Unmount, Subject: directory}
	})
	return l.edit(directory, func(m *records.Mount) { m.Leaving, m.Lazy, m.WasDormant = true, m.Lazy || lazy, false })
}

// CancelUnmount keeps a mount whose unmount was refused, so that it does not vanish when its user happens to let go.
func (l *Layer) CancelUnmount(directory string) error {
	return l.edit(directory, func(m *records.Mount) { m.Leaving, m.Lazy = false, false })
}

// Declare makes this the volume's declared mount, which is never given up. One that is no
// longer declared stays until it is unmounted or the host restarts, and a change to one takes
// effect at its next mounting: a reload must not pull a filesystem from under its service.
func (l *Layer) Declare(mount *volume.Mount) error {
	l.undeclared = nil
	if mount == nil {
		return nil
	}
	err := l.recordDeclared(*mount)
	if err != nil {
		// Without its mount the volume must not look ready, or its service would start on the bare directory.
		l.undeclared = &volume.MountStatus{Directory: mount.Directory, State: volume.MountFailed, LastError: err.Error()}
	}
	return err
}

func (l *Layer) recordDeclared(mount volume.Mount) error {
	old := l.env.Recorder.Record()
	next := old.Clone()
	_, err := next.AddMount(mount)
	if err != nil {
		return err
	}
	entry := records.Mount{Mount: mount, Declared: true}
	entry.ReadOnly = mount.ReadOnly || old.Spec.ReadOnly
	next.EditMount(mount.Directory, func(m *records.Mount) { *m = entry })
	if !reflect.DeepEqual(next.Mounts, old.Mounts) {
		err = l.env.Recorder.Save(func(r *records.Record) { r.Mounts = next.Mounts })
	}
	if err == nil {
		l.mountPoints.Claim(next, entry)
	}
	return err
}

func (l *Layer) edit(directory string, change func(*records.Mount)) error {
	return l.env.Recorder.Save(func(r *records.Record) { r.EditMount(directory, change) })
}
