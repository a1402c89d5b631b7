// Package trial judges an attached volume's new settings while they take effect. If they bring new paths,
// the record keeps the previous settings until those paths work, and returns to them if they do not.
package trial

import (
	"cmp"
	"errors"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/lun"
	"github.com/lund-storage/lund/daemon/layer/lun/lunplan"
	"github.com/lund-storage/lund/daemon/lifecycle"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/stack"
	"github.com/lund-storage/lund/daemon/volume"
)

// Trial belongs to the goroutine of its stack.
type Trial struct {
	Stack *stack.Stack
	LUN   *lun.Layer
	Waker *stack.Waker

	Deadline    stack.Deadline
	Before      volume.Spec
	SetsPaths   bool
	SetsRideOut bool

	takenBack error // why, once the record has returned to the previous settings
	ended     bool
	err       error
}

// Advance follows a pass of the stack, and reports whether the trial has ended. trouble is the error of the latest pass.
func (t *Trial) Advance(trouble error) (ended bool) {
	answer := t.judge(trouble)
	t.ended, t.err = t.Deadline.Settle(answer, t.Waker)
	return t.ended
}

// Verdict is NotYet until the trial has ended, which it does by its own deadline.
func (t *Trial) Verdict() error {
	if !t.ended {
		return layer.NotYet(nil)
	}
	return t.err
}

func (t *Trial) judge(trouble error) error {
	s := t.LUN.State()
	discoversAnew := lifecycle.DiscoversAnew(t.Before, s.Record.Spec)
	switch {
	case !s.GoingUp():
		return cmp.Or(t.takenBack, stack.ErrDetaching)
	case s.Fenced():
		return lunplan.CheckNotFenced(s.Record)
	case t.takenBack != nil && s.HasOldPaths():
		return layer.NotYet(t.takenBack)
	case t.takenBack != nil:
		return t.takenBack
	case s.Record.Previous != nil && s.HasProvedPaths(discoversAnew):
		return cmp.Or(t.Stack.Save(func(r *records.Record) { r.Previous = nil }), layer.NotYet(nil))
	case s.Record.Previous != nil:
		return t.takeBackIfFailed(trouble)
	case t.SetsPaths && !s.HasMoved(discoversAnew):
		return layer.NotYet(volume.Errorf(volume.Timeout, "the new paths work, but the old ones are not gone yet, and lund keeps trying: %s",
			stack.Doing(s.Retiring())))
	case t.SetsPaths && t.Stack.Device().AwaitsLink: // multipathd may have removed an unused map, which the paths have brought back
		return layer.NotYet(volume.Errorf(volume.Timeout, "the new paths are saved, but udev has not linked the device yet; lund keeps trying"))
	case t.SetsRideOut && s.RideOutPending():
		return layer.NotYet(volume.Errorf(volume.Timeout, "the new ride_out is saved, but multipathd has not applied it yet; lund keeps trying"))
	}
	return nil
}

func (t *Trial) takeBackIfFailed(trouble error) error {
	previous := t.Stack.Record()
	previous.TakeBack()
	failed, cause := t.Deadline.Settle(t.LUN.State().UpdateVerdict(t.LUN.WantedPaths(previous), t.Deadline.Start), t.Waker)
	if !failed {
		return layer.NotYet(nil)
	}
	// If the new paths could not even be recorded, that is the cause.
	cause = cmp.Or(trouble, cause)
	err := t.Stack.Replace(previous)
	if err != nil {
		return errors.Join(cause, err)
	}
	t.LUN.SkipDiscovery()
	t.Stack.Log().Error("update taken back", "error", cause)
	t.takenBack = volume.Errorf(volume.KindOf(cause), "%w; nothing was changed", cause)
	t.Deadline = stack.NewDeadline(layer.StepTimeout) // for the new paths to go again
	return layer.NotYet(nil)
}
