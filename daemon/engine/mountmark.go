package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// A filesystem that is mounted writable shows that on its disk, with an ID for the mount. lund
// mounts no filesystem that another host has marked in this way. The record holds the ID of this
// host's own mount, which is how the mark that a crash has left is told from another host's.

// markTimeout keeps the upkeep of the record from holding up a mount or a shutdown.
const markTimeout = 10 * time.Second

var (
	errMountedElsewhere = volume.Errorf(volume.Busy, "the disk shows that its filesystem is mounted on another host, or was not unmounted there; "+
		"if no other host has it mounted, as with a dead host or a snapshot, mount it with --assume-unmounted (assume_unmounted over D-Bus)")
	errMountedSinceReading = volume.Errorf(volume.Busy, "another host may have mounted its filesystem since this host's read-only mounts were made, "+
		"so they may be out of date; unmount those first")
)

// recordedMark is a mark as the record holds it. An XFS that this lund did not mount can have
// no ID, and an empty text in the record means no mark at all.
func recordedMark(mark host.MountMark) string {
	if mark.ID == "" {
		return "none"
	}
	return mark.ID
}

// assumesUnmounted reports whether a caller who is waiting for this mount has given assume_unmounted.
func (w *worker) assumesUnmounted(directory string) bool {
	return slices.ContainsFunc(w.mountCalls(), func(c *mountCall) bool {
		return c.mount.Directory == directory && c.mount.AssumeUnmounted
	})
}

// checkSoleWriter refuses a filesystem that another host may have mounted. It is for every mount
// of a writable device: even a read-only one would replay the journal. It reports whether this
// host was seen to have the filesystem mounted writable already.
func (e *Engine) checkSoleWriter(ctx context.Context, a *assessment, dev device, fs string, assumeUnmounted bool) (mountedHere bool, err error) {
	joining := a.filesystem() != nil
	othersFenced := a.rec.Spec.Exclusive && a.rec.Presence.ReplacedHolder
	if !joining && (assumeUnmounted || othersFenced) {
		return false, nil
	}
	mark, err := e.host.MountMark(ctx, dev.name, fs)
	switch {
	case err != nil:
		return false, err
	case mark.Here:
		return true, nil
	case joining && a.readersAreStale(mark):
		// Nothing overrides this. The kernel has cached metadata from before the other host's
		// mount, and would write that back.
		return false, errMountedSinceReading
	case !mark.Mounted, recordedMark(mark) == a.rec.Filesystem.Mark:
		return false, nil
	}
	return false, errMountedElsewhere
}

// readersAreStale reports whether another host may have written to a filesystem that this host
// has mounted read-only. A mount that has come and gone has still changed the mark's ID.
func (a *assessment) readersAreStale(mark host.MountMark) bool {
	if mark.Mounted && recordedMark(mark) != a.rec.Filesystem.Mark {
		return true
	}
	return !a.rec.Spec.Exclusive && recordedMark(mark) != a.rec.Presence.ReadersMark
}

// mountReadOnlyDevice mounts a filesystem from a read-only device. For the first such mount it
// records the disk's mark, in case a writable mount joins later.
func (w *worker) mountReadOnlyDevice(ctx context.Context, a *assessment, dev device, fs string, mount volume.Mount) error {
	if a.filesystem() == nil && !a.rec.Spec.ReadOnly {
		mark, err := w.e.host.MountMark(ctx, dev.name, fs)
		if err != nil {
			return err
		}
		err = w.saveFromStep(ctx, func(r *records.Record) { r.Presence.ReadersMark = recordedMark(mark) })
		if err != nil {
			return err
		}
	}
	return w.e.host.Mount(ctx, dev.name, fs, mount)
}

