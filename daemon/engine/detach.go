package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lund-storage/lund/daemon/catalog"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/lifecycle"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/stack"
	"github.com/lund-storage/lund/daemon/volume"
)

// Detach returns once nothing of the volume is left. An unknown name is success.
func (e *Engine) Detach(ctx context.Context, name string, options volume.Detach) error {
	err := volume.CheckName(name)
	if err != nil {
		return err
	}
	damage, err := e.checkRecord(name)
	if options.Force && errors.Is(err, catalog.ErrNotRead) {
		damage, err = err, nil
	}
	deadline := stack.NewDeadline(options.Timeout)
	// A forced detach unmounts by itself, and does not wait for a path to do so.
	if err == nil && options.Unmount && !options.Force {
		err = e.unmountAll(ctx, name, deadline)
	}
	if err != nil {
		return volume.Cannot("detach", name, err)
	}
	c := &detachCall{damage: damage, terms: &detachTerms{event: lifecycle.DetachAsked{Force: options.Force, Release: options.Release}, deadline: deadline}}
	err = e.submit(ctx, name, &call{deadline: c.terms.deadline, start: c.start, stages: []stage{c.ask, c.awaitEnd}, finish: c.finish})
	return volume.Cannot("detach", name, err)
}

// detachTerms are what one party wants of a detach: a caller, or auto_detach.
type detachTerms struct {
	event    lifecycle.DetachAsked
	deadline stack.Deadline

	check      layer.DetachCheck // while it waits for one
	wasChecked bool
	at         *attachment // set once the record asks for the teardown
	unreleased error       // why the release has failed
}

type detachCall struct {
	terms  *detachTerms
	damage error // the name has a damaged record
	serial int
}

func (c *detachCall) start(w *worker) {
	c.serial = w.nextSerial()
	w.detaches = append(w.detaches, c.terms)
}

func (c *detachCall) ask(w *worker) error {
	event := c.terms.event
	if w.at == nil && c.damage != nil && !event.Force {
		return c.damage
	}
	if w.at == nil {
		return cmp.Or(w.e.catalog.ForgetDamage(w.name), errDone)
	}
	rec := w.at.record()
	if event.Release && rec.LUN.Fenced != "" {
		return volume.Errorf(volume.Fenced, "the LUN is no longer this host's to release; detach it without release")
	}
	err := w.beginDetach(c.terms)
	if err != nil {
		return err
	}
	w.lastDetach = max(w.lastDetach, c.serial)
	// A failed attach is taken back first. If that leaves a dormant record, this stage then detaches it.
	if w.at.record().Phase == records.Undoing {
		return w.judgeTeardown(c.terms)
	}
	w.commitDetach(c.terms)
	return nil
}

func (c *detachCall) awaitEnd(w *worker) error {
	at := c.terms.at
	willBeTriedAgain := c.terms.unreleased != nil && at.record().Release
	if at.ended || willBeTriedAgain {
		return c.terms.unreleased
	}
	return w.judgeTeardown(c.terms)
}

func (c *detachCall) finish(w *worker, err error) error {
	w.detaches = volume.Without(w.detaches, c.terms)
	switch {
	case err == nil || w.at == nil || w.at.stack.ObserveError() == nil:
		return err
	case c.terms.at != nil:
		return fmt.Errorf("%w; the detach goes on once it can", err)
	}
	return fmt.Errorf("%w; it stays attached", err)
}

// beginDetach first makes sure that an attached volume can go, so that a refusal leaves it attached
// and cared for. Only then does it change the record.
func (w *worker) beginDetach(terms *detachTerms) error {
	at, rec := w.at, w.at.record()
	if rec.Phase == records.Attached && !terms.event.Force {
		err := w.awaitDetachCheck(terms)
		if err != nil {
			return err
		}
	}
	next, err := lifecycle.Next(rec, terms.event)
	isRepeat := next.Phase == rec.Phase && next.Force == rec.Force && next.Release == rec.Release
	if err != nil || isRepeat {
		return err
	}
	err = at.stack.Replace(next)
	if err != nil {
		return err
	}
	if rec.Release && !next.Release {
		at.log().Warn("giving up the release; the LUN stays reserved")
	}
	if terms.event.Force {
		at.log().Warn("forced detach: writes may be lost")
	} else {
		at.log().Info("detaching")
	}
	return nil
}

func (w *worker) awaitDetachCheck(terms *detachTerms) error {
	if terms.check.Serial == 0 {
		terms.check = layer.DetachCheck{Serial: w.nextSerial(), Since: time.Now()}
		w.at.stack.Hurry(layer.Recheck | layer.Retry)
	}
	return w.at.lun.State().DetachVerdict(terms.check.Serial, terms.deadline.Limit())
}

// detachCheck returns the latest check that anyone waits for.
func (w *worker) detachCheck() (latest layer.DetachCheck) {
	rec := w.at.record()
	if rec.Phase != records.Attached {
		return latest
	}
	if w.at.autoDetach.terms != nil && rec.AutoDetachPending {
		latest = w.at.autoDetach.terms.check
	}
	for _, terms := range w.detaches {
		if terms.check.Serial > latest.Serial {
			latest = terms.check
		}
	}
	return latest
}

// commitDetach has the teardown try now whatever has failed before.
func (w *worker) commitDetach(terms *detachTerms) {
	terms.at, terms.wasChecked, terms.check = w.at, terms.check.Serial != 0, layer.DetachCheck{}
	w.at.stack.Hurry(layer.Repair)
	w.at.release.Hurry(time.Now(), func(reconcile.Key, error) bool { return true })
}

// judgeTeardown says why a teardown is not over. It goes on whatever this answers, unless it is called off here.
func (w *worker) judgeTeardown(terms *detachTerms) error {
	rec, progress := w.at.record(), w.at.stack.Progress()
	switch {
	case rec.Phase.GoingUp():
		return volume.Errorf(volume.Busy, "it came into use again, and stays attached")
	case rec.Force || !layer.RefusedSince(progress.Refusal, terms.deadline.Start):
		return layer.NotYet(volume.Errorf(volume.Timeout, "not finished after %s, and lund keeps trying: %s",
			terms.deadline.Limit(), w.teardownReason()))
	case progress.Intact && terms.wasChecked:
		// Someone has opened it after all. If the save fails, the teardown goes on when that user lets go.
		_ = w.at.stack.SaveEvent(lifecycle.DetachRefused{})
	}
	return progress.Refusal.Err
}

func (w *worker) teardownReason() string {
	if w.at.record().Phase == records.Releasing {
		return "its LUN is still to be released"
	}
	return w.at.stack.Doing()
}

// superviseTeardown ends a teardown that has left only the record.
func (w *worker) superviseTeardown() error {
	if !w.at.stack.TornDown() {
		return nil
	}
	return w.endAttachment(lifecycle.TornDown{})
}

// endAttachment deletes the record or makes it dormant. One that goes on to a release keeps its attachment.
func (w *worker) endAttachment(event lifecycle.Event) error {
	at, rec := w.at, w.at.record()
	next, err := lifecycle.Next(rec, event)
	if err == nil && next.Phase == records.Gone && rec.Phase != records.Undoing {
		err = w.e.catalog.ForgetDamage(w.name)
	}
	if err == nil {
		err = at.stack.Replace(next)
	}
	if err != nil || next.Phase == records.Releasing {
		return err
	}
	at.stack.Close()
	w.account.DropWWID()
	at.ended, w.at = true, nil
	if next.Phase == records.Dormant {
		w.at = w.newAttachment(next, false)
		at.log().Info("dormant")
	} else {
		at.log().Info("detached")
	}
	return nil
}
