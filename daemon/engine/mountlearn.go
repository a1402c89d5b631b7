package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// observeMounts looks at each of the record's directories.
func (w *worker) observeMounts(s *situation) error {
	dev, _ := s.device()
	if s.mp != nil && !s.rec.Spec.Exclusive {
		dev.name = s.mp.Device // dead or alive
	}
	for _, mount := range s.rec.Mounts {
		p := place{Mount: mount}
		if !mount.Dormant && s.rec.Phase != records.Dormant {
			there, err := w.e.host.MountsAt(mount.Directory)
			if err != nil {
				return err
			}
			p = newPlace(mount, there, dev.name)
		}
		p.claimed = w.e.mountPoints.claimed(w.name, mount.Directory)
		if p.mounted != nil {
			w.wasMounted[p.Directory] = !p.mounted.Orphan
		}
		s.places = append(s.places, p)
	}
	switch fs := s.filesystem(); {
	case !s.anyMounted():
		w.dead, w.outages = "", 0
	case fs != nil && fs.Orphan:
		w.dead = "the device under the mount was deleted"
	}
	if s.anyMounted() && markRecorded(s.rec.Filesystem) {
		w.markChecked = false // the next check is due when the mounts have gone
	}
	w.detachAsked = slices.ContainsFunc(callsOf[*detachCall](w), func(c *detachCall) bool { return !c.automatic })
	for _, c := range w.mountCalls() {
		s.mountsAsked = append(s.mountsAsked, c.mount.Directory)
	}
	s.memory = w.memory
	return nil
}

// learnMounts notes the mounts that have come and gone, and gives up on one that has never
// worked as soon as it fails: its caller hears why, and may ask again.
func (w *worker) learnMounts(a *assessment) error {
	if a.anyMounted() && !a.serving() {
		w.doubt = realDoubt
		w.outages++
	}
	var mounts []records.Mount
	var dropped []place
	unmountedFrom := a.rec.UnmountedFrom
	for _, p := range a.places {
		refusal := a.attempts.of(p.key(opMount)).err
		if err := a.attempts.failure(wholeVolume, opProtect).err; definite(err) {
			refusal = err
		}
		running := a.attempts.runs(p.key(opMount)) || a.attempts.runs(p.key(opUnmount))
		failed := p.Fresh && refusal != nil && !errors.Is(refusal, errOuterMount)
		released := p.Leaving && !p.givesUpDirectory()
		if p.mounted == nil && !running && (released || failed) {
			if dropped = append(dropped, p); failed {
				w.refusals[p.Directory] = refusal
			}
			// The volume is about to lie dormant again, and only this directory can find it.
			attachFails := p.Fresh && a.rec.Phase == records.Attaching && a.rec.Established
			if attachFails || p.WasDormant {
				mounts = append(mounts, records.Mount{Mount: p.Mount.Mount, Dormant: true})
			}
			if a.isLastMount(p) {
				unmountedFrom = cmp.Or(unmountedFrom, p.Directory)
			}
			continue
		}
		replacesUnmounted := !p.IsReadOnly() || a.rec.Spec.ReadOnly || p.Directory == unmountedFrom
		if p.mounted != nil && !p.Leaving && replacesUnmounted {
			unmountedFrom = ""
		}
		p.Dormant = p.Dormant || p.spent() && !running
		p.Fresh = p.Fresh && p.mounted == nil
		p.WasDormant = p.WasDormant && p.Fresh
		mounts = append(mounts, p.Mount)
	}
	dev, exists := a.device()
	shielded := a.rec.Presence.ReadOnlyForMounts
	if a.onlyReaders() && !a.rec.Spec.ReadOnly && !a.rec.Presence.FoundReadOnly {
		shielded = shielded || !a.anyMounted() && !a.attempts.filesystemBusy()
	} else if !a.attempts.running(wholeVolume, opProtect) {
		shielded = shielded && exists && dev.readOnly
	}
	sameMounts := slices.EqualFunc(mounts, a.rec.Mounts, func(x, y records.Mount) bool { return x.Fresh == y.Fresh && x.Dormant == y.Dormant })
	if sameMounts && shielded == a.rec.Presence.ReadOnlyForMounts && unmountedFrom == a.rec.UnmountedFrom {
		return nil
	}
	err := w.save(func(r *records.Record) {
		r.Mounts, r.Presence.ReadOnlyForMounts, r.UnmountedFrom = mounts, shielded, unmountedFrom
		if len(dropped) > 0 && r.Spec.AutoDetach && !slices.ContainsFunc(mounts, func(m records.Mount) bool { return !m.Dormant }) {
			r.AutoDetachPending = true
		}
	})
	if err != nil {
		return err
	}
	for _, p := range dropped {
		w.forgetMount(p.Directory)
	}
	return nil
}

