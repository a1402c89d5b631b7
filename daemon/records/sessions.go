package records

import (
	"slices"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// SessionAmong finds the session that the route runs on: an adopted one, lund's own, or else one to borrow.
// An exclusive volume borrows none, since one that scans by itself would bring in paths with no key.
// Nor does an extra session, which would get the same one as the first.
// The sessions must be those of the route's target.
func (r Path) SessionAmong(sessions []host.Session, spec volume.Spec) *host.Session {
	if !r.Address.IsValid() {
		return nil
	}
	adopted := func(s host.Session) bool { return r.Adopted != 0 && s.ID == r.Adopted }
	own := func(s host.Session) bool { return s.Iface == r.Iface && s.Portal.Address() == r.Address }
	borrowed := func(s host.Session) bool { return !spec.Exclusive && r.ExtraSession == 0 && r.MayBorrow(s, spec) }
	for _, suits := range []func(host.Session) bool{adopted, own, borrowed} {
		i := slices.IndexFunc(sessions, suits)
		if i >= 0 {
			return &sessions[i]
		}
	}
	return nil
}

// MayBorrow reports whether a session is a foreign one that would do for the route.
func (r Path) MayBorrow(s host.Session, spec volume.Spec) bool {
	initiator := spec.InitiatorName
	samePortal := s.Portal == r.Portal || r.Address.IsValid() && s.Portal.Address() == r.Address
	sameInterface := r.Interface == "" || r.Interface == s.Iface || r.Interface == s.NetDevice
	// An open-iscsi iface may bring an initiator name of its own.
	sameInitiator := volume.SameTarget(initiator, s.Initiator) || initiator == "" && (s.HostInitiator || r.Interface == s.Iface)
	return !host.OwnIface(s.Iface) && volume.SameTarget(s.Target, r.Target) && samePortal && sameInterface && sameInitiator
}
