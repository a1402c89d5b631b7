package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Unmount undoes the mount on a directory, and detaches a volume with auto_detach if that was its
// last. A place where nothing is mounted is success.
func (e *Engine) Unmount(ctx context.Context, directory string, options volume.Unmount) error {
	err := volume.CheckDirectory(directory)
	if err != nil {
		return err
	}
	// Dormant volumes may remember the directory beside the one that has it now.
	owners := e.volumesOn(directory)
	for _, name := range owners {
		c := &unmountCall{directory: directory, force: options.Force, clock: newClock(options.Timeout)}
		err = errors.Join(err, e.submit(ctx, name, c, options.Timeout))
	}
	if len(owners) > 0 {
		e.applySeal(directory) // the worker does not wait for this if the volume is dormant
	}
	if err == nil {
		err = e.checkNoForeignMount(directory)
	}
	if err == nil && len(owners) == 0 {
		err = e.checkNoMountBehind(ctx, directory, options.Timeout)
	}
	return naming("unmount", directory, err)
}

// volumesOn names the volumes that have a mount on the directory, in any state.
func (e *Engine) volumesOn(directory string) (names []string) {
	for _, status := range e.Volumes() {
		if slices.ContainsFunc(status.Mounts, func(m volume.MountStatus) bool { return m.Directory == directory }) {
			names = append(names, status.Name)
		}
	}
	return names
}

// checkNoForeignMount refuses a directory that has a mount which lund did not make.
func (e *Engine) checkNoForeignMount(directory string) error {
	there, err := e.host.MountsAt(directory)
	mountedAnew := e.registry.holderOf(diskKey{directory: directory}) != ""
	if err != nil || len(there) == 0 || mountedAnew {
		return err
	}
	top := there[len(there)-1]
	if top.Device != "" && e.hasUnreadableRecords() {
		return volume.Errorf(volume.Failed, "the mount there may be that of a volume whose record cannot be read; see lunctl list")
	}
	return volume.Errorf(volume.Conflict, "%s is mounted there, but not by lund; use umount", top.Source)
}

// checkNoMountBehind refuses a path that stands for a mount without being its directory. Such a
// path is not followed, since the caller has been authorized for the directory that it named.
func (e *Engine) checkNoMountBehind(ctx context.Context, path string, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	to, err := e.host.FollowLinks(ctx, path)
	switch {
	case err != nil:
		return fmt.Errorf("cannot tell where it leads: %w", err)
	case to.BlockDevice:
		return volume.Errorf(volume.InvalidArgs, "it is a device; give the directory that it is mounted on, which lunctl status shows")
	case to.Path == path:
		return nil
	}
	there, err := e.host.MountsAt(to.Path)
	if len(there) > 0 || len(e.volumesOn(to.Path)) > 0 {
		return volume.Errorf(volume.InvalidArgs, "it leads through a symbolic link to the mount on %s; give that directory", volume.Quote(to.Path))
	}
	return err
}

type unmountCall struct {
	clock
	directory string
	force     bool

	asked bool
	lives int // the worker's, at that time
}

func (c *unmountCall) advance(w *worker, a *assessment) (bool, error) {
	if a == nil || c.asked && c.lives != w.lives {
		return true, nil
	}
	p, ok := a.placeAt(c.directory)
	switch {
	case !ok:
		return c.awaitDetach(w, a)
	case a.rec.Phase == records.Dormant:
		// Nothing is on the host. With its last mount, a volume with auto_detach is forgotten.
		c.asked, c.lives = true, w.lives
		err := w.save(func(r *records.Record) {
			r.Mounts = slices.DeleteFunc(r.Mounts, func(m records.Mount) bool { return m.Directory == c.directory })
			if r.Spec.AutoDetach && len(r.Mounts) == 0 {
				r.Phase = records.Detaching
			}
		})
		if err != nil {
			return true, err
		}
		w.forgetMount(c.directory)
		return false, nil
	case !c.asked && a.goingUp():
		c.asked, c.lives = true, w.lives
		w.attempts.reset(a.now, func(key attemptKey, _ *attempt) bool { return key == p.key(opUnmount) })
		err := w.editMount(c.directory, func(m *records.Mount) {
			m.Leaving = true
			m.Lazy = m.Lazy || c.force
			m.WasDormant = false
		})
		return err != nil, err
	case !p.Leaving && a.goingUp():
		// Another call has heard the refusal first, or has mounted it again since.
		if f := a.attempts.of(p.key(opUnmount)); c.refused(f) {
			return true, f.err
		}
		c.asked = false
		w.revision++
		return false, nil
	}
	f := a.attempts.of(p.key(opUnmount))
	if c.refused(f) && !a.attempts.runs(p.key(opUnmount)) && (!c.force || p.foreign != nil) {
		// It stays a mount that lund cares for, and does not vanish when its user happens to let go.
		return true, errors.Join(f.err, w.editMount(c.directory, func(m *records.Mount) { m.Leaving, m.Lazy = false, false }))
	}
	if c.expired(w) {
		return true, volume.Errorf(volume.Timeout, "not finished after %s, and lund keeps trying: %s", c, w.status(a).Reason)
	}
	return false, nil
}

// awaitDetach waits for the detach that the last unmount has set off.
func (c *unmountCall) awaitDetach(w *worker, a *assessment) (bool, error) {
	const prefix = "it is unmounted, but its volume is not detached yet, and lund keeps trying: "
	switch {
	case !c.asked || a.rec.Phase == records.Dormant || a.goingUp() && !a.rec.AutoDetachPending:
		return true, nil
	case w.autoDetach.err != nil && !w.autoDetach.at.Before(c.start):
		return true, volume.Errorf(volume.KindOf(w.autoDetach.err), prefix+"%w", w.autoDetach.err)
	case c.expired(w):
		return true, volume.Errorf(volume.Timeout, prefix+"%s", a.teardownReason())
	}
	return false, nil
}
