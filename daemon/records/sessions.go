package records

import (
	"slices"
	"strconv"
	"strings"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// SessionKey names the session that lund makes for the path.
func (r Path) SessionKey() host.SessionKey {
	return host.SessionKey{Target: strings.ToLower(r.Target), Address: r.Address, Iface: r.Iface}
}

// SameAs reports whether two paths lead to the same LUN by the same session.
// Host names that have no address yet are told apart by the name.
func (r Path) SameAs(other Path) bool {
	samePortal := r.Address == other.Address && (r.Address.IsValid() || r.Portal == other.Portal)
	return samePortal && r.LUN == other.LUN && r.Iface == other.Iface && volume.SameTarget(r.Target, other.Target)
}

// ID is a text that is equal for paths that are the SameAs each other.
func (r Path) ID() string {
	portal := r.Portal.String()
	if r.Address.IsValid() {
		portal = r.Address.String()
	}
	return strings.Join([]string{strings.ToLower(r.Target), portal, r.Iface, strconv.FormatUint(r.LUN, 10)}, " ")
}

// EditPath changes the record's entry for a path, if it still has one.
func (r *Record) EditPath(path Path, edit func(*Path)) {
	i := slices.IndexFunc(r.Presence.Paths, path.SameAs)
	if i >= 0 {
		edit(&r.Presence.Paths[i])
	}
}

// Isolated reports whether the record has sessions of its own, and a map that is hidden from udev.
func (r Record) Isolated() bool { return r.Spec.Exclusive || r.Probe }

// SessionAmong finds the session that the path runs on: an adopted one, lund's own, or else one to borrow.
// An exclusive volume borrows none, since one that scans by itself would bring in paths with no key.
// Nor does an extra session, which would get the same one as the first.
// The sessions must be those of the path's target.
func (r Path) SessionAmong(sessions []host.Session, rec Record) *host.Session {
	if !r.Address.IsValid() {
		return nil
	}
	adopted := func(s host.Session) bool { return r.Adopted != 0 && s.ID == r.Adopted }
	own := func(s host.Session) bool { return s.Iface == r.Iface && s.Portal.Address() == r.Address }
	borrowed := func(s host.Session) bool { return !rec.Isolated() && r.ExtraSession == 0 && r.MayBorrow(s, rec.Spec) }
	for _, suits := range []func(host.Session) bool{adopted, own, borrowed} {
		i := slices.IndexFunc(sessions, suits)
		if i >= 0 {
			return &sessions[i]
		}
	}
	return nil
}

// MayBorrow reports whether a session is a foreign one that would do for the path.
func (r Path) MayBorrow(s host.Session, spec volume.Spec) bool {
	initiator := spec.InitiatorName
	samePortal := s.Portal == r.Portal || (r.Address.IsValid() && s.Portal.Address() == r.Address)
	sameInterface := r.Interface == "" || r.Interface == s.Iface || r.Interface == s.NetDevice
	// An open-iscsi iface may bring an initiator name of its own.
	sameInitiator := volume.SameTarget(initiator, s.Initiator) || (initiator == "" && (s.HostInitiator || r.Interface == s.Iface))
	return !host.OwnIface(s.Iface) && volume.SameTarget(s.Target, r.Target) && samePortal && sameInterface && sameInitiator
}

// ShareSession reports whether two volumes log in to a portal by the same account.
func ShareSession(a, b Record) bool {
	sameAccount := volume.SameTarget(a.Spec.InitiatorName, b.Spec.InitiatorName) && a.Spec.CHAP.User == b.Spec.CHAP.User
	return sameAccount && slices.ContainsFunc(a.Presence.Paths, func(x Path) bool {
		return slices.ContainsFunc(b.Presence.Paths, func(y Path) bool {
			return x.Address == y.Address && x.Interface == y.Interface && volume.SameTarget(x.Target, y.Target)
		})
	})
}
