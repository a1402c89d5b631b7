package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Mount returns once an attached volume is mounted on a directory. Repeating it joins the work.
func (e *Engine) Mount(ctx context.Context, name string, mount volume.Mount, timeout time.Duration) error {
	if err := cmp.Or(volume.CheckName(name), mount.Check()); err != nil {
		return err
	}
	return naming("mount", name, e.submit(ctx, name, &mountCall{mount: mount, clock: newClock(timeout)}, timeout))
}

// withMount adds a mount to a record, unless it has it already.
func withMount(rec *records.Record, mount volume.Mount) (added bool, err error) {
	mount.ReadOnly = mount.ReadOnly || rec.Spec.ReadOnly
	mount.AssumeUnmounted, mount.KeepExisting = false, false // they stay with the call
	dormantHere := func(m records.Mount) bool { return m.Dormant && m.Directory == mount.Directory }
	wasDormant := slices.ContainsFunc(rec.Mounts, dormantHere)
	rec.Mounts = slices.DeleteFunc(rec.Mounts, dormantHere)
	for _, m := range rec.Mounts {
		sameMode := m.IsReadOnly() == mount.IsReadOnly()
		switch {
		case m.Dormant:
		case m.Directory == mount.Directory && m.Block == mount.Block && sameMode:
			return false, nil
		case m.Directory == mount.Directory:
			return false, volume.Errorf(volume.Conflict, "it is mounted there with read_only=%t and block=%t; unmount it first", m.IsReadOnly(), m.Block)
		case m.Block != mount.Block:
			return false, volume.Errorf(volume.Conflict, "it cannot be a filesystem and a raw device at once; see its mount on %s", volume.Quote(m.Directory))
		case m.Block && !sameMode:
			return false, volume.Errorf(volume.Conflict, "a raw device is read-only for all its mounts or for none; see its mount on %s", volume.Quote(m.Directory))
		}
	}
	if len(rec.Mounts) >= volume.MaxMounts {
		return false, volume.Errorf(volume.InvalidArgs, "the limit of %d mounts a volume is reached", volume.MaxMounts)
	}
	if mount.Block && rec.Filesystem.Formatting {
		rec.Filesystem = records.Filesystem{} // from now on, what is there may be the caller's
	}
	rec.Mounts = append(rec.Mounts, records.Mount{Mount: mount, Fresh: true, WasDormant: wasDormant && !mount.Once})
	rec.AutoDetachPending = false
	return true, nil
}

// mountCall waits for one mount. An attach with a directory holds one too.
type mountCall struct {
	clock
	mount volume.Mount
	asked bool // the mount is in the record

	added        bool // by this call
	foundInPlace bool // another call had added it, perhaps with other options
	remount      remount
}

func (c *mountCall) advance(w *worker, a *assessment) (bool, error) {
	switch {
	case a == nil:
		return true, errNotFound
	case a.rec.Phase == records.Dormant:
		return true, volume.Errorf(volume.NotFound, "it is dormant; attach it first")
	case !a.goingUp():
		return true, errDetaching
	case a.fenced():
		return true, errors.Join(errFenced(a.rec), c.withdraw(w))
	}
	if done, err := c.ask(w, a); done || !c.asked {
		return done, err
	}
	return c.watch(w, a)
}

// ask puts the mount in the record. It may take two looks to do so.
func (c *mountCall) ask(w *worker, a *assessment) (bool, error) {
	if c.asked {
		return false, nil
	}
	if p, ok := a.placeAt(c.mount.Directory); ok && p.Leaving {
		return c.expired(w), volume.Errorf(volume.Busy, "%s is still being unmounted", volume.Quote(p.Directory))
	}
	rec := a.rec.Clone()
	added, err := withMount(&rec, c.mount)
	if err != nil {
		return true, err
	}
	if added {
		if err := w.save(func(r *records.Record) { *r = rec }); err != nil {
			return true, err
		}
		c.added = true
		delete(w.refusals, c.mount.Directory)
		return false, nil
	}
	c.foundInPlace = !c.added
	err = c.amendFailedMount(w, a)
	if err != nil {
		return true, err
	}
	// The answer must be of now: the filesystem may have died, or the cause of a failure gone.
	c.asked, w.doubt = true, max(w.doubt, routineDoubt)
	w.attempts.reset(a.now, func(key attemptKey, _ *attempt) bool { return key.op == opMount })
	w.revision++
	return false, nil
}

func (c *mountCall) watch(w *worker, a *assessment) (bool, error) {
	if a.revision != w.revision {
		return false, nil
	}
	directory := volume.Quote(c.mount.Directory)
	p, ok := a.placeAt(c.mount.Directory)
	ok = ok && !p.Dormant
	if err := w.refusals[c.mount.Directory]; !ok && err != nil {
		return true, volume.Errorf(volume.KindOf(err), "on %s: %w", directory, err)
	} else if !ok || p.Leaving {
		return true, volume.Errorf(volume.Failed, "an unmount of %s cancelled it", directory)
	}
	state, err := a.mountState(p)
	fresh := p.mounted != nil || !a.attempts.of(p.key(opMount)).at.Before(c.start)
	fresh = fresh && !c.overrules(err)
	checked := a.doubt == noDoubt || p.Block || !a.serving()
	switch {
	case p.mounted != nil && c.mount.FS != "" && c.mount.FS != p.mounted.FS:
		return true, volume.Errorf(volume.Conflict, "it is mounted on %s as %s", directory, p.mounted.FS)
	case state == volume.Mounted && checked && !p.Fresh:
		return c.applyOptions(w, a, p)
	case state == volume.MountFailed && fresh && !p.Fresh:
		return true, volume.Errorf(volume.KindOf(err), "on %s: %w", directory, err)
	case p.mounted == nil && a.dead != "":
		return true, errors.Join(volume.Errorf(volume.Failed, "%s; unmount it everywhere first", a.dead), c.withdraw(w))
	case !c.expired(w):
		return false, nil
	case a.attempts.runs(p.key(opMount)) || p.mounted != nil:
		return true, volume.Errorf(volume.Timeout, "on %s: still formatting, checking or mounting after %s; that goes on, and a repeated call waits for it", directory, c)
	}
	why := cmp.Or(a.deviceReason(), "another step on the filesystem has not ended")
	if err != nil {
		why = err.Error()
	}
	return true, errors.Join(volume.Errorf(volume.Timeout, "on %s: gave up after %s: %s", directory, c, why), c.withdraw(w))
}

// withdraw takes back a mount that never came about, unless another call still waits for it.
func (c *mountCall) withdraw(w *worker) error {
	directory := c.mount.Directory
	fresh := slices.ContainsFunc(w.rec.Mounts, func(m records.Mount) bool { return m.Directory == directory && m.Fresh })
	if !fresh || slices.ContainsFunc(w.mountCalls(), func(o *mountCall) bool { return o != c && o.mount.Directory == directory }) {
		return nil
	}
	return w.editMount(directory, func(m *records.Mount) { m.Leaving = true })
}

// mountCalls lists the calls that wait for a mount, those within an attach included.
func (w *worker) mountCalls() []*mountCall {
	waiting := callsOf[*mountCall](w)
	for _, attach := range callsOf[*attachCall](w) {
		if attach.mounting != nil {
			waiting = append(waiting, attach.mounting)
		}
	}
	return waiting
}

func (w *worker) editMount(directory string, change func(*records.Mount)) error {
	return w.save(func(r *records.Record) {
		for i := range r.Mounts {
			if r.Mounts[i].Directory == directory {
				change(&r.Mounts[i])
			}
		}
	})
}
