package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// parkTimeout is short because a failure costs no more than the next host's wait.
const parkTimeout = 10 * time.Second

// self is this host, with the keys that a volume's record lists as its own.
func (e *Engine) self(rec records.Record) fencing.Self {
	return fencing.Self{Tag: e.tag, Keys: rec.LUN.OwnKeys}
}

func (e *Engine) fencePath(rec records.Record, disk host.Disk) fencing.Path {
	return fencing.Path{Host: e.host, Disk: disk, Self: e.self(rec)}
}

func (w *worker) fenceAction(a *assessment, s step) action {
	h := w.e.host
	switch s.op {
	case opVeil:
		return plain(func(ctx context.Context) error {
			if !a.rec.Spec.Exclusive {
				return h.UnhideMap(w.name, a.wwid)
			}
			// Hiding a map that someone uses would have systemd unmount it.
			if !a.held() {
				if err := w.e.checkAlone(ctx, a, len(a.diskNames(func(p path) bool { return p.Found })) > 0); err != nil {
					return err
				}
			}
			return h.HideMap(w.name, a.wwid)
		})
	case opAcquire:
		return w.acquire(a, s.via)
	case opEnrol:
		return w.enrol(a, s.path)
	case opDefend:
		return w.defend(a, s.path)
	case opBar:
		return plain(func(ctx context.Context) error {
			claimants, err := h.Claimants(a.wwid)
			for _, c := range claimants {
				// One of lund's own may have come since the look.
				if slices.Contains(s.names, c.Disk) && !w.e.onRoute(a, c) {
					// MapWWID is left out, so that the path is not failed behind a stopped multipathd's back.
					// The gate would then open, and multipathd would reinstate the path when it starts.
					err = errors.Join(err, h.FailPath(ctx, host.Disk{Name: c.Disk, Instance: c.Instance, WWID: a.wwid}))
				}
			}
			return err
		})
	case opOpenGate:
		return plain(func(ctx context.Context) error {
			if a.gate != nil && !a.gate.Suspended {
				if err := w.e.shutGate(ctx, a); err != nil {
					return err
				}
			}
			return h.ResumeBarrier(ctx, *a.mp)
		})
	case opKillGate:
		if !a.fenced() && a.hopeless {
			w.log.Error(givingUpAtShutdown)
		}
		return plain(func(ctx context.Context) error { return w.e.killGate(ctx, a) })
	case opRemoveGate:
		return noting(w.removeGate(a), func() { w.gateLeft = a.rec.Force })
	case opPark:
		return noting(w.park(a), func() { w.parked = true })
	default:
		panic("no action on a reservation for " + s.op)
	}
}

// onRoute reports whether a disk is, now, at one of the volume's routes.
func (e *Engine) onRoute(a *assessment, c host.Claimant) bool {
	l := e.looker(a.rec.Spec)
	return slices.ContainsFunc(a.rec.Presence.Paths, func(route records.Path) bool {
		p, err := l.path(route)
		return err == nil && p.disk != nil && p.disk.Instance == c.Instance
	})
}

// checkAlone refuses while something else on this host reaches the LUN. A write that it has
// queued would get through once this host has a key.
func (e *Engine) checkAlone(ctx context.Context, a *assessment, thorough bool) error {
	claimants, err := e.host.Claimants(a.wwid)
	if err != nil {
		return err
	}
	var devices []string
	for _, c := range claimants {
		if devices = append(devices, c.Disk); !e.onRoute(a, c) {
			return volume.Errorf(volume.Busy, "disk %s reaches the LUN by a session that is not this volume's, and cannot be fenced; log that session out", c.Disk)
		}
	}
	if gate, err := e.host.Barrier(a.wwid); err != nil {
		return err
	} else if gate != nil {
		if err := e.host.RemoveBarrier(ctx, a.wwid, false); err != nil {
			return volume.Errorf(volume.Busy, "%s, this disk's last device, is still open; stop what uses it", gate.Device)
		}
	}
	if a.mp != nil {
		devices = append(devices, a.mp.Device)
	}
	if !thorough || len(devices) == 0 {
		return nil
	}
	return e.checkUnused(ctx, "the LUN", devices...)
}