// mountMarked mounts a filesystem from a writable device, and records the mark that this leaves.
func (w *worker) mountMarked(ctx context.Context, a *assessment, dev device, fs string, mount volume.Mount) error {
	// This comes last before the mount, since a format or a check can have taken minutes.
	mountedHere, err := w.e.checkSoleWriter(ctx, a, dev, fs, mount.AssumeUnmounted)
	if err != nil {
		return err
	}
	if mountedHere {
		return w.e.host.Mount(ctx, dev.name, fs, mount) // the first mount's mark stands for them all
	}
	// Failures to record are left for opCheckMark to repeat. The worst that follows from one is
	// that lund refuses its own filesystem after a crash.
	if markRecorded(a.rec.Filesystem) {
		_ = w.saveFromStep(ctx, func(r *records.Record) { r.Filesystem.MarkPending = true })
	}
	err = w.e.host.Mount(ctx, dev.name, fs, mount)
	if err != nil {
		return err
	}
	_ = w.recordMark(ctx, dev, fs)
	return nil
}

// recordMark brings the record's mark up to date with the disk.
func (w *worker) recordMark(ctx context.Context, dev device, fs string) error {
	ctx, cancel := context.WithTimeout(ctx, markTimeout)
	defer cancel()
	mark, err := w.e.host.MountMark(ctx, dev.name, fs)
	if err != nil {
		return err
	}
	return w.saveFromStep(ctx, func(r *records.Record) {
		r.Filesystem.Mark = ownMark(r.Filesystem, mark)
		r.Filesystem.MarkPending = false
	})
}

// ownMark returns the mark that the record should hold, given what the disk shows.
func ownMark(recorded records.Filesystem, mark host.MountMark) string {
	switch {
	case mark.Here && (recorded.Mark == "" || recorded.MarkPending):
		return recordedMark(mark)
	case mark.Here:
		// If the disk differs, another host has mounted it as well, and that mark must not pass for this host's.
		return recorded.Mark
	case mark.Mounted && recordedMark(mark) == recorded.Mark:
		return recorded.Mark // the filesystem had died, so its unmount wrote nothing
	}
	return ""
}

// checkMark is the step that records a mark or clears it, outside a mount.
func (w *worker) checkMark(a *assessment) action {
	dev, _ := a.device()
	return func(ctx context.Context) (func(), error) {
		ctx, cancel := context.WithTimeout(ctx, markTimeout)
		defer cancel()
		release, err := w.e.keep(ctx, a, dev)
		if err == nil {
			err = w.recordMark(ctx, dev, a.rec.Filesystem.Type)
			release()
		}
		// Clearing gets one try. A mark that stays in the record matches no later mount by lund.
		if err != nil && a.filesystem() != nil {
			return nil, err
		}
		return func() { w.markChecked = true }, err
	}
}

// markRecorded reports whether the record has the mark of the latest mount.
func markRecorded(fs records.Filesystem) bool {
	return fs.Mark != "" && !fs.MarkPending
}

// needsMarkRecorded reports whether the filesystem is mounted, and the record lacks that mount's
// mark. That follows a crash of lund just after the mount, or an upgrade from a release that kept no marks.
func (a *assessment) needsMarkRecorded() bool {
	dev, _ := a.device()
	mountedWritable := a.filesystem() != nil && !dev.readOnly && a.dead == ""
	return mountedWritable && !a.markChecked && a.rec.Filesystem.Type != "" && !markRecorded(a.rec.Filesystem)
}

// needsMarkCleared reports whether the record has the mark of a mount that has gone.
func (a *assessment) needsMarkCleared() bool {
	return !a.anyMounted() && !a.markChecked && a.rec.Filesystem.Mark != ""
}

// overrules reports whether a failure came from a try that began without this call's assume_unmounted.
func (c *mountCall) overrules(err error) bool {
	return c.mount.AssumeUnmounted && errors.Is(err, errMountedElsewhere)
}

// awaitsCaller reports whether a mount was refused because another host had the filesystem, and
// nobody has asked again. lund does not retry by itself, since the disk also looks unmounted while
// the other host reboots, or freezes the filesystem for a snapshot.
func (a *assessment) awaitsCaller(p place) bool {
	refused := errors.Is(a.attempts.of(p.key(opMount)).err, errMountedElsewhere)
	return refused && !slices.Contains(a.mountsAsked, p.Directory)
}
