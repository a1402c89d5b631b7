package engine

import (
	"fmt"
	"slices"

	"github.com/lund-storage/lund/daemon/records"
)

// wantsRideOut reports whether the volume has a map or is about to get one. Asking early lets
// multipathd read its configuration while udev is still busy with the disks.
func (a *assessment) wantsRideOut() bool {
	mapComing := a.rec.LUN.Mapped && (!a.rec.Spec.Exclusive || a.held())
	return a.rec.Presence.IdentityConfirmed && (mapComing || a.liveMap() != nil)
}

// rideOutPending reports whether the host has yet to act on the volume's ride_out.
func (a *assessment) rideOutPending() bool {
	if !a.rec.LUN.Mapped {
		return slices.ContainsFunc(a.paths, a.holdsIOTooBriefly)
	}
	mp := a.liveMap()
	return mp != nil && (mp.RideOut == nil || mp.RideOut.Asked != a.rec.Spec.RideOut)
}

// setsSessionTimer reports whether the volume is a plain disk, which rides out an outage in this path's session.
// An adoption that may yet fail leaves the session's timer alone.
func (a *assessment) setsSessionTimer(p path) bool {
	return !a.rec.LUN.Mapped && p.session != nil && !p.borrowed() && (!p.adopted() || a.rec.Phase == records.Attached)
}

func (a *assessment) holdsIOTooBriefly(p path) bool {
	return a.setsSessionTimer(p) && p.session.Up && p.session.RecoveryTimeout < a.rec.Spec.RideOut
}

// rideOutProblem says that multipathd applies another ride-out than the volume's, or is "".
func (a *assessment) rideOutProblem() string {
	mp := a.liveMap()
	if mp == nil || a.rideOutPending() || mp.RideOut == nil || mp.RideOut.InForce == mp.RideOut.Asked {
		return ""
	}
	return fmt.Sprintf("ride_out is %s, but multipathd applies %s; see lund's journal, and look for another "+
		"no_path_retry or config_dir in multipathd show config", mp.RideOut.Asked, mp.RideOut.InForce)
}