func (w *worker) acquire(a *assessment, p path) action {
	terms := fencing.Terms{Takeover: w.takeover(), Returning: returning(a.rec)}
	log, self := w.log, w.e.self(a.rec)
	terms.Challenging = func(holder fencing.Holder) {
		log.Info("challenging the holder", "holder", holder.Describe(self))
		w.e.tally.Fencing(volume.Challenged)
		w.sightings.setChallenged(holder.Describe(self))
	}
	savedKeys := false
	terms.SaveKeys = func(ctx context.Context, keys []fencing.Key) error {
		savedKeys = true
		return w.saveFromStep(ctx, func(r *records.Record) { r.LUN.OwnKeys = keys })
	}
	// A map or a disk that lund has only just made has no writer.
	thorough := a.rec.Presence.FoundMap || w.resumed || len(a.diskNames(func(p path) bool { return p.Found })) > 0
	return func(ctx context.Context) (func(), error) {
		defer w.sightings.setChallenged("")
		var claim *fencing.Claim
		err := w.e.checkAlone(ctx, a, thorough)
		if err == nil {
			claim, err = fencing.Acquire(ctx, w.e.fencePath(a.rec, *p.disk), terms)
		}
		if savedKeys && volume.KindOf(err) == volume.Reserved {
			// The keys of this try have lost for certain, and a host with the same id may pick one later.
			err = errors.Join(err, terms.SaveKeys(w.e.life, self.Keys))
		}
		if err != nil {
			w.e.noteRefusal(err)
			return func() { w.refusedTakeover = terms.Takeover; w.noteLoss(err) }, err
		}
		if claim.Evicts() {
			log.Warn("took the LUN over", "holder", claim.Holder.Describe(self), "takeover", terms.Takeover.String())
			w.e.tally.Fencing(volume.TookOver)
		}
		// Also if the attach has been given up meanwhile, so that its teardown parks the key.
		return nil, w.saveFromStep(w.e.life, func(r *records.Record) {
			// The claim has removed every other key from the LUN.
			r.LUN.OwnKeys = []fencing.Key{claim.Key}
			r.Presence.Key = claim.Key
			r.Presence.ReplacedHolder = claim.Holder.Exists()
			editRoute(r, p.key, func(route *records.Path) { route.RegisteredOn = p.session.ID })
		})
	}
}

// takeover is the most that any waiting caller allows.
func (w *worker) takeover() (most volume.Takeover) {
	for _, c := range callsOf[*attachCall](w) {
		if c.joined && c.err == nil {
			most = max(most, c.wait.Takeover)
		}
	}
	return most
}

func editRoute(r *records.Record, key routeKey, change func(*records.Path)) {
	if i := indexOf(r.Presence.Paths, key); i >= 0 {
		change(&r.Presence.Paths[i])
	}
}

// noteLoss makes the volume fenced if err says that the reservation is lost.
func (w *worker) noteLoss(err error) {
	lost, ok := errors.AsType[*fencing.LostError](err)
	if !ok || w.rec.LUN.Fenced != "" {
		return
	}
	rec := w.rec.Clone()
	rec.LUN.Fenced = lost.Holder.Describe(w.e.self(rec))
	w.log.Error("fenced: giving up writes", "holder", rec.LUN.Fenced)
	w.e.tally.Fencing(volume.Evicted)
	if err := w.save(func(r *records.Record) { *r = rec }); err != nil {
		// The I/O must fail all the same. The next process finds the loss for itself.
		w.log.Error("cannot record the fencing", "error", err)
		w.adopt(rec)
	}
}

// defend runs for as long as the path is admitted. It never waits for the worker, whose saves
// may be slow.
func (w *worker) defend(a *assessment, p path) action {
	return func(ctx context.Context) (func(), error) {
		defer w.sightings.drop(p.key)
		err := fencing.Defend(ctx, w.e.fencePath(a.rec, *p.disk), a.rec.Presence.Key, func(keys []fencing.Key, err error) {
			w.sightings.set(p.key, keys, err)
		})
		if _, lost := errors.AsType[*fencing.LostError](err); !lost {
			return nil, err
		}
		// Fenced is final, so it must not be the answer of another disk that has taken this one's place.
		if wrong := w.e.confirmPath(ctx, *p.disk, a.wwid); wrong != nil {
			w.nudge(reidentify)
			return nil, wrong
		}
		return func() { w.noteLoss(err) }, nil
	}
}

