package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/lifecycle"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/stack"
	"github.com/lund-storage/lund/daemon/volume"
)

// Unmount undoes the mount on a directory, and detaches a volume with auto_detach if that was its
// last. A place where nothing is mounted is success.
func (e *Engine) Unmount(ctx context.Context, directory string, options volume.Unmount) error {
	err := volume.CheckDirectory(directory)
	if err != nil {
		return err
	}
	owners := e.catalog.MountedOn(directory)
	for _, name := range owners {
		c := &unmountCall{directory: directory, force: options.Force, deadline: stack.NewDeadline(options.Timeout)}
		stages := []stage{c.remove, c.awaitUnmount, c.awaitAutoDetach}
		err = errors.Join(err, e.submit(ctx, name, &call{deadline: c.deadline, guard: c.guard, stages: stages}))
	}
	if len(owners) > 0 {
		e.mountPoints.Apply(directory) // the worker does not wait for this if the volume is dormant
	}
	if err == nil {
		err = e.mountPoints.CheckNoForeignMount(directory)
	}
	if err == nil && len(owners) == 0 {
		isListed := func(directory string) bool { return len(e.catalog.MountedOn(directory)) > 0 }
		err = e.mountPoints.CheckNoMountBehind(ctx, directory, options.Timeout, isListed)
	}
	return volume.Cannot("unmount", directory, err)
}

// unmountAll undoes a volume's mounts, the inner ones first.
func (e *Engine) unmountAll(ctx context.Context, name string, deadline stack.Deadline) error {
	status, _ := e.Volume(name)
	byDepth := func(a, b volume.MountStatus) int { return len(b.Directory) - len(a.Directory) }
	for _, m := range slices.SortedFunc(slices.Values(status.Mounts), byDepth) {
		c := &unmountCall{directory: m.Directory, deadline: deadline}
		err := e.submit(ctx, name, &call{deadline: deadline, guard: c.guard, stages: []stage{c.remove, c.awaitUnmount}})
		if err != nil {
			return volume.Cannot("unmount", m.Directory, err)
		}
	}
	return nil
}

type unmountCall struct {
	directory string
	force     bool
	deadline  stack.Deadline
	at        *attachment // set once the record has been changed
}

func (c *unmountCall) guard(w *worker) error {
	if w.at == nil || (c.at != nil && c.at.ended) {
		return errDone
	}
	return nil
}

func (c *unmountCall) remove(w *worker) error {
	_, listed := w.at.mounts.State().MountAt(c.directory)
	switch phase := w.at.record().Phase; {
	case !listed:
		return errDone
	case phase == records.Dormant:
		c.at = w.at
		return w.at.removeDormantMount(c.directory)
	case phase.GoingUp():
		c.at = w.at
		return w.at.mounts.Unmount(c.directory, c.force)
	}
	return c.judgeUnmount(w) // a teardown is taking it away
}

// removeDormantMount needs nothing of the host. With its last mount, a volume with auto_detach is forgotten.
func (at *attachment) removeDormantMount(directory string) (err error) {
	next := at.record().Clone()
	next.Mounts = slices.DeleteFunc(next.Mounts, func(m records.Mount) bool { return m.Directory == directory })
	if next.Spec.AutoDetach && len(next.Mounts) == 0 {
		next, err = lifecycle.Next(next, lifecycle.DetachAsked{})
	}
	if err == nil {
		err = at.stack.Replace(next)
	}
	if err == nil {
		at.mounts.Forget(directory)
	}
	return err
}

func (c *unmountCall) awaitUnmount(w *worker) error {
	s := w.at.mounts.State()
	m, listed := s.MountAt(c.directory)
	switch {
	case !listed:
		return nil
	case m.Record.Leaving || !s.Record.Phase.GoingUp():
		return c.judgeUnmount(w)
	}
	// Another call has heard the refusal first, or has mounted it again since.
	err := s.UnmountRefusal(c.directory, c.deadline.Start)
	if err == nil {
		err = w.at.mounts.Unmount(c.directory, c.force)
	}
	return cmp.Or(err, w.keepsTrying(layer.NotYet(nil), c.deadline))
}

// judgeUnmount says why the mount is still there.
func (c *unmountCall) judgeUnmount(w *worker) error {
	s := w.at.mounts.State()
	m, _ := s.MountAt(c.directory)
	refusal := s.UnmountRefusal(c.directory, c.deadline.Start)
	if refusal != nil && (!c.force || m.Foreign != nil) {
		return errors.Join(refusal, w.at.mounts.CancelUnmount(c.directory))
	}
	return w.keepsTrying(layer.NotYet(nil), c.deadline)
}

// awaitAutoDetach waits for the detach that the last unmount has set off.
func (c *unmountCall) awaitAutoDetach(w *worker) error {
	const prefix = "it is unmounted, but its volume is not detached yet, and lund keeps trying: "
	rec, last := w.at.record(), w.at.autoDetach.last
	switch {
	case rec.Phase == records.Dormant || (rec.Phase.GoingUp() && !rec.AutoDetachPending):
		return nil
	case last.Err != nil && !last.At.Before(c.deadline.Start):
		return volume.Errorf(volume.KindOf(last.Err), prefix+"%w", last.Err)
	}
	return layer.NotYet(volume.Errorf(volume.Timeout, prefix+"%s", w.teardownReason()))
}
