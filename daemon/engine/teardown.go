package engine

import (
	"slices"

	"github.com/lund-storage/lund/daemon/records"
)

// planTeardown takes a volume down from the top: device, disks, sessions, then lund's own traces.
// The LUN is defended for as long as it has a gate.
func (a *assessment) planTeardown() []step {
	if a.gate != nil && !a.gate.Failed {
		return append(a.planDefence(), a.planDescent()...)
	}
	return a.planDescent()
}

func (a *assessment) planDescent() []step {
	// A step that builds could otherwise finish behind the one that removes its work.
	if a.attempts.running(wholeVolume, opAdmit, opResize, opProtect, opLink, opVeil, opAcquire, opOpenGate) ||
		slices.ContainsFunc(a.paths, func(p path) bool { return a.attempts.running(p.key, opEnrol) }) {
		return nil
	}
	dev, exists := a.device()
	unmounts, mounted := a.planUnmounts()
	protected := a.rec.Spec.ReadOnly && !a.rec.Presence.FoundReadOnly || a.rec.Presence.ReadOnlyForMounts
	parking, parks := a.planParking()
	switch mp := a.liveMap(); {
	case exists && a.gate != nil && (a.gate.Suspended || a.fenced() && !a.gate.Failed):
		return []step{{op: opKillGate}} // all else would wait at it
	case a.rec.Force && exists && !a.forced:
		return []step{{op: opForce}}
	case mounted:
		return unmounts
	case a.closing && a.usable() && a.needsMarkCleared():
		return []step{{op: opCheckMark}}
	case a.gate != nil && (!a.gate.Failed || !a.rec.Force || !a.gateLeft):
		return []step{{op: opRemoveGate}}
	case parks:
		return parking
	case mp != nil && !a.keepsMap():
		return []step{{op: opRemoveMap}}
	case exists && dev.readOnly && protected && a.keepsDevice():
		return []step{{op: opUnprotect}}
	}
	// Each disk that goes reloads the map, and silences the held ones again.
	reloading := slices.ContainsFunc(a.paths, func(p path) bool {
		return p.disk != nil && !a.keepsDisk(p) || a.attempts.running(p.key, opDiscard)
	})
	var steps []step
	for _, p := range a.paths {
		if next, ok := a.planRemoval(p, a.vetted || a.rec.Force); ok && (!reloading || !a.owes(p)) {
			steps = append(steps, next)
		}
	}
	if !a.tidied && a.routesGone() {
		steps = append(steps, step{op: opTidy})
	}
	return steps
}

// planRemoval returns the next step in removing one route. With unused set, the volume's own
// disks are known to be safe to remove.
func (a *assessment) planRemoval(p path, unused bool) (step, bool) {
	switch {
	case a.attempts.running(p.key, opLogin, opScan, opEnrol):
		// iscsid and the kernel would carry on, and leave a session or a disk behind us.
		return step{}, false
	case p.disk != nil && !a.keepsDisk(p):
		return step{op: opDiscard, path: p, unguarded: unused && a.holdsOurs(p)}, true
	case !p.left && !a.attempts.running(p.key, opDiscard):
		return step{op: opLeave, path: p}, true
	}
	return step{}, false
}

// gone reports whether nothing of lund's is left on a route.
func (a *assessment) gone(p path) bool {
	return p.left && (p.disk == nil || a.keepsDisk(p))
}

func (a *assessment) routesGone() bool {
	return !slices.ContainsFunc(a.paths, func(p path) bool { return !a.gone(p) })
}

// tornDown reports whether only the record is left.
func (a *assessment) tornDown() bool {
	return !a.goingUp() && a.tidied && a.routesGone() && (a.gate == nil || a.gateLeft) && (a.liveMap() == nil || a.keepsMap())
}

// keepsDisk reports whether a route's disk outlives the route.
func (a *assessment) keepsDisk(p path) bool {
	// Two routes can borrow one session, and so share a disk.
	shared := a.goingUp() && slices.ContainsFunc(a.paths, func(other path) bool {
		return other.wanted && other.disk != nil && other.disk.Instance == p.disk.Instance
	})
	// On lund's own session, a disk that was found becomes the volume's once the attach succeeds.
	// So does one on an adopted session.
	theirs := p.Found && (p.borrowed() || a.rec.Phase == records.Undoing)
	forced := a.rec.Force && a.holdsOurs(p)
	return shared || p.spared == p.disk.Instance || theirs && !forced
}

// keepsMap reports whether the map was there before lund, and has paths that will stay.
func (a *assessment) keepsMap() bool {
	going := a.diskNames(func(p path) bool { return !a.keepsDisk(p) })
	others := hasOtherPaths(a.mp, going)
	if !a.rec.Presence.IdentityConfirmed {
		// lund has made no map yet, but multipathd may have made one of lund's disks.
		return others || len(a.mp.Paths) == 0
	}
	return others && a.rec.Presence.FoundMap && !a.rec.Force
}

func (a *assessment) keepsDevice() bool {
	if a.liveMap() != nil {
		return a.keepsMap()
	}
	return len(a.diskNames(func(p path) bool { return a.holdsOurs(p) && a.keepsDisk(p) })) > 0
}
