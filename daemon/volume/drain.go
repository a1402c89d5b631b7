package volume

import (
	"net/netip"
	"slices"
)

// Drain takes the paths to a portal, or those through a network device, out of use. Exactly one of the two is set.
// The JSON names are part of the format of the file of drains.
type Drain struct {
	Portal    Portal `json:"portal,omitzero"`
	Interface string `json:"interface,omitempty"`
	// Networks are those that the host reached through Interface when it was drained.
	// They are kept because the routes go when the link does.
	Networks []netip.Prefix `json:"networks,omitempty"`
	// Addresses are those that Portal's host name had when it was drained.
	Addresses []netip.Addr `json:"addresses,omitempty"`
}

// ErrDrained is why a drained path does not work.
var ErrDrained = Errorf(Unreachable, "it is drained; see lunctl undrain")

// ParseDrain takes a portal or the name of a network device, and "" for the other.
func ParseDrain(portal, device string) (d Drain, err error) {
	switch {
	case (portal == "") == (device == ""):
		return d, Errorf(InvalidArgs, "a drain needs either a portal or option interface")
	case device != "":
		return Drain{Interface: device}, checkInitiator([]string{device}, "")
	}
	d.Portal, err = ParsePortal(portal)
	return d, err
}

func (d Drain) String() string {
	if d.Interface != "" {
		return "interface " + d.Interface
	}
	return "portal " + d.Portal.String()
}

// SameAs reports whether two drains name the same portal or device.
func (d Drain) SameAs(other Drain) bool {
	return d.Portal == other.Portal && d.Interface == other.Interface
}

// Covers reports whether the drain applies to a path.
func (d Drain) Covers(p PathStatus) bool {
	current, _ := netip.ParseAddrPort(p.CurrentPortal) // not valid while the session is down
	if d.Interface == "" {
		return d.Portal == p.Portal || d.isPortalAt(p.Address) || d.isPortalAt(current)
	}
	isBound := p.NetDevice != "" || p.Interface == d.Interface
	if isBound {
		return p.NetDevice == d.Interface || p.Interface == d.Interface
	}
	return slices.ContainsFunc(d.Networks, func(network netip.Prefix) bool {
		return network.Contains(p.Address.Addr().WithZone("")) || network.Contains(current.Addr().WithZone(""))
	})
}

func (d Drain) isPortalAt(address netip.AddrPort) bool {
	isResolved := address.Port() == d.Portal.Port && slices.Contains(d.Addresses, address.Addr())
	return address.IsValid() && (address == d.Portal.Address() || isResolved)
}

// Drains are all those of a host.
type Drains []Drain

// Cover reports whether any of them applies to a path.
func (drains Drains) Cover(p PathStatus) bool {
	return slices.ContainsFunc(drains, func(d Drain) bool { return d.Covers(p) })
}
