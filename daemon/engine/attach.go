package engine

import (
	"cmp"
	"context"
	"errors"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/crypt/cryptplan"
	"github.com/lund-storage/lund/daemon/layer/lun/lunplan"
	"github.com/lund-storage/lund/daemon/lifecycle"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/stack"
	"github.com/lund-storage/lund/daemon/volume"
)

// Attach returns once the volume's device can do I/O. Repeating it joins the work under way.
func (e *Engine) Attach(ctx context.Context, spec volume.Spec, wait volume.Wait) (volume.Status, error) {
	err := cmp.Or(spec.Check(), wait.Check())
	if err != nil {
		return volume.Status{}, err
	}
	if wait.Takeover != volume.Never && !spec.Exclusive {
		return volume.Status{}, volume.Errorf(volume.InvalidArgs, "takeover needs exclusive")
	}
	_, err = e.checkRecord(spec.Name)
	if err != nil {
		return volume.Status{}, volume.Cannot("attach", spec.Name, err)
	}
	status, err := e.attach(ctx, e.newAttachRequest(ctx, spec, wait))
	return status, volume.Cannot("attach", spec.Name, e.tools.surveyor.Explain(ctx, spec, err))
}

var (
	// errNeedsUpdate ends an attach call that has given settings which the volume does not have yet.
	errNeedsUpdate = errors.New("the volume has other settings")
	// errStartOver ends one whose volume has begun to go, by a detach that does not cancel this call.
	errStartOver = errors.New("the volume is going")
)

// attach first updates a volume that exists with other settings, since they may be what it needs to work.
func (e *Engine) attach(ctx context.Context, request attachRequest) (volume.Status, error) {
	deadline := stack.NewDeadline(request.wait.Timeout)
	for updated := false; ; {
		c := &attachCall{request: request, deadline: deadline, updated: updated}
		err := e.submit(ctx, request.spec.Name, c.call())
		switch {
		case err == nil:
			return c.status, e.passCredentialsOn(ctx, c.replaced, c.change.CHAP, deadline.Remaining())
		case errors.Is(err, errNeedsUpdate):
			c.change.Timeout = deadline.Remaining()
			err = e.Update(ctx, request.spec.Name, c.change)
			hasGone := errors.Is(err, errNotFound) || errors.Is(err, stack.ErrDetaching)
			if err != nil && !hasGone {
				return volume.Status{}, err
			}
			updated = err == nil
		case errors.Is(err, errStartOver):
			updated = false
		default:
			return volume.Status{}, e.awaitUndo(ctx, request.spec.Name, err)
		}
	}
}

// undoneError is the error of the attach that was the last to want its volume.
type undoneError struct {
	error
	at *attachment
}

func (u undoneError) Unwrap() error { return u.error }

// awaitUndo holds back the error of such an attach until the host is as it was found, but not for long.
func (e *Engine) awaitUndo(ctx context.Context, name string, cause error) error {
	undone, isUndone := errors.AsType[undoneError](cause)
	if !isUndone {
		return cause
	}
	awaitEnd := func(*worker) error {
		if undone.at.ended {
			return nil
		}
		return layer.NotYet(cause)
	}
	_ = e.submit(ctx, name, &call{deadline: stack.NewDeadline(layer.StepTimeout), stages: []stage{awaitEnd}}) // the caller is told why the attach failed, whatever this returns
	return undone.error
}

type attachCall struct {
	request  attachRequest
	deadline stack.Deadline
	updated  bool // the volume has been given this caller's settings
	serial   int

	// These are set once the call has joined the volume.
	at      *attachment
	terms   *attachTerms
	asked   layer.Questions
	retried bool // the steps that have failed have been tried again for this caller

	status   volume.Status
	change   volume.Change   // what the volume lacked
	replaced *records.Record // the record from before, if the call has given the volume new settings
}

