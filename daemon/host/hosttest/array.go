package hosttest

import (
	"net/netip"
	"strings"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// PortalState is how an address behaves.
type PortalState int

// The states of a portal. An address that was never set refuses.
const (
	Refusing PortalState = iota
	Serving
	Standby  // it answers, but serves no I/O
	Silent   // packets vanish
	Stalling // it accepts connections, and logins take nearly all their time
)

// LUN is a disk in the array.
type LUN struct {
	WWID     string
	Size     uint64
	ReadOnly bool
	Nameless bool // it fails INQUIRY, but takes writes
	Unlisted bool // it answers at this address, but REPORT LUNS does not list it
}

type target struct {
	name string
	chap volume.CHAP
	luns map[lunKey]LUN
	at   []volume.Portal
}

type lunKey struct {
	lun    uint64
	portal netip.AddrPort // not valid for every portal
}

// AddTarget makes a target that discovery lists at these portals, and sets them serving.
func (f *Fake) AddTarget(name string, portals ...volume.Portal) {
	f.do(func() {
		f.targets[strings.ToLower(name)] = &target{name: name, luns: map[lunKey]LUN{}, at: portals}
		for _, portal := range portals {
			f.portals[portal.Address()] = Serving
		}
	})
}

// SetCHAP changes what a target asks of new logins and reconnections.
func (f *Fake) SetCHAP(name string, chap volume.CHAP) {
	f.do(func() { f.targets[strings.ToLower(name)].chap = chap })
}

// SetLUN puts a disk behind a LUN, on all portals or the given ones. The zero LUN unmaps it.
// The host is not told.
func (f *Fake) SetLUN(name string, number uint64, lun LUN, portals ...volume.Portal) {
	f.do(func() {
		luns := f.targets[strings.ToLower(name)].luns
		if len(portals) == 0 {
			luns[lunKey{lun: number}] = lun
		}
		for _, portal := range portals {
			luns[lunKey{number, portal.Address()}] = lun
		}
	})
}

// SetPortal changes how a portal behaves. The host gets no network event.
func (f *Fake) SetPortal(portal volume.Portal, state PortalState) {
	f.do(func() { f.portals[portal.Address()] = state })
}

// SetName makes a host name resolve to addresses.
func (f *Fake) SetName(name string, addrs ...netip.Addr) { f.do(func() { f.names[name] = addrs }) }

func (f *Fake) answers(address netip.AddrPort) bool {
	state := f.portals[address]
	return state != Refusing && state != Silent
}

// behind returns what the array serves at a LUN of a session now.
func (f *Fake) behind(s *session, number uint64) (LUN, bool) {
	luns := f.targets[strings.ToLower(s.Target)].luns
	lun, ok := luns[lunKey{number, s.Portal.Address()}]
	if !ok {
		lun = luns[lunKey{lun: number}]
	}
	return lun, lun != LUN{}
}

func (t *target) accepts(chap volume.CHAP) bool { return t.chap == volume.CHAP{} || t.chap == chap }

// reconnect is iscsid: it notices lost connections and regains them, with the old credentials.
func (f *Fake) reconnect() {
	for _, s := range f.sessions {
		up := f.answers(s.Portal.Address()) && (s.Up || f.targets[strings.ToLower(s.Target)].accepts(s.chap))
		if up == s.Up {
			continue
		}
		if s.Up, s.Current = up, ""; up {
			s.Current = s.Portal.String()
		}
		f.emit(host.Event{Kind: host.SessionChanged, Session: s.ID})
	}
	f.checkPaths()
}
