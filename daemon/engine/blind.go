package engine

import (
	"errors"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
)

// When part of the host cannot be read, most steps and calls have to wait. The defence of a
// reservation does not, or another host would take a live holder's LUN. Nor do the callers' deadlines.

// lookErrors say what an observation could not read.
type lookErrors struct {
	devices error // the map, the gate, or a path; a path that could not be read is left out
	mounts  error
}

func (e lookErrors) join() error { return errors.Join(e.devices, e.mounts) }

// planDespite lists the steps that do not depend on what could not be read.
func (a *assessment) planDespite(unread lookErrors) []step {
	gateOpen := a.gate != nil && !a.gate.Failed
	switch {
	case a.rec.Phase.OffHost():
		return nil
	case a.goingUp() && a.fenced():
		return slices.DeleteFunc(a.planEviction(), func(s step) bool { return s.op != opKillGate })
	case a.goingUp() && unread.devices == nil:
		return slices.Concat(a.planPaths(), a.planFence())
	case a.goingUp() || gateOpen:
		return a.planDefence()
	}
	return nil
}

// abandoner is a call that has something to take back when it ends without the picture that would answer it.
type abandoner interface {
	abandon(w *worker, cause error) error
}

// answerBlindly ends the calls that cannot wait for a look that works.
func (w *worker) answerBlindly(trouble error) (answered []*pending) {
	for _, p := range slices.Clone(w.calls) {
		if !w.endsBlindly(p, trouble) {
			continue
		}
		answered = append(answered, p)
		w.calls = slices.DeleteFunc(w.calls, func(other *pending) bool { return other == p })
	}
	return answered
}

func (w *worker) endsBlindly(p *pending, trouble error) bool {
	switch c := p.call.(type) {
	case *partingCall:
		w.halted = true
		return true
	case *declareCall:
		w.afterPublish = append(w.afterPublish, c.listed)
	}
	if p.deadline.IsZero() {
		return false
	}
	if time.Now().Before(p.deadline) {
		w.wakeAt(p.deadline)
		return false
	}
	p.err = volume.Errorf(volume.Timeout, "gave up, since lund cannot read the volume's state: %v", trouble)
	c, ok := p.call.(abandoner)
	if ok {
		p.err = c.abandon(w, p.err)
	}
	return true
}

func (c *attachCall) abandon(w *worker, cause error) error {
	if c.err != nil {
		return c.err
	}
	done, err := c.fail(w, cause)
	if done {
		return err
	}
	return cause
}

func (c *mountCall) abandon(w *worker, cause error) error { return errors.Join(cause, c.withdraw(w)) }

func (c *detachCall) abandon(_ *worker, cause error) error {
	if c.vetting != nil {
		c.vetting()
	}
	if c.committed {
		return volume.Errorf(volume.Timeout, "%w; the detach goes on once it can", cause)
	}
	return volume.Errorf(volume.Timeout, "%w; it stays attached", cause)
}

func (c *visitCall) abandon(w *worker, cause error) error {
	if c.begun && !c.leaving {
		w.undo()
	}
	return cause
}
