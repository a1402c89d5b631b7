package engine

import (
	"context"
	"slices"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// The kernel ignores a filesystem's options at every mount but its first. A mount call that finds
// the filesystem or its own directory mounted therefore applies its options by a remount, or fails.

// remount is the progress of a call's change to a mount that it has found in place.
type remount struct {
	started, ended bool
	err            error
}

// applyOptions ends a call whose directory is mounted.
func (c *mountCall) applyOptions(w *worker, a *assessment, p place) (bool, error) {
	directory := volume.Quote(p.Directory)
	switch {
	case !c.foundInPlace || c.mount.KeepExisting:
		return true, nil
	case c.mount.Once && !p.Once:
		return true, volume.Errorf(volume.Conflict, "it is mounted on %s without once; unmount it first", directory)
	case len(c.mount.Options) == 0:
		return true, nil
	case !c.remount.started:
		c.startRemount(w, a, p)
		return false, nil
	case !c.remount.ended:
		return false, nil
	case c.remount.err != nil:
		return true, volume.Errorf(volume.KindOf(c.remount.err), "on %s: %w", directory, c.remount.err)
	}
	options := volume.OverrideOptions(p.Options, c.mount.Options)
	if volume.SameSet(options, p.Options) {
		return true, nil
	}
	return true, w.editMount(p.Directory, func(m *records.Mount) { m.Options = options })
}

func (c *mountCall) startRemount(w *worker, a *assessment, p place) {
	c.remount.started = true
	ctx, cancel := context.WithDeadline(w.e.life, c.deadline)
	w.spawn(func() func() {
		defer cancel()
		err := w.e.host.Reconfigure(ctx, *p.mounted, c.mount.Options, a.optionsInForce())
		if err == nil {
			err = w.e.host.SetMountFlags(ctx, *p.mounted, c.mount.Options)
		}
		return func() { c.remount.ended, c.remount.err = true, err }
	})
}

// optionsInForce lists the options of the volume's mounts that are in place.
func (a *assessment) optionsInForce() (options []string) {
	for _, p := range a.places {
		if p.mounted != nil {
			options = append(options, p.Options...)
		}
	}
	return options
}

// insistsOnOptions reports whether a caller is waiting for this mount with exactly its options.
func (w *worker) insistsOnOptions(p place) bool {
	return len(p.Options) > 0 && slices.ContainsFunc(w.mountCalls(), func(c *mountCall) bool {
		return c.mount.Directory == p.Directory && !c.mount.KeepExisting
	})
}

// amendFailedMount gives the call's settings to a recorded mount that lund cannot make, since they may be the cure.
func (c *mountCall) amendFailedMount(w *worker, a *assessment) error {
	p, listed := a.placeAt(c.mount.Directory)
	isMissing := listed && p.wanted() && !p.Fresh && p.mounted == nil && !a.attempts.runs(p.key(opMount))
	if !isMissing || c.mount.KeepExisting {
		return nil
	}
	options := volume.OverrideOptions(p.Options, c.mount.Options)
	nonEmpty, format := p.NonEmpty || c.mount.NonEmpty, p.Format || c.mount.Format
	if volume.SameSet(options, p.Options) && nonEmpty == p.NonEmpty && format == p.Format {
		return nil
	}
	// An option that the filesystem does not know would keep the mount away for good.
	fs := a.rec.Filesystem.Type
	if fs != "" {
		err := w.e.host.CheckOptions(fs, c.mount)
		if err != nil {
			return err
		}
	}
	return w.editMount(p.Directory, func(m *records.Mount) { m.Options, m.NonEmpty, m.Format = options, nonEmpty, format })
}
