package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Detach returns once nothing of the volume is left. An unknown name is success.
func (e *Engine) Detach(ctx context.Context, name string, options volume.Detach) error {
	if err := volume.CheckName(name); err != nil {
		return err
	}
	damage, err := e.checkRecord(name)
	if options.Force && errors.Is(err, errRecordUnread) {
		damage, err = err, nil
	}
	if err == nil {
		c := &detachCall{force: options.Force, release: options.Release, damage: damage, clock: newClock(options.Timeout)}
		err = e.submit(ctx, name, c, options.Timeout)
	}
	return naming("detach", name, err)
}

// detachCall first makes sure that the volume can go, so that a refusal leaves it attached and
// cared for. Only then does it turn the record around.
type detachCall struct {
	clock
	force     bool
	release   bool
	damage    error // the name has a damaged record
	automatic bool  // the last mount has gone; a new one calls it off

	asked   bool // the paths have been told to identify themselves
	vetting context.CancelFunc
	vetted  bool
	verdict error

	committed bool
	lives     int // the worker's, at that time

	unreleased error // why the release has failed
}

func (c *detachCall) advance(w *worker, a *assessment) (done bool, err error) {
	defer func() {
		if done && c.vetting != nil {
			c.vetting()
		}
		if done && c.automatic {
			w.autoDetach = failure{err, time.Now()}
		}
		if done && a != nil {
			w.revision++ // others wait for this
		}
	}()
	switch {
	case c.committed && c.lives != w.lives, c.unreleased != nil && (a == nil || a.rec.Release):
		return true, c.unreleased
	case a == nil && c.damage != nil && !c.force:
		return true, c.damage
	case a == nil:
		return true, w.e.forgetDamage(w.name)
	case c.automatic && !c.committed && !a.rec.AutoDetachPending:
		return true, nil
	case c.committed:
		return c.watch(w, a)
	case c.release && a.fenced():
		return true, volume.Errorf(volume.Fenced, "the LUN is no longer this host's to release; detach it without release")
	case a.rec.Phase == records.Undoing && !c.force:
		// What the failed attach found is not this call's to remove.
		w.cancelAttaches(c)
		if c.releases(a.rec) && !a.rec.Release {
			err := w.save(func(r *records.Record) { r.Release = true })
			return err != nil, err
		}
		return c.watch(w, a)
	case a.rec.Phase == records.Attached && !c.force && !c.vetted:
		return c.vet(w, a)
	}
	return c.commit(w, a)
}

// releases reports whether the LUN is to be freed. A forced detach calls off the release that an earlier one has asked for.
func (c *detachCall) releases(rec records.Record) bool {
	return c.release && rec.Spec.Exclusive || rec.Release && !c.force
}

func (c *detachCall) commit(w *worker, a *assessment) (bool, error) {
	phase, force, release := records.Detaching, c.force || a.rec.Force, c.releases(a.rec)
	if a.rec.Phase == records.Releasing {
		phase = records.Releasing
	}
	if a.rec.Phase != phase || a.rec.Force != force || a.rec.Release != release {
		err := w.save(func(r *records.Record) { r.Phase, r.Force, r.Release = phase, force, release })
		if err != nil {
			return true, err
		}
		if a.rec.Release && !release {
			w.log.Warn("giving up the release; the LUN stays reserved")
		}
		if c.force {
			w.log.Warn("forced detach: writes may be lost")
		} else {
			w.log.Info("detaching")
		}
	}
	if !c.automatic {
		w.cancelAttaches(c)
	}
	w.release.last = failure{}
	c.committed, c.lives, w.vetted = true, w.lives, c.vetted
	w.heed(repair)
	w.revision++
	return false, nil
}

// watch waits for the teardown, which goes on whatever the call answers.
func (c *detachCall) watch(w *worker, a *assessment) (bool, error) {
	if a.goingUp() {
		return true, volume.Errorf(volume.Busy, "it came into use again, and stays attached")
	}
	for key, at := range a.attempts {
		if !c.refused(failure{at.err, at.errAt}) || !slices.Contains([]op{opUnmount, opRemoveGate, opRemoveMap, opDiscard}, key.op) || a.rec.Force {
			continue
		}
		// Someone opened it after all. Nothing has been removed yet, so go back to caring for it.
		if top := key.op == opRemoveGate || key.op == opRemoveMap && !a.rec.Spec.Exclusive; top && c.vetted && w.save(func(r *records.Record) { r.Phase, r.Release = records.Attached, false }) == nil {
			w.vetted = false
		}
		return true, at.err
	}
	if c.expired(w) {
		return true, volume.Errorf(volume.Timeout, "not finished after %s, and lund keeps trying: %s", c, a.teardownReason())
	}
	return false, nil
}
