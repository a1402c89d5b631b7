package engine

import (
	"context"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// A detach with release keeps the volume's record, in the phase Releasing, until the LUN is free.
// The release therefore outlasts the caller's timeout, a crash and a reboot.

// releaseAttempt is the worker's memory of its tries at the release.
type releaseAttempt struct {
	cancel context.CancelFunc // set while one runs
	last   failure
}

// beginRelease follows the teardown. The record then claims no disk, so that a visit can reach the LUN.
func (w *worker) beginRelease() error {
	err := w.save(func(r *records.Record) {
		r.TakeBack() // the detach may have ended an attach or an update whose portals do not work
		r.Phase, r.Presence, r.Mounts, r.AutoDetachPending = records.Releasing, records.Presence{}, nil, false
	})
	if err == nil {
		w.follow(nil)
	}
	return err
}

// pursueRelease starts each try when it is due, and deletes the record once the release is no longer wanted.
func (w *worker) pursueRelease(a *assessment) error {
	running := w.release.cancel != nil
	due := w.release.last.at.Add(refusedFactor * w.e.settings.Load().RetryInterval)
	switch {
	case running && !a.rec.Release:
		w.release.cancel()
	case running, w.halted:
	case !a.rec.Release:
		return w.finish()
	case w.release.last.err != nil && a.now.Before(due):
		w.wakeAt(due)
	default:
		w.startRelease(a.rec)
	}
	return nil
}

func (w *worker) startRelease(rec records.Record) {
	lun := rec.Spec
	lun.WWID = rec.LUN.WWID
	// Only a caller who is waiting has judged that a reservation which another host has parked may go too.
	var callerLeaves time.Time
	for _, c := range callsOf[*detachCall](w) {
		if c.release && c.deadline.After(callerLeaves) {
			callerLeaves = c.deadline
		}
	}
	release := func(ctx context.Context, paths []fencing.Path) error {
		p := paths[0]
		// With the volume's keys, a reservation that was never parked can be released too.
		p.Self = w.e.self(rec)
		holder, err := p.Holder(ctx)
		if err != nil {
			return err
		}
		if holder.Exists() && !p.Self.Owns(holder.LundKey()) && time.Now().After(callerLeaves) {
			return volume.Errorf(volume.Reserved, "%s has reserved it since", holder.Describe(p.Self))
		}
		return w.e.releaseThrough(ctx, lun, p, w.saveReleaseKeys)
	}
	ctx, cancel := context.WithCancel(w.e.life)
	w.release.cancel = cancel
	w.spawn(func() func() {
		defer cancel()
		err := w.e.visit(ctx, lun, visitOptions{timeout: w.e.Defaults().Wait.Timeout}, release)
		return func() { w.noteRelease(namingLUN("release", lun, err)) }
	})
}

// saveReleaseKeys lets the next process finish a release that a crash has interrupted.
func (w *worker) saveReleaseKeys(ctx context.Context, keys []fencing.Key) error {
	err := w.saveFromStep(ctx, func(r *records.Record) { r.LUN.OwnKeys = keys })
	if err != nil {
		// A full state directory must not stop a detach, and a crash now would only leave the LUN parked.
		w.log.Warn("cannot save the key of the release", "error", err)
	}
	return nil
}

func (w *worker) noteRelease(cause error) {
	w.release = releaseAttempt{last: failure{cause, time.Now()}}
	if !w.rec.Release || w.halted {
		return
	}
	var err error
	over := true
	switch kind := volume.KindOf(cause); kind {
	case "":
	case volume.Reserved, volume.WrongDisk, volume.NoSuchLun, volume.Unsupported:
		err = volume.Errorf(kind, "it is detached, but its LUN is still reserved, so use lunctl release: %w", cause)
		w.log.Error("the LUN is not released", "error", cause)
	default:
		err = volume.Errorf(kind, "its device is gone, but its LUN is still reserved; lund keeps trying, and force gives that up: %w", cause)
		over = false
	}
	for _, c := range callsOf[*detachCall](w) {
		c.unreleased = err
	}
	if over {
		// If the record cannot be deleted now, the next process only repeats the release.
		rec := w.rec.Clone()
		rec.Release = false
		w.adopt(rec)
	}
}

func (w *worker) releaseReason() string {
	if w.release.last.err == nil {
		return "next step: release the LUN"
	}
	return w.release.last.err.Error()
}
