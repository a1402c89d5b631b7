package hosttest

import (
	"context"
	"net/netip"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

type (
	// LUN is a disk in the array.
	LUN = array.LUN
	// PortalState is how an address behaves.
	PortalState = array.PortalState
)

// AddTarget makes a target that discovery lists at these portals, and sets them serving.
func (f *Fake) AddTarget(name string, portals ...volume.Portal) {
	f.do(func() { f.array.AddTarget(name, portals) })
}

// SetCHAP changes what a target asks of new logins and reconnections.
func (f *Fake) SetCHAP(name string, chap volume.CHAP) {
	f.do(func() { f.array.Target(name).CHAP = chap })
}

// SetLUN puts a disk behind a LUN, on all portals or the given ones. The zero LUN unmaps it.
// The host is not told.
func (f *Fake) SetLUN(name string, number uint64, lun LUN, portals ...volume.Portal) {
	f.do(func() { f.array.Target(name).SetLUN(number, lun, portals) })
}

// SetPortal changes how a portal behaves. The host gets no network event.
func (f *Fake) SetPortal(portal volume.Portal, state PortalState) {
	f.do(func() { f.array.Portals[portal.Address()] = state })
}

// Delay has a portal's answers report a longer round trip.
func (f *Fake) Delay(portal volume.Portal, by time.Duration) {
	f.do(func() { f.array.RoundTrips[portal.Address()] = by })
}

// SetName makes a host name resolve to addresses.
func (f *Fake) SetName(name string, addrs ...netip.Addr) {
	f.do(func() { f.array.Names[name] = addrs })
}

// behind returns what the array serves at a LUN of a session now.
func (f *Fake) behind(s *session, number uint64) (LUN, bool) {
	return f.array.Target(s.Target).LUN(number, s.Portal)
}

// ReportLUNs implements driver.Survey.
func (p *Process) ReportLUNs(_ context.Context, asked host.Disk) (luns []uint64, err error) {
	p.look(func(f *Fake) {
		_, _, err = f.ask(asked)
		if err == nil {
			s := f.sessions.byID[asked.Session]
			luns = f.array.Target(s.Target).ReportLUNs(s.Portal)
		}
	})
	return luns, err
}

// ProductOf implements driver.Survey.
func (*Process) ProductOf(host.Disk) host.Product { return host.Product{Vendor: "FAKE", Model: "disk"} }
