package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/crypt/cryptplan"
	"github.com/lund-storage/lund/daemon/layer/lun/lunplan"
	"github.com/lund-storage/lund/daemon/lifecycle"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/stack"
	"github.com/lund-storage/lund/daemon/trial"
	"github.com/lund-storage/lund/daemon/volume"
)

// Update changes a volume under I/O. New paths must work before old ones go; if they do not,
// the change is taken back. New credentials reach every volume that shares a session with it.
func (e *Engine) Update(ctx context.Context, name string, change volume.Change) error {
	err := volume.CheckName(name)
	if err != nil {
		return err
	}
	c := &updateCall{change: change, deadline: stack.NewDeadline(change.Timeout)}
	err = e.submit(ctx, name, c.call())
	if err != nil {
		return volume.Cannot("update", name, err)
	}
	return e.passCredentialsOn(ctx, &c.before, change.CHAP, change.Timeout)
}

// passCredentialsOn updates, all together, the volumes that shared a session with one that has proved new credentials.
// leader is that volume's record from before. There is nothing to do if it or chap is nil.
func (e *Engine) passCredentialsOn(ctx context.Context, leader *records.Record, chap *volume.CHAP, timeout time.Duration) error {
	if leader == nil || chap == nil {
		return nil
	}
	neighbours := slices.DeleteFunc(e.Volumes(), func(other volume.Status) bool {
		return other.Name == leader.Spec.Name || !volume.SameTarget(other.Target, leader.Spec.Target)
	})
	errs := make([]error, len(neighbours))
	var updates sync.WaitGroup
	for i, other := range neighbours {
		c := &updateCall{change: volume.Change{CHAP: chap}, deadline: stack.NewDeadline(timeout), leader: leader}
		updates.Go(func() {
			err := e.submit(ctx, other.Name, c.call())
			hasGone := errors.Is(err, errNotFound) || errors.Is(err, stack.ErrDetaching) || volume.KindOf(err) == volume.Fenced
			if !hasGone {
				errs[i] = volume.Cannot("pass the credentials on to", other.Name, err)
			}
		})
	}
	updates.Wait()
	return errors.Join(errs...)
}

type updateCall struct {
	change   volume.Change
	deadline stack.Deadline
	leader   *records.Record // if set, the call is only for a volume that shares its sessions

	before records.Record
	trial  *trial.Trial
	asked  layer.Questions
}

func (c *updateCall) call() *call {
	stages := []stage{c.askPassphrase, c.awaitAnswers, c.edit, c.awaitTrial, c.askLVM, c.awaitAnswers}
	return &call{deadline: c.deadline, stages: stages, finish: func(_ *worker, err error) error {
		c.asked.Drop()
		return err
	}}
}

// askPassphrase comes before the edit, so that the record never names a file that does not open the disk.
func (c *updateCall) askPassphrase(w *worker) error {
	if c.change.Passphrase == nil || w.at == nil {
		return nil
	}
	err := cmp.Or(lifecycle.CheckTakesPassphrase(w.at.record(), c.change), lunplan.CheckNotFenced(w.at.record()))
	if err == nil {
		c.asked = append(c.asked, w.at.crypt.Ask(cryptplan.Request{Passphrase: *c.change.Passphrase, Rotation: c.change.Rotation}))
	}
	return err
}

func (c *updateCall) askLVM(w *worker) error {
	if c.change.ActivateLVM != nil && *c.change.ActivateLVM && w.at != nil {
		c.asked = append(c.asked, w.at.lvm.Ask())
	}
	return nil
}

func (c *updateCall) awaitAnswers(*worker) error { return c.asked.Answer() }

func (c *updateCall) edit(w *worker) error {
	if w.at == nil {
		return errNotFound
	}
	at, rec := w.at, w.at.record()
	// An attach that may yet be taken back would take the change with it.
	attachMayFail := rec.Phase == records.Attaching && (!rec.Unattended() || rec.Previous != nil)
	switch {
	case !rec.Phase.GoingUp() && rec.Phase != records.Dormant:
		return stack.ErrDetaching
	case rec.LUN.Fenced != "":
		return lunplan.CheckNotFenced(rec)
	case c.leader != nil && !records.ShareSession(rec, *c.leader):
		return errDone
	case at.updating() || attachMayFail:
		return layer.NotYet(volume.Errorf(volume.Busy, "an attach or another update of it has not finished"))
	}
	c.before = rec
	spec := c.change.Apply(rec.Spec)
	// A volume with no device has nothing to keep working meanwhile.
	if rec.Phase != records.Attached {
		return cmp.Or(at.changeSettings(spec, func(*records.Record) {}), errDone)
	}
	movesPaths := at.movesPaths(spec)
	// The repeat of an update that timed out moves nothing, but still has to see the old paths gone.
	t := w.newTrial(c.deadline)
	t.SetsPaths, t.SetsRideOut = movesPaths || c.change.SetsPaths(), c.change.RideOut != nil
	err := at.changeSettings(spec, func(r *records.Record) {
		if movesPaths {
			r.Previous = rec.Settings()
		}
	})
	if err == nil {
		at.trial, c.trial = t, t
	}
	return err
}

func (c *updateCall) awaitTrial(*worker) error { return c.trial.Verdict() }

func (w *worker) newTrial(deadline stack.Deadline) *trial.Trial {
	return &trial.Trial{Stack: w.at.stack, LUN: w.at.lun, Waker: w.waker, Deadline: deadline, Before: w.at.record().Spec, SetsPaths: true}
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
	t := cmp.Or(at.trial, w.newTrial(stack.NewDeadline(w.e.Defaults().Wait.Timeout)))
	at.trial = t
	if !t.Advance(w.trouble.Err()) {
		return nil
	}
	at.trial = nil
	if at.updating() {
		return t.Verdict() // the record could not be saved, so another trial follows
	}
	return nil
}

// movesPaths reports whether a new spec asks for other paths, or may once discovery has answered.
func (at *attachment) movesPaths(spec volume.Spec) bool {
	rec := at.record()
	discoversAnew := spec.Discover && lifecycle.DiscoversAnew(rec.Spec, spec)
	return discoversAnew || !slices.Equal(at.lun.WantedPaths(lifecycle.WithSpec(rec, spec)), at.lun.WantedPaths(rec))
}

// changeSettings gives the volume a new spec for the same LUN, and makes another edit in the same save. The layers do the rest.
func (at *attachment) changeSettings(spec volume.Spec, also func(*records.Record)) error {
	err := spec.Check()
	if err != nil {
		return err
	}
	rec := at.record()
	if !rec.LUN.Mapped && rec.Phase == records.Attached && at.movesPaths(spec) {
		return volume.Errorf(volume.Unsupported, "it is a plain disk, whose one path cannot change under I/O; start multipathd and attach it again")
	}
	next := lifecycle.WithSpec(rec, spec)
	also(&next)
	err = at.stack.Replace(next)
	if err != nil {
		return err
	}
	if lifecycle.DiscoversAnew(rec.Spec, spec) {
		at.lun.DiscoverAgain()
	}
	at.stack.Hurry(layer.Retry)
	at.log().Info("updated", "changes", strings.Join(volume.Differences(rec.Spec, spec), "; "))
	return nil
}
