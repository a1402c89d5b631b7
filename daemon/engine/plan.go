package engine

import (
	"slices"

	"github.com/lund-storage/lund/daemon/records"
)

// assessment is a situation with each of its paths diagnosed.
type assessment struct {
	situation
	diagnoses []diagnosis // in the order of paths
}

func assess(s situation) *assessment {
	a := &assessment{situation: s}
	for _, p := range s.paths {
		a.diagnoses = append(a.diagnoses, s.diagnose(p))
	}
	return a
}

// count returns the number of paths that match.
func (a *assessment) count(match func(path, diagnosis) bool) (n int) {
	for i, p := range a.paths {
		if match(p, a.diagnoses[i]) {
			n++
		}
	}
	return n
}

func (a *assessment) serving() bool { return slices.ContainsFunc(a.diagnoses, diagnosis.serves) }

// usable reports whether the link leads to a device that can do I/O as asked.
func (a *assessment) usable() bool {
	dev, ok := a.device()
	if a.fenced() || a.gate != nil && a.gate.Failed {
		return false
	}
	return ok && a.linked == dev.name && (dev.readOnly || !a.rec.Spec.ReadOnly) && a.serving()
}

// routine reports whether all is as it should be, and only being checked.
func (a *assessment) routine() bool {
	unsound := a.count(func(p path, d diagnosis) bool {
		return !p.wanted || !d.works || !d.verified || p.identity.Size != a.rec.LUN.Size
	})
	return a.rec.Phase == records.Attached && unsound == 0 && a.usable() &&
		!slices.ContainsFunc(a.plan(), func(s step) bool { return s.op != opIdentify && s.op != opDefend && s.op != opCheckFS })
}

// plan lists every step that could usefully run now. It is a pure function; whether a step
// is already running or backing off is the worker's concern.
func (a *assessment) plan() []step {
	switch {
	case a.rec.Phase.OffHost():
		return nil
	case !a.goingUp():
		return a.planTeardown()
	case a.fenced():
		return a.planEviction()
	}
	steps := slices.Concat(a.planPaths(), a.planFence(), a.planDevice(), a.planDraining(), a.planMounts())
	if a.rec.Spec.Discover && !a.discovered {
		steps = append(steps, step{op: opDiscover})
	}
	return steps
}

func (a *assessment) planPaths() []step {
	var steps []step
	admit := step{op: opAdmit}
	for i, p := range a.paths {
		d := a.diagnoses[i]
		if a.drains(p, d) || a.attempts.running(p.key, opDiscard) {
			continue
		}
		switch next := d.next; {
		case next.op == "", !p.wanted && !p.Registering && slices.Contains([]op{opLogin, opScan, opEnrol, opResolve}, next.op):
		case next.op == opUnhold && a.attempts.running(p.key, opHold):
		case next.op == opForget && a.attempts.running(wholeVolume, opAdmit): // which may yet tell multipathd of the disk
		case next.op == opDiscard && a.suspect(p) && a.awaitsHeld():
		case next.op == opAdmit:
			admit.disks = append(admit.disks, *p.disk)
		default:
			steps = append(steps, next)
		}
		if a.mayVouch(p, d) {
			steps = append(steps, step{op: opVouch, path: p})
		}
		if a.mustHold(p) {
			steps = append(steps, step{op: opHold, path: p})
		}
		// The name may have moved to another address.
		if named := !p.Portal.Address().IsValid(); named && p.wanted && p.Address.IsValid() && !p.sessionUp() && d.err != nil {
			steps = append(steps, step{op: opResolve, path: p})
		}
		if a.holdsIOTooBriefly(p) {
			steps = append(steps, step{op: opHoldIO, path: p})
		}
		if a.hopeless && a.setsSessionTimer(p) && !p.session.Up {
			steps = append(steps, step{op: opAbandon, path: p})
		}
	}
	if len(admit.disks) > 0 {
		steps = append(steps, admit)
	}
	return steps
}

// mayVouch reports whether multipathd may see a new disk, which it would add to any map of the same WWID.
// The kernel's word will do, since it has only just asked.
func (a *assessment) mayVouch(p path, d diagnosis) bool {
	return a.holdsOurs(p) && p.disk.HeldFromUdev && d.next.op != opDiscard && a.veiled == a.rec.Spec.Exclusive
}

func (a *assessment) planDevice() []step {
	dev, ok := a.device()
	if !ok {
		return nil
	}
	var steps []step
	switch {
	case a.attempts.running(wholeVolume, opProtect, opUnprotect):
	case a.wantsReadOnly() && !dev.readOnly:
		steps = append(steps, step{op: opProtect})
	case a.rec.Presence.ReadOnlyForMounts && !a.wantsReadOnly() && dev.readOnly:
		if !a.attempts.filesystemBusy() {
			steps = append(steps, step{op: opUnprotect})
		}
	case a.linked != dev.name:
		steps = append(steps, step{op: opLink})
	}
	if mp := a.liveMap(); mp != nil {
		if a.hopeless && mp.Queueing && !a.serving() {
			steps = append(steps, step{op: opStopQueueing})
		}
		if mp.Size < a.rec.LUN.Size {
			steps = append(steps, a.planGrowth()...)
		}
	}
	return steps
}

// planGrowth resizes the map once all its disks have the new size. A disk that is away cannot
// learn it, and the kernel refuses a table with one too small, so that disk is removed; a scan
// brings it back with its session.
func (a *assessment) planGrowth() []step {
	var steps []step
	// A path that waits outside the map for it to grow is as good a reason as one inside.
	reachable := a.count(func(p path, _ diagnosis) bool { return a.confirms(p) && p.identity.Size == a.rec.LUN.Size }) > 0
	ready := reachable
	for i, p := range a.paths {
		if _, inMap := a.inMap(p); !inMap || p.disk.Size == a.rec.LUN.Size {
			continue
		}
		ready = false
		if reachable && p.identity == nil && a.diagnoses[i].err != nil {
			steps = append(steps, step{op: opDiscard, path: p, unguarded: true})
		}
	}
	if ready {
		steps = append(steps, step{op: opResize})
	}
	return steps
}

// mayDrain reports whether the wanted routes have proved that they can take over.
func (a *assessment) mayDrain() bool {
	unproven := a.count(func(p path, _ diagnosis) bool { return p.wanted && p.Incoming })
	serving := a.count(func(p path, d diagnosis) bool { return p.wanted && d.verified && d.serves() })
	return unproven == 0 && serving > 0 && (a.discovered || !a.rec.Spec.Discover)
}

// drains reports whether a route is to go now. One that has no disk loses nothing by going.
func (a *assessment) drains(p path, d diagnosis) bool {
	return !p.wanted && !p.Registering && (p.disk == nil || p.Incoming && !d.works || a.mayDrain() && a.rec.Previous == nil)
}

// planDraining removes the routes that are no longer wanted, one disk at a time.
func (a *assessment) planDraining() []step {
	var steps []step
	busy := a.attempts.running(wholeVolume, opAdmit) || slices.ContainsFunc(a.paths, func(p path) bool {
		return !p.wanted && a.attempts.running(p.key, opDiscard)
	})
	for i, p := range a.paths {
		if !a.drains(p, a.diagnoses[i]) {
			continue
		}
		next, ok := a.planRemoval(p, a.rec.LUN.Mapped)
		if !ok || next.op == opDiscard && busy {
			continue
		}
		busy = busy || next.op == opDiscard
		steps = append(steps, next)
	}
	return steps
}