func (e *Engine) confirmPath(ctx context.Context, disk host.Disk, wwid string) error {
	identity, err := e.host.Identify(ctx, disk)
	if err == nil && identity.WWID != wwid {
		return volume.Errorf(volume.WrongDisk, "LUN %d is disk %s, not %s", disk.LUN, identity.WWID, wwid)
	}
	return err
}

// checkStanding asks, of a path that has come or come back, whether it may write.
func (e *Engine) checkStanding(ctx context.Context, a *assessment, p path) error {
	fp := e.fencePath(a.rec, *p.disk)
	switch {
	case a.held() && p.admitted() && p.identity == nil:
		return fencing.VerifyRegistration(ctx, fp, a.rec.Presence.Key)
	case a.rec.Spec.Exclusive || a.rec.Spec.ReadOnly || a.rec.Presence.IdentityConfirmed:
		return nil
	}
	holder, err := fp.Holder(ctx)
	switch key := holder.LundKey(); {
	case volume.KindOf(err) == volume.Unreachable || ctx.Err() != nil:
		return err
	case key.IsParked():
		return volume.Errorf(volume.Reserved, "the LUN is reserved by %s, so writes would fail; attach it with exclusive or "+
			"read_only, or free it with lunctl release", holder.Describe(fp.Self))
	case key != 0:
		return volume.Errorf(volume.Reserved, "the LUN is held by %s, so writes would fail; detach it there, or attach it with read_only", holder.Describe(fp.Self))
	}
	return nil // other software's reservations, and a target that has none, are the caller's affair
}

// noteStanding acts on what checkStanding has found.
func (w *worker) noteStanding(p path, err error) {
	if w.noteLoss(err); !errors.Is(err, fencing.ErrForgotten) {
		return
	}
	// If this fails, the path is asked again.
	_ = w.save(func(r *records.Record) {
		editRoute(r, p.key, func(route *records.Path) {
			if route.RegisteredOn == p.RegisteredOn {
				route.RegisteredOn = 0
			}
		})
	})
}

// killGate turns queueing off first, or the change of tables would wait for a path.
func (e *Engine) killGate(ctx context.Context, a *assessment) error {
	if mp := a.liveMap(); mp != nil {
		if err := e.host.StopQueueing(ctx, *mp); err != nil {
			return err
		}
	}
	return e.host.FailBarrier(ctx, a.wwid)
}

func (w *worker) removeGate(a *assessment) func(context.Context) error {
	h, device := w.e.host, a.gate.Device
	return func(ctx context.Context) error {
		if !a.vetted && !a.rec.Force {
			if err := w.e.checkUnused(ctx, device, device); err != nil {
				return err
			}
		}
		if mp := a.liveMap(); mp != nil && a.rec.Phase == records.Undoing && !a.serving() {
			if err := h.StopQueueing(ctx, *mp); err != nil { // for udev's probe
				return err
			}
		}
		err := h.RemoveBarrier(ctx, a.wwid, false)
		switch {
		case volume.KindOf(err) != volume.Busy:
			return err
		case a.rec.Force:
			if err := w.e.killGate(ctx, a); err != nil {
				return err
			}
			return h.RemoveBarrier(ctx, a.wwid, true)
		}
		return w.e.nameUser(ctx, device, err)
	}
}

// park tries each admitted path once.
func (w *worker) park(a *assessment) func(context.Context) error {
	log := w.log
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, parkTimeout)
		defer cancel()
		err := errors.New("no path works")
		for _, p := range a.paths {
			if p.admitted() && p.answering() && a.holdsOurs(p) {
				if err = fencing.Park(ctx, w.e.fencePath(a.rec, *p.disk), a.rec.Presence.Key); err == nil {
					return nil
				}
			}
		}
		log.Warn("cannot park the reservation; the next host will have to take the LUN over", "error", err)
		return nil
	}
}
