package engine

import (
	"slices"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// held reports whether the volume has acquired its LUN in this boot. It may have lost it since.
func (s *situation) held() bool { return s.rec.Presence.Key != 0 }

func (s *situation) fenced() bool { return s.rec.LUN.Fenced != "" }

func (p path) admitted() bool {
	return p.session != nil && p.HasKeyOn(p.session.ID)
}

// intrudes reports whether a disk that has no key may be put in the map, by multipathd if not by
// lund. The target would refuse the writes that went down it, and the map would not retry them.
func (s *situation) intrudes(p path) bool {
	return s.held() && p.disk != nil && !p.admitted() && (p.disk.WWID == "" || s.holdsOurs(p))
}

// awaitsKey reports whether a path may only go on by being admitted.
func (s *situation) awaitsKey(p path) bool {
	return s.held() && !p.admitted() && (p.disk == nil || s.intrudes(p))
}

// registering returns the path that has been sent the key and has not answered for it. The gate
// stays shut until it does, however long that takes: the key may yet arrive after a takeover.
func (s *situation) registering() (path, bool) {
	i := slices.IndexFunc(s.paths, func(p path) bool { return p.Registering })
	if i < 0 {
		return path{}, false
	}
	return s.paths[i], true
}

// gateBusy reports whether a step is at work on the gate. They take turns, so that none opens
// what another has shut.
func (a attempts) gateBusy() bool {
	for key, at := range a {
		if at.cancel != nil && key.op.onGate() {
			return true
		}
	}
	return false
}

func (s *situation) diagnoseAdmission(p path) diagnosis {
	switch {
	case p.Registering && p.disk != nil && p.disk.State == host.DiskOffline:
		return s.needs(opRevive, p, "its disk to come back")
	case p.Registering:
	case s.mustExpel(p):
		return diagnosis{failure: s.attempts.failure(p.key, opDiscard), waiting: "a disk that has no key to be removed"}
	}
	d := s.needs(opEnrol, p, "its admission")
	// A defence left over from before would act with the new registration, and could undo a takeover.
	if _, other := s.registering(); other && !p.Registering || s.attempts.running(p.key, opDefend, opScan) {
		d.next = step{}
	}
	return d
}

// mustExpel reports whether an intruding disk has to go before anything else is tried.
func (s *situation) mustExpel(p path) bool {
	return s.intrudes(p) && !p.Registering && !s.attempts.running(p.key, opEnrol) && (s.gate != nil || !p.answering() && p.disk.Name != "")
}

// strangers lists the disks in the map that are on none of the volume's routes.
func (s *situation) strangers() (all, active []string) {
	if mp := s.liveMap(); mp != nil && s.held() {
		ours := s.diskNames(func(path) bool { return true })
		for name, entry := range mp.Paths {
			if !slices.Contains(ours, name) {
				if all = append(all, name); entry.Active {
					active = append(active, name)
				}
			}
		}
	}
	slices.Sort(all)
	return all, active
}

// unsafeBeside reports whether the gate must stay shut for the sake of some disk but this route's.
func (s *situation) unsafeBeside(route routeKey) bool {
	_, active := s.strangers()
	return len(active) > 0 || slices.ContainsFunc(s.paths, func(p path) bool {
		return p.key != route && (p.Registering || s.intrudes(p) || !p.admitted() && s.attempts.running(p.key, opScan))
	})
}

// planFence lists the steps that get and keep a LUN for this host alone.
func (a *assessment) planFence() []step {
	switch {
	case a.wwid == "":
		return nil
	case a.veiled != a.rec.Spec.Exclusive:
		return append(a.planDefence(), step{op: opVeil})
	case !a.rec.Spec.Exclusive || !a.rec.Presence.IdentityConfirmed:
		return nil
	case !a.held():
		if p, ok := a.bestPath(func(p path) bool { return p.wanted && a.confirms(p) }); ok {
			return []step{{op: opAcquire, via: p}}
		}
		return nil
	}
	steps := a.planDefence()
	for _, p := range a.paths {
		if a.mustExpel(p) {
			steps = append(steps, step{op: opDiscard, path: p, unguarded: true})
		}
	}
	_, active := a.strangers()
	if len(active) > 0 {
		steps = append(steps, step{op: opBar, names: active})
	}
	switch gate, mp := a.gate, a.liveMap(); {
	case gate != nil && gate.Failed && !gate.Suspended:
	case gate != nil && (gate.Failed || gate.Suspended && gate.Size > 0 && a.hopeless):
		steps = append(steps, step{op: opKillGate})
	case mp != nil && !a.unsafeBeside(wholeVolume) && (gate == nil || gate.Suspended || gate.Size < mp.Size && a.serving()):
		steps = append(steps, step{op: opOpenGate})
	}
	return steps
}

// bestPath picks a path for commands that need only one.
func (a *assessment) bestPath(match func(path) bool) (best path, ok bool) {
	for _, p := range a.paths {
		if p.answering() && match(p) && (!ok || best.identity != nil && best.identity.Standby) {
			best, ok = p, true
		}
	}
	return best, ok
}

// planDefence has each admitted path defend by itself, whatever the others and the gate do.
func (a *assessment) planDefence() (steps []step) {
	for _, p := range a.paths {
		if a.held() && !a.fenced() && p.admitted() && a.holdsOurs(p) && p.disk.Name != "" {
			steps = append(steps, step{op: opDefend, path: p, disks: []host.Disk{*p.disk}})
		}
	}
	return steps
}

// planEviction fails the I/O of a volume that has been fenced. Nothing of it is mended again.
func (a *assessment) planEviction() []step {
	if a.gate != nil && a.gate.Size > 0 && (!a.gate.Failed || a.gate.Suspended) {
		return []step{{op: opKillGate}}
	}
	return a.planMounts()
}

// planParking returns the step that must come between removing the gate and removing the paths.
// If no path can do it, the next host only has to wait out the window.
func (a *assessment) planParking() (steps []step, pending bool) {
	if !a.held() || a.fenced() || a.parked {
		return nil, false
	}
	// These would take the parked key for another host's.
	if slices.ContainsFunc(a.paths, func(p path) bool { return a.attempts.running(p.key, opDefend, opIdentify) }) {
		return nil, true
	}
	return []step{{op: opPark}}, true
}

// fenceFailure is why an exclusive volume has not got its LUN.
func (s *situation) fenceFailure() failure {
	if f := s.attempts.failure(wholeVolume, opVeil); f.err != nil {
		return f
	}
	return s.attempts.failure(wholeVolume, opAcquire)
}

// returning reports whether lund is attaching the volume again after a reboot, with nobody asking.
func returning(rec records.Record) bool { return rec.Established && rec.Wait.Timeout == 0 }

func errFenced(rec records.Record) error {
	return volume.Errorf(volume.Fenced, "%s", fencedReason(rec))
}

func fencedReason(rec records.Record) string {
	return "this host has lost the LUN, and its holder was then " + rec.LUN.Fenced + "; I/O fails until the volume is detached and attached again"
}
