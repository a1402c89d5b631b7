package lunplan

import (
	"fmt"

	"github.com/lund-storage/lund/daemon/records"
)

// planRideOut asks as soon as the volume is about to get a map, which lets multipathd read its
// configuration while udev is still busy with the disks. At boot it asks at once, since the record has the WWID.
// multipathd delays a reconfigure for each new map, so the best time for one is before any map exists.
func (s *State) planRideOut() []Step {
	rec := s.Record
	mapIsComing := rec.LUN.Mapped && (!rec.Spec.Exclusive || s.Holds())
	reattachesAtBoot := rec.Established && rec.Unattended() && rec.LUN.Mapped && rec.LUN.WWID != ""
	// A map that is there before lund has confirmed a path may be someone else's.
	asksEarly := reattachesAtBoot && s.Map == nil
	needed := asksEarly || (rec.Presence.IdentityConfirmed && (mapIsComing || s.LiveMap() != nil))
	asked := s.Memory.RideOut != nil && *s.Memory.RideOut == rec.Spec.RideOut
	if !needed || asked {
		return nil
	}
	return []Step{s.volumeStep(SetRideOut)}
}

// RideOutPending reports whether the host has yet to act on the volume's ride_out.
func (s *State) RideOutPending() bool {
	if !s.Record.LUN.Mapped {
		return s.any(s.recoveryTimeoutTooShort)
	}
	mp := s.LiveMap()
	return mp != nil && (mp.RideOut == nil || mp.RideOut.Asked != s.Record.Spec.RideOut)
}

// setsRecoveryTimeout reports whether the volume is a plain disk, which rides out an outage in this path's session.
// An adoption that may yet fail leaves the session's timer alone.
func (s *State) setsRecoveryTimeout(p Path) bool {
	isOurs := p.Session != nil && !p.borrowed() && (!p.Adopted() || s.Record.Phase == records.Attached)
	return !s.Record.LUN.Mapped && isOurs
}

func (s *State) recoveryTimeoutTooShort(p Path) bool {
	return s.setsRecoveryTimeout(p) && p.Session.Up && p.Session.RecoveryTimeout < s.Record.Spec.RideOut
}

// rideOutProblem says that multipathd applies another ride-out than the volume's, or is "".
func (s *State) rideOutProblem() string {
	mp := s.LiveMap()
	if mp == nil || s.RideOutPending() || mp.RideOut == nil || mp.RideOut.InForce == mp.RideOut.Asked {
		return ""
	}
	return fmt.Sprintf("ride_out is %s, but multipathd applies %s; see lund's journal, and look for another "+
		"no_path_retry or config_dir in multipathd show config", mp.RideOut.Asked, mp.RideOut.InForce)
}
