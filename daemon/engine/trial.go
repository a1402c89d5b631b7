package engine

import (
	"cmp"
	"errors"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/lun/lunplan"
	"github.com/lund-storage/lund/daemon/lifecycle"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/stack"
	"github.com/lund-storage/lund/daemon/volume"
)

// trial is the time in which an attached volume's new settings take effect. If they bring new paths,
// the record keeps the previous settings until those paths work, and returns to them if they do not.
type trial struct {
	deadline    stack.Deadline
	before      volume.Spec
	setsPaths   bool
	setsRideOut bool

	takenBack error // why, once the record has returned to the previous settings
	ended     bool
	err       error
}

// updating reports whether a trial is under way, or is due for a record that an earlier process left in one.
func (at *attachment) updating() bool {
	rec := at.record()
	return at.trial != nil || (rec.Phase == records.Attached && rec.Previous != nil && rec.LUN.Fenced == "")
}

func (w *worker) superviseTrial() error {
	at := w.at
	if !at.updating() {
		return nil
	}
	if at.trial == nil {
		at.trial = &trial{deadline: stack.NewDeadline(w.e.Defaults().Wait.Timeout), before: at.record().Spec, setsPaths: true}
	}
	t := at.trial
	answer := w.judgeTrial(t)
	t.ended, t.err = t.deadline.Settle(answer, w.waker)
	if !t.ended {
		return nil
	}
	at.trial = nil
	if at.updating() {
		return t.err // the record could not be saved, so another trial follows
	}
	return nil
}

func (w *worker) judgeTrial(t *trial) error {
	s := w.at.lun.State()
	discoversAnew := lifecycle.DiscoversAnew(t.before, s.Record.Spec)
	switch {
	case !s.GoingUp():
		return cmp.Or(t.takenBack, errDetaching)
	case s.Fenced():
		return lunplan.CheckNotFenced(s.Record)
	case t.takenBack != nil && s.HasOldPaths():
		return layer.NotYet(t.takenBack)
	case t.takenBack != nil:
		return t.takenBack
	case s.Record.Previous != nil && s.HasProvedPaths(discoversAnew):
		return cmp.Or(w.at.stack.Save(func(r *records.Record) { r.Previous = nil }), layer.NotYet(nil))
	case s.Record.Previous != nil:
		return w.takeBackIfFailed(t)
	case t.setsPaths && !s.HasMoved(discoversAnew):
		return layer.NotYet(volume.Errorf(volume.Timeout, "the new paths work, but the old ones are not gone yet, and lund keeps trying: %s",
			stack.Doing(s.Draining())))
	case t.setsRideOut && s.RideOutPending():
		return layer.NotYet(volume.Errorf(volume.Timeout, "the new ride_out is saved, but multipathd has not applied it yet; lund keeps trying"))
	}
	return nil
}

func (w *worker) takeBackIfFailed(t *trial) error {
	at := w.at
	previous := at.record()
	previous.TakeBack()
	failed, cause := t.deadline.Settle(at.lun.State().UpdateVerdict(at.lun.WantedPaths(previous), t.deadline.Start), w.waker)
	if !failed {
		return layer.NotYet(nil)
	}
	// If the new paths could not even be recorded, that is the cause.
	cause = cmp.Or(w.trouble.Err(), cause)
	err := at.stack.Replace(previous)
	if err != nil {
		return errors.Join(cause, err)
	}
	at.lun.SkipDiscovery()
	at.log().Error("update taken back", "error", cause)
	t.takenBack = volume.Errorf(volume.KindOf(cause), "%w; nothing was changed", cause)
	t.deadline = stack.NewDeadline(layer.StepTimeout) // for the new paths to go again
	return layer.NotYet(nil)
}
