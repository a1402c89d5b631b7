package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

type visitOptions struct {
	timeout         time.Duration
	everyPath       bool   // wait until each path works or has failed
	secondInitiator string // if set, log in to each portal under this name too
}

// visit reaches a LUN without attaching it, has use send commands down its paths, and returns
// once the host is clean again. It is an attach that stops short of a device and is then undone,
// so a crash leaves nothing either.
func (e *Engine) visit(ctx context.Context, lun volume.Spec, options visitOptions, use func(context.Context, []fencing.Path) error) error {
	spec := volume.Spec{
		Name: "visit-" + rand.Text(), Target: lun.Target, Portals: lun.Portals, LUN: lun.LUN, ExtraPaths: lun.ExtraPaths,
		Interfaces: lun.Interfaces, InitiatorName: lun.InitiatorName, CHAP: lun.CHAP, WWID: lun.WWID,
		Discover: lun.Discover, DiscoveryCHAP: lun.DiscoveryCHAP, Exclusive: true, RideOut: multipathHoldIO,
	}
	if err := spec.Check(); err != nil {
		return err
	}
	r := e.newRequest(ctx, spec, volume.Wait{MinPaths: 1, Timeout: options.timeout})
	r.visit, r.secondInitiator = true, options.secondInitiator
	return e.submit(ctx, spec.Name, &visitCall{request: r, clock: newClock(options.timeout), every: options.everyPath, use: use}, options.timeout)
}

type visitCall struct {
	request
	clock
	every bool
	use   func(context.Context, []fencing.Path) error

	begun, using, used, leaving bool
	err                         error
}

func (c *visitCall) advance(w *worker, a *assessment) (bool, error) {
	switch {
	case !c.begun:
		c.begun = true
		err := w.begin(c.request)
		return err != nil, err
	case a == nil || c.leaving:
		return a == nil || c.expired(w), c.err
	case !c.using:
		c.reach(w, a)
	}
	if c.used {
		w.undo()
		c.leaving, c.clock = true, newClock(stepTimeout)
	}
	return false, nil
}

// reach starts the commands once a path is ready, or gives up.
func (c *visitCall) reach(w *worker, a *assessment) {
	ready := func(p path) bool { return p.answering() && a.confirms(p) }
	found := a.count(func(p path, _ diagnosis) bool { return ready(p) })
	unheard := a.count(func(p path, d diagnosis) bool { return !ready(p) && d.err == nil })
	refused := a.count(func(_ path, d diagnosis) bool { return c.refused(d.failure) })
	undiscovered := a.rec.Spec.Discover && !a.discovered && a.attempts.failure(wholeVolume, opDiscover).err == nil
	switch f := a.fenceFailure(); {
	case w.fatal != nil || c.refused(f):
		c.used, c.err = true, errors.Join(w.fatal, f.err)
	case found > 0 && a.veiled && (!c.every || unheard == 0 && !undiscovered):
		c.send(w, a, ready)
	case refused == len(a.paths) && !undiscovered:
		c.used, c.err = true, a.blame(func(path) bool { return true }, "")
	case c.expired(w):
		c.used, c.err = true, a.blame(func(path) bool { return true }, "gave up after "+c.String()+": ")
	}
}

func (c *visitCall) send(w *worker, a *assessment, ready func(path) bool) {
	var paths, standby []fencing.Path
	for _, p := range a.paths {
		if !ready(p) {
			continue
		}
		path := w.e.fencePath(a.rec, *p.disk)
		path.SecondInitiator = p.Initiator != ""
		if p.identity.Standby {
			standby = append(standby, path)
		} else {
			paths = append(paths, path)
		}
	}
	if len(paths) == 0 {
		paths = standby
	}
	c.using = true
	ctx, cancel := context.WithDeadline(w.e.life, c.deadline)
	w.spawn(func() func() {
		defer cancel()
		err := c.use(ctx, paths)
		if errors.Is(err, context.DeadlineExceeded) {
			err = volume.Errorf(volume.Timeout, "gave up after %s: %w", c, err)
		}
		return func() { c.used, c.err = true, err }
	})
}

// undo turns an attach around.
func (w *worker) undo() {
	undo := func(r *records.Record) { r.Phase = records.Undoing }
	if w.save(undo) != nil {
		// Undoing needs no record: after a crash the attach would resume, and fail again.
		rec := w.rec.Clone()
		undo(&rec)
		w.adopt(rec)
	}
}
