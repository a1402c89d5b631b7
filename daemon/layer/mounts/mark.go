package mounts

import (
	"context"
	"time"

	"github.com/lund-storage/lund/daemon/layer/mounts/mountplan"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// The steps' side of the mount mark, which keeps two hosts from mounting one filesystem. mountplan has the rules.

// markTimeout keeps the upkeep of the record from holding up a mount or a shutdown.
const markTimeout = 10 * time.Second

// checkSoleWriter also reports whether this host was seen to have the filesystem mounted writable already.
func (j job) checkSoleWriter(ctx context.Context, fs string, mount volume.Mount) (mountedHere bool, err error) {
	if j.state.IgnoresMark(mount.AssumeUnmounted) {
		return false, nil
	}
	mark, err := j.host.Mounter.MountMark(ctx, j.device.Name, fs)
	if err != nil {
		return false, err
	}
	return mark.Here, j.state.CheckSoleWriter(mark)
}

// mountReadOnlyDevice records the disk's mark at the first such mount, in case a writable mount joins later.
func (j job) mountReadOnlyDevice(ctx context.Context, fs string, mount volume.Mount) error {
	if j.state.Filesystem() == nil && !j.state.Record.Spec.ReadOnly {
		mark, err := j.host.Mounter.MountMark(ctx, j.device.Name, fs)
		if err != nil {
			return err
		}
		err = j.env.Recorder.SaveFromStep(ctx, func(r *records.Record) { r.Presence.ReadersMark = mountplan.RecordedMark(mark) })
		if err != nil {
			return err
		}
	}
	return j.host.Mounter.Mount(ctx, j.device.Name, fs, mount)
}

// mountWritableDevice records the mark that the mount leaves.
func (j job) mountWritableDevice(ctx context.Context, fs string, mount volume.Mount) error {
	// This comes last before the mount, since a format or a check can have taken minutes.
	mountedHere, err := j.checkSoleWriter(ctx, fs, mount)
	if err != nil {
		return err
	}
	if mountedHere {
		return j.host.Mounter.Mount(ctx, j.device.Name, fs, mount) // the first mount's mark stands for them all
	}
	// Failures to record are left for CheckMark to repeat. The worst that follows from one is
	// that lund refuses its own filesystem after a crash.
	if mountplan.MarkRecorded(j.state.Record.Filesystem) {
		_ = j.env.Recorder.SaveFromStep(ctx, func(r *records.Record) { r.Filesystem.MarkPending = true })
	}
	err = j.host.Mounter.Mount(ctx, j.device.Name, fs, mount)
	if err != nil {
		return err
	}
	_ = j.recordMark(ctx, fs)
	return nil
}

// recordMark brings the record's mark up to date with the disk.
func (j job) recordMark(ctx context.Context, fs string) error {
	ctx, cancel := context.WithTimeout(ctx, markTimeout)
	defer cancel()
	mark, err := j.host.Mounter.MountMark(ctx, j.device.Name, fs)
	if err != nil {
		return err
	}
	return j.env.Recorder.SaveFromStep(ctx, func(r *records.Record) {
		r.Filesystem.Mark, r.Filesystem.MarkPending = mountplan.OwnMark(r.Filesystem, mark), false
	})
}

// clearMark takes this host's mark off the disk, if the filesystem is no longer mounted here.
func (j job) clearMark(ctx context.Context) error {
	fs := j.state.Record.Filesystem
	if fs.Mark == "" || j.device.ReadOnly || !j.device.Usable() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, markTimeout)
	defer cancel()
	return j.host.Mounter.ClearMark(ctx, j.device.Name, fs.Type, fs.Mark)
}

// checkMark records a mark or clears it, outside a mount.
func (j job) checkMark(ctx context.Context) (result, error) {
	ctx, cancel := context.WithTimeout(ctx, markTimeout)
	defer cancel()
	release, err := j.holdDevice(ctx)
	if err == nil {
		fs := j.state.Record.Filesystem
		err = j.clearMark(ctx)
		if err == nil {
			err = j.recordMark(ctx, fs.Type)
		}
		release()
	}
	// Clearing gets one try. A mark that stays in the record matches no later mount by lund.
	return result{settled: err == nil || j.state.Filesystem() == nil}, err
}