// forgetMount follows a save that has dropped a mount, or has left only a dormant one in its place.
func (w *worker) forgetMount(directory string) {
	delete(w.wasMounted, directory)
	delete(w.attempts, attemptKey{op: opMount, directory: directory})
	delete(w.attempts, attemptKey{op: opUnmount, directory: directory})
	listed := slices.ContainsFunc(w.rec.Mounts, func(m records.Mount) bool { return m.Directory == directory })
	if listed || !w.e.mountPoints.claimed(w.name, directory) {
		return
	}
	w.e.mountPoints.unclaim(w.name, directory)
	w.spawn(func() func() {
		w.e.applySeal(directory)
		return func() {}
	})
}

// learnUnneeded starts the detach of a volume whose last mount has gone, and repeats it while
// it is refused.
func (w *worker) learnUnneeded(a *assessment) error {
	if !a.rec.AutoDetachPending || a.rec.Phase != records.Attached || w.halted || len(callsOf[*detachCall](w)) > 0 {
		return nil
	}
	if due := w.autoDetach.at.Add(w.e.settings.Load().RetryInterval); w.autoDetach.err != nil && a.now.Before(due) {
		w.wakeAt(due)
		return nil
	}
	w.calls = append(w.calls, newPending(&detachCall{automatic: true, clock: newClock(w.e.Defaults().Wait.Timeout)}))
	return nil
}

const deadAdvice = "; unmount it everywhere and mount it again"

// mountState says how a mount is, and what is wrong with it.
func (a *assessment) mountState(p place) (volume.MountState, error) {
	switch failed := a.attempts.of(p.key(opMount)).err; {
	case p.Dormant || a.rec.Phase == records.Dormant:
		return volume.MountDormant, nil
	case p.Leaving || !a.goingUp():
		return volume.Unmounting, a.attempts.of(p.key(opUnmount)).err
	case p.mounted != nil && a.dead != "":
		return volume.MountFailed, volume.Errorf(volume.Failed, "%s", a.dead+deadAdvice)
	case p.mounted != nil && p.foreign != nil:
		return volume.MountFailed, volume.Errorf(volume.Conflict, "%s is mounted over it", p.foreign.Source)
	case p.mounted != nil && a.attempts.runs(p.key(opMount)):
		return volume.Mounting, nil // its mark is not recorded yet
	case p.mounted != nil && !p.mounted.Orphan:
		return volume.Mounted, nil
	case failed != nil && !errors.Is(failed, errOuterMount):
		return volume.MountFailed, failed
	default:
		return volume.Mounting, failed
	}
}

// mountStatuses also returns the worst that the mounts mean for the volume's health.
func (a *assessment) mountStatuses() (rows []volume.MountStatus, health volume.Health, reason string) {
	for _, p := range a.places {
		state, err := a.mountState(p)
		row := volume.MountStatus{Directory: p.Directory, ReadOnly: p.IsReadOnly(), Block: p.Block, Options: p.Options, State: state}
		if !p.Block {
			row.FS = cmp.Or(a.rec.Filesystem.Type, p.FS)
		}
		if err != nil {
			row.LastError = err.Error()
		}
		rows = append(rows, row)
		switch {
		case p.mounted != nil && a.dead != "":
			health, reason = volume.HealthFailed, p.Directory+": "+a.dead+deadAdvice
		case p.Fresh: // its caller is waiting to hear
		case state == volume.MountFailed:
			health, reason = volume.HealthFailed, fmt.Sprintf("%s: %v", p.Directory, err)
		case state == volume.Mounting && health == "":
			health, reason = volume.Degraded, p.Directory+" is not mounted yet"
		}
	}
	if health == "" && a.doubt == realDoubt && a.outages > 0 && a.filesystem() != nil {
		return rows, volume.Degraded, "checking that the filesystem has survived"
	}
	return rows, health, reason
}
