package engine

import (
	"cmp"
	"slices"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// place is one of a record's mounts as it is now.
type place struct {
	records.Mount
	mounted *host.Mounted // the volume's mount there, if it has one
	foreign *host.Mounted // someone else's, if that is the one that shows
	claimed bool          // the directory is kept sealed for this volume
}

// newPlace sorts out the mounts on a path. A mount whose device was deleted can only be told
// to be the volume's by the record having seen it there.
func newPlace(mount records.Mount, there []host.Mounted, device string) place {
	p := place{Mount: mount}
	for i, m := range there {
		if p.foreign = &there[i]; m.Device == device && device != "" || m.Orphan && !mount.Fresh {
			p.mounted, p.foreign = &there[i], nil
		}
	}
	return p
}

func (p place) wanted() bool { return !p.Leaving && !p.Dormant && !p.spent() }

// spent reports whether the mount has been made, has gone, and must not be made again unasked.
func (p place) spent() bool { return p.Once && !p.Fresh && p.mounted == nil }

// givesUpDirectory reports whether the mount is leaving, and its directory has yet to be released.
func (p place) givesUpDirectory() bool { return p.Leaving && p.claimed && !p.WasDormant }

func (p place) key(op op) attemptKey { return attemptKey{op: op, directory: p.Directory} }

func (s *situation) placeAt(directory string) (place, bool) {
	i := slices.IndexFunc(s.places, func(p place) bool { return p.Directory == directory })
	if i < 0 {
		return place{}, false
	}
	return s.places[i], true
}

// filesystem returns a mount to reach the filesystem by, a writable one if there is one.
func (s *situation) filesystem() *host.Mounted {
	var best *host.Mounted
	for _, p := range s.places {
		if p.mounted != nil && p.foreign == nil && !p.Block && (best == nil || best.ReadOnly) {
			best = p.mounted
		}
	}
	return best
}

// onlyReaders reports whether the volume has mounts, and all are read-only.
func (s *situation) onlyReaders() bool {
	active := slices.DeleteFunc(slices.Clone(s.places), func(p place) bool { return p.Dormant })
	return len(active) > 0 && !slices.ContainsFunc(active, func(p place) bool { return !p.IsReadOnly() })
}

func (s *situation) anyMounted() bool {
	return slices.ContainsFunc(s.places, func(p place) bool { return p.mounted != nil })
}

// wantsReadOnly reports whether the device should refuse writes. Mounting read-only is not
// enough to write nothing: both filesystems replay their journal, and XFS logs the unmount.
func (s *situation) wantsReadOnly() bool {
	return s.rec.Spec.ReadOnly || s.rec.Presence.ReadOnlyForMounts && s.onlyReaders()
}

// filesystemBusy reports whether a step is at work on the filesystem. They take turns, since
// each holds a mount or the device.
func (a attempts) filesystemBusy() bool {
	for key, at := range a {
		if at.cancel != nil && key.op.onFilesystem() {
			return true
		}
	}
	return false
}

// planMounts lists the steps on the filesystem, most urgent first.
func (a *assessment) planMounts() []step {
	var steps []step
	for _, p := range a.places {
		// A bind does not hold its device, whose number would pass to the next disk to come.
		stale := p.Block && p.mounted != nil && p.mounted.Orphan
		unfinished := p.Leaving && p.mounted != nil || p.givesUpDirectory()
		if stale || unfinished {
			p.Lazy = p.Lazy || stale
			steps = append(steps, step{op: opUnmount, place: p})
		}
	}
	dev, _ := a.device()
	if !a.usable() || a.detachAsked || a.hopeless {
		return steps
	}
	fs := a.filesystem()
	if fs != nil && a.doubt != noDoubt && a.dead == "" {
		steps = append(steps, step{op: opCheckFS})
	}
	// A mount that is to come replaces the mark, and an automatic detach deletes the record.
	staysUnmounted := a.rec.Phase == records.Attached && !a.rec.AutoDetachPending && !slices.ContainsFunc(a.places, place.wanted)
	if a.needsMarkRecorded() || staysUnmounted && a.needsMarkCleared() {
		steps = append(steps, step{op: opCheckMark})
	}
	// A mount gives callers the device, so it waits until the attach has the paths that it asked for.
	allowed := a.rec.Phase == records.Attached || a.mountable
	settled := dev.readOnly == (a.wantsReadOnly() || a.rec.Presence.FoundReadOnly) && !a.attempts.running(wholeVolume, opProtect, opUnprotect)
	if allowed && settled && a.dead == "" {
		missing := slices.DeleteFunc(slices.Clone(a.places), func(p place) bool {
			return !p.wanted() || p.mounted != nil || a.awaitsCaller(p)
		})
		// A writable mount comes first: only that one may check or format the filesystem.
		slices.SortStableFunc(missing, func(x, y place) int { return cmp.Compare(rank(x), rank(y)) })
		for _, p := range missing {
			steps = append(steps, step{op: opMount, place: p})
		}
	}
	if fs != nil && !fs.ReadOnly && a.rec.Filesystem.Grow && dev.size == a.rec.LUN.Size && a.dead == "" {
		steps = append(steps, step{op: opGrowFS})
	}
	return steps
}

func rank(p place) int {
	if p.IsReadOnly() {
		return 1
	}
	return 0
}

// planUnmounts takes down the mounts of a volume that is going, and reports whether any is left.
func (a *assessment) planUnmounts() (steps []step, pending bool) {
	for _, p := range a.places {
		// A forced detach has done what it could about a mount that another one covers.
		if p.mounted != nil && (p.foreign == nil || !a.rec.Force) {
			steps = append(steps, step{op: opUnmount, place: p})
		}
	}
	return steps, len(steps) > 0 || a.attempts.filesystemBusy()
}

// judgement is what to do about a disk before it is mounted.
type judgement struct {
	fs     string
	format bool
}

// judge decides from what a disk holds and what the record remembers. Formatting needs all of:
// the caller's leave, a writable device, and either a blank disk with no past or lund's own
// unfinished work.
func judge(content host.Content, history records.Filesystem, mount volume.Mount, dev device) (judgement, error) {
	refuse := func(format string, args ...any) (judgement, error) {
		return judgement{}, volume.Errorf(volume.NotBlank, format+"; nothing was written", args...)
	}
	resumable := history.Formatting && content.Unfinished && (content.FS == "" || content.UUID == history.UUID)
	switch {
	case content.FS != "" && !content.Unfinished:
		if mount.FS != "" && mount.FS != content.FS {
			return refuse("the disk holds %s, not %s", content.FS, mount.FS)
		}
		if content.Size > dev.size {
			return refuse("the disk holds %s of %d bytes, but has only %d: the LUN has shrunk", content.FS, content.Size, dev.size)
		}
		return judgement{fs: content.FS}, nil
	case !content.Blank && !resumable:
		return refuse("the disk holds %s", cmp.Or(content.Other, "an unfinished "+content.FS))
	case history.Type != "" && !history.Formatting:
		return refuse("the disk reads as blank, but it held %s; check the array, or detach it to forget that", history.Type)
	case mount.IsReadOnly() || dev.readOnly:
		return judgement{}, volume.Errorf(volume.Failed, "the disk has no filesystem, and a read-only mount makes none")
	case !mount.Format:
		return judgement{}, volume.Errorf(volume.Failed, "the disk has no filesystem; give format to make one")
	}
	return judgement{fs: cmp.Or(mount.FS, history.Type, volume.Ext4), format: true}, nil
}

// awaits reports whether a mount or unmount that failed is still to be done, or to be heard of.
func (s *situation) awaits(key attemptKey) bool {
	p, ok := s.placeAt(key.directory)
	return ok && (p.mounted == nil) == (key.op == opMount)
}