func (c *attachCall) call() *call {
	return &call{
		deadline: c.deadline,
		start:    func(w *worker) { c.serial = w.nextSerial() },
		guard:    c.guard,
		stages:   []stage{c.join, c.awaitPaths, c.recordUse, c.awaitMount, (*worker).establish, c.readStatus},
		finish:   c.finish,
	}
}

func (c *attachCall) guard(w *worker) error {
	switch {
	case c.serial < w.lastDetach:
		return volume.Errorf(volume.Failed, "a detach cancelled it")
	case c.at == nil:
		return nil
	case c.at.ended || !c.at.record().Phase.GoingUp():
		return errStartOver
	}
	rec := c.at.record()
	return cmp.Or(lifecycle.CheckSameVolume(rec, c.at.lun.WWID(), c.request.spec), lunplan.CheckNotFenced(rec))
}

// join writes the record of a new or dormant volume. To one that is attached or attaching, it adds this caller's terms.
func (c *attachCall) join(w *worker) error {
	isNew := w.at == nil || w.at.record().Phase == records.Dormant
	var err error
	switch {
	case isNew:
		err = c.begin(w)
	case !w.at.record().Phase.GoingUp():
		err = layer.NotYet(volume.Errorf(volume.Busy, "it is still being detached: %s", w.teardownReason()))
	default:
		err = c.offerSettings(w)
	}
	if err != nil {
		return err
	}
	c.at, c.retried = w.at, isNew
	c.terms = c.at.addTerms(c.request.wait, c.deadline)
	c.terms.provesSettings = c.replaced != nil
	if c.request.spec.Mount != nil {
		c.terms.mount = c.at.mounts.Open(*c.request.spec.Mount, c.deadline.Start, c.deadline.End, isNew)
	}
	layers := c.request.spec.Layers
	if layers.Encryption.On {
		c.asked = append(c.asked, c.at.crypt.Ask(cryptplan.Request{Passphrase: layers.Encryption.Passphrase, Format: layers.Encryption.Format}))
	}
	if layers.ActivateLVM && c.request.adopted == nil {
		c.asked = append(c.asked, c.at.lvm.Ask())
	}
	return nil
}

func (c *attachCall) begin(w *worker) error {
	if w.at != nil {
		dormant := w.at.record()
		err := lifecycle.CheckSameVolume(dormant, dormant.LUN.WWID, c.request.spec)
		if err != nil {
			return err
		}
		c.replaced = &dormant
	}
	return stack.WaitForOperation(w.begin(c.request), w.waker)
}

func (c *attachCall) awaitPaths(*worker) error {
	answer := c.asked.Answer()
	if answer != nil && !layer.IsNotYet(answer) {
		return answer
	}
	err := c.at.judgePaths(c.terms)
	if layer.IsNotYet(err) && c.terms.enoughSince.IsZero() && !c.retried {
		c.retried = true
		c.at.stack.Wake(layer.Repair)
	}
	return cmp.Or(err, answer)
}

// recordUse records the caller's mount, or its need for the bare device, which calls off an automatic detach.
// It comes after the paths, so that a call that fails leaves no claim behind.
func (c *attachCall) recordUse(*worker) error {
	rec := c.at.record()
	switch {
	case c.terms.mount != nil:
		return c.at.mounts.Add(c.terms.mount)
	case rec.AutoDetachPending || rec.UnmountedFrom != "":
		// The volume's unit may start on the device, since the caller asks for no mount.
		return c.at.stack.Save(func(r *records.Record) { r.AutoDetachPending, r.UnmountedFrom = false, "" })
	}
	return nil
}

func (c *attachCall) awaitMount(*worker) error { return c.at.judgeMount(c.terms) }

func (c *attachCall) readStatus(w *worker) error {
	c.status = w.status()
	return nil
}

func (c *attachCall) finish(w *worker, err error) error {
	if c.at == nil {
		return err
	}
	c.asked.Drop()
	undone, err := w.removeTerms(c.at, c.terms, err)
	if undone && c.at.stack.ObserveError() == nil {
		return undoneError{err, c.at}
	}
	return err
}
