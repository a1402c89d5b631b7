package engine

import (
	"context"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Resize follows a LUN that has grown, and returns the device's size.
func (e *Engine) Resize(ctx context.Context, name string, timeout time.Duration) (uint64, error) {
	if err := volume.CheckName(name); err != nil {
		return 0, err
	}
	c := &resizeCall{clock: newClock(timeout)}
	if err := e.submit(ctx, name, c, timeout); err != nil {
		return 0, naming("resize", name, err)
	}
	return c.size, nil
}

// resizeCall only makes the reconciler ask now, and waits until it has caught up.
type resizeCall struct {
	clock
	asked bool
	noted bool // the record asks for the filesystem to grow
	size  uint64
}

func (c *resizeCall) advance(w *worker, a *assessment) (bool, error) {
	switch {
	case a == nil:
		return true, errNotFound
	case a.rec.Phase != records.Attached:
		return true, volume.Errorf(volume.Busy, "it is %s, not attached", stateOf(a.rec.Phase))
	case a.fenced():
		return true, errFenced(a.rec)
	case !c.asked:
		c.asked = true
		w.heed(reidentify | retry)
		w.revision++
		return false, nil
	}
	dev, _ := a.device()
	sizes := a.sizes()
	switch {
	case a.rechecking():
	case len(sizes) == 0:
		return true, a.blame(func(path) bool { return true }, "no path can tell its size: ")
	case slices.Min(sizes) < a.rec.LUN.Size:
		return true, volume.Errorf(volume.WrongDisk, "the LUN has shrunk from %d to %d bytes, and lund never shrinks a device", a.rec.LUN.Size, slices.Min(sizes))
	case len(sizes) > 1:
		return true, volume.Errorf(volume.Failed, "its paths disagree on its size (%v bytes); try again once the array has settled", sizes)
	case dev.size == sizes[0] && a.linked == dev.name && !a.rescanning():
		c.size = dev.size
		if done, err := c.growFilesystem(w, a); done {
			return true, err
		}
	}
	if c.expired(w) {
		return true, volume.Errorf(volume.Timeout, "not finished after %s, and lund keeps trying: %s", c, w.status(a).Reason)
	}
	return false, nil
}

// rescanning reports whether a disk is about to learn the new size. While sizes differ, a multipathd that
// starts or reconfigures removes the map, unless it is open; lund then makes another.
func (a *assessment) rescanning() bool {
	return a.count(func(p path, d diagnosis) bool {
		return d.next.op == opRescan && a.attempts.failure(p.key, opRescan).err == nil
	}) > 0
}

// growFilesystem waits for a filesystem that is mounted writable. Any other grows at its next
// writable mount, also one that lund has not seen yet.
func (c *resizeCall) growFilesystem(w *worker, a *assessment) (bool, error) {
	if a.rec.Spec.ReadOnly {
		return true, nil
	}
	if !c.noted {
		c.noted = true
		err := w.save(func(r *records.Record) { r.Filesystem.Grow = true })
		return err != nil, err
	}
	switch fs, f := a.filesystem(), a.attempts.failure(wholeVolume, opGrowFS); {
	case fs == nil || fs.ReadOnly || !a.rec.Filesystem.Grow:
		return true, nil
	case a.dead != "":
		return true, volume.Errorf(volume.Failed, "the device has grown, but %s", a.dead)
	case f.err != nil && !f.at.Before(c.start):
		return true, volume.Errorf(volume.KindOf(f.err), "the device has grown, but not the filesystem: %w", f.err)
	}
	return false, nil
}
