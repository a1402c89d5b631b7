package lunplan

import (
	"fmt"
	"maps"
	"slices"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Holds reports whether the volume has acquired its LUN in this boot. It may have lost it since.
func (s *State) Holds() bool { return s.Record.Presence.Key != 0 }

// Fenced reports whether another host has taken the LUN.
func (s *State) Fenced() bool { return s.Record.LUN.Fenced != "" }

// Registered reports whether the target has confirmed the volume's key for the path's session.
func (p Path) Registered() bool { return p.Session != nil && p.Record.HasKeyOn(p.Session.ID) }

func (s *State) barrierWorks() bool { return s.Barrier != nil && !s.Barrier.Failed }

func (s *State) barrierBusy() bool {
	return s.Steps.AnyRunning(Register, ResumeBarrier, FailBarrier, RemoveBarrier)
}

// lacksKey reports whether a disk that has no key may be put in the map, by multipathd if not by
// lund. The target would refuse the writes that went down it, and the map would not retry them.
func (s *State) lacksKey(p Path) bool {
	return s.Holds() && p.Disk != nil && !p.Registered() && (p.Disk.WWID == "" || s.HasOurDisk(p))
}

// awaitsKey reports whether a path may only go on by being registered.
func (s *State) awaitsKey(p Path) bool {
	return s.Holds() && !p.Registered() && (p.Disk == nil || s.lacksKey(p))
}

// isRegistering reports whether the path has been sent the key and has not answered for it. The barrier
// stays suspended until it does, however long that takes: the key may yet arrive after a takeover.
func isRegistering(p Path) bool { return p.Record.Registering }

func (s *State) diagnoseRegistration(p Path) Diagnosis {
	switch {
	case isRegistering(p) && p.Disk != nil && p.Disk.State == host.DiskOffline:
		return s.needs(SetRunning, p, "its disk to come back")
	case s.mustRemoveKeyless(p):
		return Diagnosis{Failure: s.Steps.Last(p.ID, RemoveDisk), Waiting: "a disk that has no key to be removed"}
	}
	d := s.needs(Register, p, "its registration")
	// A wrong disk may be removed under the registration, whose own error then says only that the disk does not answer.
	if p.Memory.Refusal.Err != nil && volume.KindOf(d.Failure.Err) == volume.Unreachable {
		d.Failure.Err = p.Memory.Refusal.Err
	}
	anotherIsRegistering := !isRegistering(p) && s.any(isRegistering)
	// A defence left over from before would act with the new registration, and could undo a takeover.
	if anotherIsRegistering || s.Steps.Running(p.ID, Defend, Scan) {
		d.Next = ""
	}
	return d
}

// mustRemoveKeyless reports whether a disk that has no key has to go before anything else is tried.
func (s *State) mustRemoveKeyless(p Path) bool {
	if !s.lacksKey(p) || isRegistering(p) || s.Steps.Running(p.ID, Register) {
		return false
	}
	return s.Barrier != nil || (!p.Answering() && p.Disk.Name != "")
}

// foreignDisks lists the disks in the map that are on none of the volume's paths.
func (s *State) foreignDisks() (all, active []string) {
	mp := s.LiveMap()
	if mp == nil || !s.Holds() {
		return nil, nil
	}
	ours := s.DiskNames(anyPath)
	for _, name := range slices.Sorted(maps.Keys(mp.Paths)) {
		if slices.Contains(ours, name) {
			continue
		}
		all = append(all, name)
		if mp.Paths[name].Active {
			active = append(active, name)
		}
	}
	return all, active
}

// MayResumeBarrier reports whether every disk that could take a write has the key, leaving aside one path.
func (s *State) MayResumeBarrier(exceptID string) bool {
	_, active := s.foreignDisks()
	return len(active) == 0 && !s.any(func(p Path) bool {
		isAboutToAppear := !p.Registered() && s.Steps.Running(p.ID, Scan)
		return p.ID != exceptID && (isRegistering(p) || s.lacksKey(p) || isAboutToAppear)
	})
}

// planReservation lists the steps that get and keep a LUN for this host alone.
func (s *State) planReservation() []Step {
	rec := s.Record
	switch {
	case s.Memory.WWID == "":
		return nil
	case rec.Isolated() && !s.MapHidden:
		return append(s.planDefence(), s.volumeStep(HideMap))
	case !rec.Isolated() && s.MapHidden:
		return []Step{s.volumeStep(UnhideMap)}
	case !rec.Spec.Exclusive || !rec.Presence.IdentityConfirmed:
		return nil
	case !s.Holds():
		return s.planAcquisition()
	}
	steps := s.planDefence()
	for _, p := range s.Paths {
		if s.mustRemoveKeyless(p) {
			steps = append(steps, s.removalStep(p, Removal{IgnoreUsers: true}))
		}
	}
	_, active := s.foreignDisks()
	if len(active) > 0 {
		steps = append(steps, s.step(FailForeignDisk, wholeVolume, Args{Foreign: active}))
	}
	return append(steps, s.planBarrier()...)
}

// planAcquisition prefers a path that is not on standby.
func (s *State) planAcquisition() []Step {
	var best *Path
	for _, p := range s.Paths {
		if p.Answering() && p.Wanted && s.Confirms(p) && (best == nil || best.Memory.Identity.Standby) {
			best = &p
		}
	}
	if best == nil {
		return nil
	}
	return []Step{s.step(Acquire, wholeVolume, Args{Path: *best})}
}

func (s *State) planBarrier() []Step {
	barrier, mp := s.Barrier, s.LiveMap()
	if barrier != nil {
		blocksShutdown := barrier.Size > 0 && s.Intent.ShutdownGraceExpired
		if barrier.Suspended && (barrier.Failed || blocksShutdown) {
			return []Step{s.volumeStep(FailBarrier)}
		}
		if barrier.Failed {
			return nil
		}
	}
	if mp == nil || !s.MayResumeBarrier(wholeVolume) {
		return nil
	}
	if barrier == nil || barrier.Suspended || (barrier.Size < mp.Size && s.Serving()) {
		return []Step{s.volumeStep(ResumeBarrier)}
	}
	return nil
}

// planDefence has each registered path defend by itself, whatever the others and the barrier do.
func (s *State) planDefence() (steps []Step) {
	if !s.Holds() || s.Fenced() {
		return nil
	}
	for _, p := range s.Paths {
		if p.Registered() && s.HasOurDisk(p) && p.Disk.Name != "" && !p.Diagnosis.Drained {
			steps = append(steps, s.pathStep(Defend, p))
		}
	}
	return steps
}

// planEviction fails the I/O of a volume that has been fenced. Nothing of it is repaired again.
func (s *State) planEviction() []Step {
	if s.Barrier != nil && s.Barrier.Size > 0 && (!s.Barrier.Failed || s.Barrier.Suspended) {
		return []Step{s.volumeStep(FailBarrier)}
	}
	return nil
}

// reservationFailure is why an exclusive volume has not got its LUN.
func (s *State) reservationFailure() reconcile.Failure {
	hiding := s.Steps.Last(wholeVolume, HideMap)
	if hiding.Err != nil {
		return hiding
	}
	return s.Steps.Last(wholeVolume, Acquire)
}

// awaitedReservation says what an exclusive volume that has a path is waiting for.
func (s *State) awaitedReservation() string {
	if s.Defence.Challenged != "" {
		return fmt.Sprintf("%s to defend the LUN, for up to %s", s.Defence.Challenged, fencing.Window)
	}
	return "the reservation"
}

// CheckNotFenced returns Fenced for the record of a volume that has lost its LUN.
func CheckNotFenced(rec records.Record) error {
	if rec.LUN.Fenced == "" {
		return nil
	}
	return volume.Errorf(volume.Fenced, "this host has lost the LUN, and its holder was then %s; "+
		"I/O fails until the volume is detached and attached again", rec.LUN.Fenced)
}
