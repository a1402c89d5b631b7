package engine

import (
	"context"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// lastFlush is how long a forced detach or a shutdown spends on saving what it can.
const lastFlush = 10 * time.Second

// discard deletes one disk. The disk of another WWID may since have become someone else's.
func (w *worker) discard(a *assessment, s step, m *pathMemory) action {
	h, p, disk := w.e.host, s.path, *s.path.disk
	ours := a.diskNames(func(p path) bool { return !p.Found })
	leaving, suspects := !a.goingUp() || !p.wanted, a.suspects()
	if s.refusal != nil {
		if m.refusal == nil || m.refusal.Error() != s.refusal.Error() {
			w.log.Error("refusing a path", append(s.attrs(), "error", s.refusal)...)
		}
		m.refusal, m.refusedAt = s.refusal, a.now
		// Each scan gives multipathd a moment's sight of the wrong disk, so scans are rare.
		scan := attemptKey{op: opScan, route: p.key}
		if w.attempts[scan] == nil {
			w.attempts[scan] = &attempt{}
		}
		w.attempts[scan].notBefore = a.now.Add(delay(1, s.refusal, w.e.settings.Load().RetryInterval))
	}
	return func(ctx context.Context) (func(), error) {
		if !s.unguarded && disk.Name != "" {
			err := w.e.checkExpendable(ctx, p, ours)
			if volume.KindOf(err) == volume.Busy && leaving && !a.holdsOurs(p) {
				h.DropUdevHold(disk)
				return func() { m.spared = disk.Instance }, nil
			} else if err != nil {
				return nil, err
			}
		}
		if _, inMap := a.inMap(p); inMap {
			if err := w.e.silence(ctx, suspects); err != nil {
				return nil, err
			}
		}
		if err := h.RemoveDisk(ctx, disk); err != nil || disk.MapWWID == "" || disk.MapWWID == a.wwid {
			return nil, err
		}
		// multipathd leaves an emptied map behind if udev happened to have it open.
		if mp, err := h.Map(disk.MapWWID); err == nil && mp != nil && len(mp.Paths) == 0 && !w.e.registry.holds(disk.MapWWID) {
			return nil, h.RemoveMap(ctx, *mp)
		}
		return nil, nil
	}
}

// checkExpendable returns Busy if removing a path's disk could harm someone. A disk that lund
// added to a map that has paths of its own takes nothing away by going.
func (e *Engine) checkExpendable(ctx context.Context, p path, ours []string) error {
	if p.disk.MapWWID != "" && !p.Found {
		mp, err := e.host.Map(p.disk.MapWWID)
		if err != nil || mp != nil && hasOtherPaths(mp, ours) {
			return err
		}
	}
	return e.checkUnused(ctx, "disk "+p.disk.Name+" ("+p.disk.WWID+")", p.disk.Name)
}

// leave gives up a route's claim on its session, and logs out if that was the last.
func (w *worker) leave(p path, m *pathMemory, owed bool) action {
	last := w.e.owners.unclaim(w, p.key)
	m.claimed = false
	// iscsid carries on with a login when lund dies, and says nothing until it ends.
	inherited := w.resumed && time.Since(w.e.started) < w.e.settings.Load().LoginTimeout+time.Second
	force, log := w.rec.Force, w.log
	adopted := p.adopted() && w.rec.Phase != records.Undoing
	return noting(func(ctx context.Context) error {
		if owed {
			if err := w.e.handBack(ctx, p); err != nil {
				log.Warn("a disk that stays on the host is left out of use", "disk", p.disk.Name, "error", err)
			}
		}
		if adopted {
			if err := w.e.owners.dismiss(ctx, *p.session); err != nil && force {
				log.Warn("cannot log out of an adopted session; lunctl leaks can remove it", "portal", p.Portal.String(), "error", err)
			} else if err != nil {
				return err
			}
		}
		if !last {
			return nil
		}
		// A restarted iscsid also takes up, and finishes, the logins of the one before.
		awaited := func(s host.Session) bool { return inherited || !force && keyOfSession(s) == p.key.sessionKey }
		if p.session == nil && slices.ContainsFunc(w.e.host.PendingLogins(), awaited) {
			return errLoginPending
		}
		err := w.e.owners.retire(ctx, p.key.sessionKey)
		if err != nil && force {
			log.Warn("cannot log out yet; lund will keep trying", "portal", p.Portal.String(), "error", err)
			w.e.chores.sweepSoon()
			return nil
		}
		return err
	}, func() { m.left = !m.claimed })
}

// force saves what it can of a volume that may be in use or cut off. Nothing here may stop
// the detach, so failures are only logged.
func (w *worker) force(a *assessment, dev device) func(context.Context) error {
	h, log := w.e.host, w.log
	return func(ctx context.Context) error {
		note := func(what string, err error) {
			if err != nil {
				log.Warn("forced detach: cannot "+what, "error", err)
			}
		}
		if mp := a.liveMap(); mp != nil {
			note("stop queueing", h.StopQueueing(ctx, *mp))
		}
		for _, do := range []struct {
			what string
			do   func(context.Context, string) error
		}{{"flush", h.Flush}, {"unmount", h.Unmount}} {
			ctx, cancel := context.WithTimeout(ctx, lastFlush)
			note(do.what, do.do(ctx, dev.name))
			cancel()
		}
		return nil
	}
}

func (w *worker) removeMap(a *assessment) func(context.Context) error {
	h, mp := w.e.host, *a.mp
	return func(ctx context.Context) error {
		if a.rec.Force {
			brief, cancel := context.WithTimeout(ctx, lastFlush)
			defer cancel()
			if h.RemoveMap(brief, mp) == nil {
				return nil
			}
			return h.FailMap(ctx, mp)
		}
		if !a.vetted {
			if err := w.e.checkUnused(ctx, mp.Device, mp.Device); err != nil {
				return err
			}
		}
		if a.rec.Phase == records.Undoing && !a.serving() {
			// Nobody was given the device, but udev's probe of it would wait out the ride-out.
			if err := h.StopQueueing(ctx, mp); err != nil {
				return err
			}
		}
		err := h.RemoveMap(ctx, mp)
		if volume.KindOf(err) == volume.Busy {
			return w.e.nameUser(ctx, mp.Device, err)
		}
		return err
	}
}

// tidy removes lund's own traces.
func (w *worker) tidy(a *assessment) func(context.Context) error {
	h, log := w.e.host, w.log
	return func(ctx context.Context) error {
		if err := h.Unlink(w.name); err != nil {
			return err
		}
		// The next attach would wait for udev too, but not if lund restarted meanwhile.
		hadMap := a.removingMap || a.rec.LUN.Mapped && a.rec.Established
		entry := a.linkedMap.newest
		switch gone := (removal{a.wwid, entry, time.Now()}); {
		case !hadMap || a.closing:
		case a.rec.Force:
			w.e.removals.note(ctx, lunKeyOf(a.rec.Spec), gone)
		case a.mp == nil && !h.AwaitRemoval(ctx, a.wwid, entry, removalPatience):
			log.Warn("udev is behind, and may not have heard that the map is gone")
			w.e.removals.note(ctx, lunKeyOf(a.rec.Spec), gone)
		}
		if a.rec.Spec.Exclusive {
			if err := h.UnhideMap(w.name, a.wwid); err != nil {
				return err
			}
		}
		if a.rec.LUN.WWID != "" {
			h.ClearRideOut(a.rec.LUN.WWID)
		}
		w.e.releaseTornDown(a)
		return nil
	}
}

// nameUser explains why a device could not be removed.
func (e *Engine) nameUser(ctx context.Context, device string, busy error) error {
	if named := e.checkUnused(ctx, device, device); named != nil {
		return named
	}
	// udev is slow to let go, which is no reason to tell the caller to stop something.
	return volume.Errorf(volume.Failed, "%v", busy)
}
