package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
)

// mustHold reports whether multipathd must be kept from reinstating a path. It would do so as
// soon as anything answers there, without asking whether that is still the same disk.
func (a *assessment) mustHold(p path) bool {
	entry, inMap := a.inMap(p)
	return inMap && !p.answering() && (p.hold != holdOn || entry.Active) &&
		a.rec.Phase == records.Attached && !a.attempts.running(p.key, opUnhold)
}

// onHold reports whether multipathd may have lund's order to keep a path out of use.
func (s *situation) onHold(p path) bool {
	entry, inMap := s.inMap(p)
	return inMap && (p.hold == holdOn || p.hold == holdOrdered || p.hold == holdUnknown && !entry.Active)
}

// suspect reports whether a path is held, and not known to lead to the volume.
func (s *situation) suspect(p path) bool {
	return s.onHold(p) && (p.identity == nil || p.identity.WWID != s.wwid)
}

// owes reports whether a held disk is someone else's and outlives the volume, so that nobody would end
// the hold. One that is known to be another disk stays out.
func (a *assessment) owes(p path) bool {
	return !a.goingUp() && a.onHold(p) && a.keepsDisk(p) && (p.identity == nil || p.identity.WWID == a.wwid)
}

// handBack undoes a hold and a silence.
func (e *Engine) handBack(ctx context.Context, p path) error {
	ctx, cancel := context.WithTimeout(ctx, lastFlush)
	defer cancel()
	return errors.Join(e.host.SetRunning(ctx, *p.disk), e.host.ReinstatePath(ctx, *p.disk))
}

func (s *situation) suspects() (disks []host.Disk) {
	for _, p := range s.paths {
		if s.suspect(p) {
			disks = append(disks, *p.disk)
		}
	}
	return disks
}

// awaitsHeld reports whether a suspect is about to say which disk it is, which spares it being silenced.
func (a *assessment) awaitsHeld() bool {
	return a.count(func(p path, d diagnosis) bool { return a.suspect(p) && d.next.op == opIdentify && d.err == nil }) > 0
}

// silence comes before whatever reloads a map. A new table has all its paths in use until multipathd
// fails the held ones again, and queued writes would go down them. The plan revives these disks afterwards.
func (e *Engine) silence(ctx context.Context, suspects []host.Disk) error {
	for _, disk := range suspects {
		if err := e.host.SetOffline(ctx, disk); err != nil {
			return err
		}
	}
	return nil
}

func (o op) reloads() bool { return o == opAdmit || o == opResize || o == opDiscard || o == opForget }

// undoesSilence reports whether a step must wait, so that no suspect is revived during a reload.
func (a *assessment) undoesSilence(s step) bool {
	if s.op != opRevive {
		return s.op.reloads() && slices.ContainsFunc(a.paths, func(p path) bool { return a.suspect(p) && a.attempts.running(p.key, opRevive) })
	}
	for key, at := range a.attempts {
		if at.cancel != nil && key.op.reloads() {
			return a.suspect(s.path)
		}
	}
	return false
}
