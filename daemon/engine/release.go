package engine

import (
	"context"
	"errors"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/lifecycle"
	"github.com/lund-storage/lund/daemon/probe"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// A detach with release keeps the volume's record, in the phase Releasing, until the LUN is free.
// The release therefore outlasts the caller's timeout, a crash and a reboot.

var releaseKey = reconcile.Key{Op: "release the LUN"}

// superviseRelease starts each try when it is due, and deletes the record once the release is no longer wanted.
func (w *worker) superviseRelease() error {
	at := w.at
	if at.record().Phase != records.Releasing {
		return nil
	}
	for _, outcome := range at.release.Collect() {
		w.noteRelease(outcome.Err)
	}
	if at.record().Release {
		policy := reconcile.Policy{Retry: layer.Every(layer.RefusedFactor * w.e.currentSettings().RetryInterval)}
		at.release.Start(time.Now(), []reconcile.Step[struct{}]{{Key: releaseKey, Policy: policy}})
		return nil
	}
	if at.release.History()[releaseKey].Running {
		at.release.Cancel(releaseKey.Op)
		return nil
	}
	return w.endAttachment(lifecycle.ReleaseEnded{})
}

func (w *worker) releaseAction(reconcile.Step[struct{}], reconcile.Attempt) reconcile.Action[struct{}] {
	at, e := w.at, w.e
	detached := probe.Detached{Record: at.record()}
	for _, terms := range w.detaches {
		if terms.event.Release && terms.deadline.End.After(detached.CallerLeaves) {
			detached.CallerLeaves = terms.deadline.End
		}
	}
	return func(ctx context.Context) (none struct{}, _ error) {
		// The keys let the next process finish a release that a crash has interrupted. The probe outlives a
		// step that is cancelled, and by then the record may be gone, so the save ends with the step.
		detached.SaveKeys = func(_ context.Context, keys []fencing.Key) error {
			err := at.stack.SaveFromStep(ctx, func(r *records.Record) { r.LUN.OwnKeys = keys })
			if err != nil {
				// A full state directory must not stop a detach, and a crash now would only leave the LUN parked.
				at.log().Warn("cannot save the key of the release", "error", err)
			}
			return nil
		}
		return none, e.tools.prober.ReleaseDetached(ctx, detached, e.Defaults().Wait.Timeout)
	}
}

func (w *worker) noteRelease(cause error) {
	if !w.at.record().Release || errors.Is(cause, context.Canceled) {
		return
	}
	var err error
	isOver := true
	switch kind := volume.KindOf(cause); kind {
	case "":
	case volume.Reserved, volume.WrongDisk, volume.NoSuchLun, volume.Unsupported:
		err = volume.Errorf(kind, "it is detached, but its LUN is still reserved, so use lunctl release: %w", cause)
		w.log().Error("the LUN is not released", "error", cause)
	default:
		err = volume.Errorf(kind, "its device is gone, but its LUN is still reserved; lund keeps trying, and force gives that up: %w", cause)
		isOver = false
	}
	for _, terms := range w.detaches {
		terms.unreleased = err
	}
	if isOver {
		_ = w.at.stack.SaveOrKeep(func(r *records.Record) { r.Release = false }) // at worst, the next process repeats the release
	}
}

func (at *attachment) releaseReason() string {
	err := at.release.History()[releaseKey].Last.Err
	if err != nil {
		return err.Error()
	}
	return layer.Doing(releaseKey, nil)
}
