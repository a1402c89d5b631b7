package engine

import (
	"context"
	"time"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/lun/lunplan"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/stack"
	"github.com/lund-storage/lund/daemon/volume"
)

// Resize follows a LUN that has grown, and returns the device's size. The layers would do that
// by themselves; the call has them ask now, waits until they have caught up, and grows the filesystem.
func (e *Engine) Resize(ctx context.Context, name string, timeout time.Duration) (uint64, error) {
	err := volume.CheckName(name)
	if err != nil {
		return 0, err
	}
	c := &resizeCall{deadline: stack.NewDeadline(timeout)}
	stages := []stage{c.askTarget, c.awaitDevice, c.askFilesystem, c.awaitFilesystem}
	err = e.submit(ctx, name, &call{deadline: c.deadline, guard: c.guard, stages: stages})
	if err != nil {
		return 0, volume.Cannot("resize", name, err)
	}
	return c.size, nil
}

type resizeCall struct {
	deadline stack.Deadline
	size     uint64
}

func (c *resizeCall) guard(w *worker) error {
	if w.at == nil {
		return errNotFound
	}
	rec := w.at.record()
	if rec.Phase != records.Attached {
		return volume.Errorf(volume.Busy, "it is %s, not attached", rec.Phase.State())
	}
	return lunplan.CheckNotFenced(rec)
}

func (c *resizeCall) askTarget(w *worker) error {
	w.at.stack.Hurry(layer.Recheck | layer.Retry)
	return nil
}

func (c *resizeCall) awaitDevice(w *worker) error {
	device := w.at.stack.Device()
	err := w.at.lun.State().ResizeVerdict()
	if err == nil && (!device.Ready || device.Growing) {
		err = layer.NotYet(nil)
	}
	c.size = device.Size
	return w.keepsTrying(err, c.deadline)
}

func (c *resizeCall) askFilesystem(w *worker) error {
	if w.at.record().Spec.ReadOnly {
		return errDone
	}
	return w.at.stack.Save(func(r *records.Record) { r.Filesystem.Grow = true })
}

func (c *resizeCall) awaitFilesystem(w *worker) error {
	return w.keepsTrying(w.at.mounts.State().GrowVerdict(c.deadline.Start), c.deadline)
}
