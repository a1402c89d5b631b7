package engine

import (
	"cmp"
	"context"
	"slices"

	"github.com/lund-storage/lund/daemon/records"
)

// Stop ends the engine, and takes at most as long as ctx allows. It detaches nothing, unless
// the whole host is going down: then unused volumes are logged out, and keep their records.
func (e *Engine) Stop(ctx context.Context) {
	shutdown := e.host.ShuttingDown(ctx)
	e.mu.Lock()
	e.stopping = true
	var partings []*pending
	for name := range e.workers {
		partings = append(partings, e.post(name, &partingCall{shutdown: shutdown}))
	}
	e.mu.Unlock()
	for _, p := range partings {
		select {
		case <-p.reply: //nolint:errcheck // a parting logs its own failures
		case <-ctx.Done():
		}
	}
	e.end()
	ended := make(chan struct{})
	go func() { e.running.Wait(); close(ended) }()
	select {
	case <-ended:
	case <-ctx.Done():
	}
}

// partingCall leaves a volume in the best state for doing without lund.
type partingCall struct {
	shutdown       bool
	started, ended bool
}

func (c *partingCall) advance(w *worker, a *assessment) (bool, error) {
	switch {
	case a == nil || a.rec.Phase.OffHost():
		return true, nil
	case !w.halted:
		w.halted = true
		w.revision++
	case c.ended && a.closing && a.tornDown() && a.held():
		// A soft reboot keeps the boot id, and the parked key would pass for another host's.
		return true, w.save(func(r *records.Record) { r.Boot = "" })
	case c.ended:
		return !a.closing || a.tornDown(), nil
	case c.started, a.attempts.gateBusy() && !a.closing: // or the writer would wait for the next lund
	case c.shutdown:
		c.started = true
		log := w.log
		w.spawn(func() func() {
			unused, err := w.e.quiesce(a)
			if err != nil {
				log.Warn("cannot put the volume away at shutdown", "error", err)
			}
			return func() { c.ended, w.closing, w.vetted = true, unused, unused }
		})
	case a.count(func(p path, _ diagnosis) bool { return a.attempts.running(p.key, opHold) }) == 0:
		c.started = true
		log := w.log
		w.spawn(func() func() {
			if err := w.e.releaseHolds(a); err != nil {
				log.Warn("a path stays out of use until lund is back", "error", err)
			}
			return func() { c.ended = true }
		})
	}
	return false, nil
}

// releaseHolds hands the held paths back to multipathd, so that they can return even where the guard does
// not take over. One that is back already, and may be another disk, stays out of use.
func (e *Engine) releaseHolds(a *assessment) (err error) {
	ctx, cancel := context.WithTimeout(e.life, lastFlush)
	defer cancel()
	for _, p := range a.paths {
		unconfirmed := p.sessionUp() && a.suspect(p)
		if a.onHold(p) && !unconfirmed {
			if failed := e.host.ReinstatePath(ctx, *p.disk); failed != nil {
				err = failed
			}
		}
	}
	return err
}

// quiesce writes a volume out while the network is still up, and makes sure that nothing can
// wait on it once the network is gone.
func (e *Engine) quiesce(a *assessment) (unused bool, err error) {
	dev, exists := a.device()
	if !exists {
		return true, nil
	}
	ctx, cancel := context.WithTimeout(e.life, stepTimeout)
	defer cancel()
	if mp := a.liveMap(); mp != nil && mp.Queueing {
		if !a.serving() {
			e.log.Error(givingUpAtShutdown, "volume", a.rec.Spec.Name, "target", a.rec.Spec.Target)
		}
		if err := e.host.StopQueueing(ctx, *mp); err != nil {
			return false, err
		}
	}
	if a.gate != nil && a.gate.Suspended {
		e.log.Error(givingUpAtShutdown, "volume", a.rec.Spec.Name, "target", a.rec.Spec.Target)
		if err := e.killGate(ctx, a); err != nil {
			return false, err
		}
	}
	mounted := e.unmountAll(ctx, a)
	if a.serving() && (a.gate == nil || !a.gate.Failed && !a.gate.Suspended) {
		if err := e.flush(ctx, a, dev.name); err != nil {
			return false, err
		}
	}
	unused = e.checkUnused(ctx, dev.name, append(a.diskNames(a.holdsOurs), dev.name)...) == nil
	return unused && mounted == nil, mounted
}

// unmountAll waits a while for the mounts' users, which are stopping too, though not in any
// order with lund unless they depend on lund-volume@. lund's mounts are not marked _netdev:
// systemd would then unmount them beside the stopping services rather than after them.
func (e *Engine) unmountAll(ctx context.Context, a *assessment) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*lastFlush)
	defer cancel()
	left := slices.DeleteFunc(slices.Clone(a.places), func(p place) bool { return p.mounted == nil || p.foreign != nil })
	for {
		left = slices.DeleteFunc(left, func(p place) bool {
			failed := e.host.UnmountAt(ctx, p.Directory, false)
			err = cmp.Or(naming("unmount", p.Directory, failed), err)
			return failed == nil
		})
		if len(left) == 0 {
			return nil
		}
		if ctx.Err() != nil || !e.pause(firstDelay) {
			return err
		}
	}
}
