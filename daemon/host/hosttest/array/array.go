// Package array is the storage array and the network of the fake host. It has no lock of its own.
package array

import (
	"net/netip"
	"slices"
	"strings"
	"time"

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

// Target is an iSCSI target.
type Target struct {
	volume.Target // as discovery lists it
	CHAP          volume.CHAP

	luns map[lunKey]LUN
}

type lunKey struct {
	lun    uint64
	portal netip.AddrPort // not valid for every portal
}

// Accepts reports whether a login with these credentials succeeds.
func (t *Target) Accepts(chap volume.CHAP) bool { return t.CHAP == volume.CHAP{} || t.CHAP == chap }

// SetLUN puts a disk behind a LUN, on all portals or the given ones. The zero LUN unmaps it.
func (t *Target) SetLUN(number uint64, lun LUN, portals []volume.Portal) {
	if len(portals) == 0 {
		t.luns[lunKey{lun: number}] = lun
	}
	for _, portal := range portals {
		t.luns[lunKey{number, portal.Address()}] = lun
	}
}

// LUN returns what the target serves at a LUN of one portal now.
func (t *Target) LUN(number uint64, portal volume.Portal) (LUN, bool) {
	lun, ok := t.luns[lunKey{number, portal.Address()}]
	if !ok {
		lun = t.luns[lunKey{lun: number}]
	}
	return lun, lun != LUN{}
}

// ReportLUNs lists the LUNs of one portal, in order.
func (t *Target) ReportLUNs(portal volume.Portal) (numbers []uint64) {
	for key := range t.luns {
		lun, exists := t.LUN(key.lun, portal)
		if exists && !lun.Unlisted {
			numbers = append(numbers, key.lun)
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

// Array is the array and the network, as one machine reaches them.
type Array struct {
	Portals    map[netip.AddrPort]PortalState
	RoundTrips map[netip.AddrPort]time.Duration // beyond the usual
	Names      map[string][]netip.Addr          // DNS

	targets map[string]*Target // by name, in lower case
}

// New returns an array with no targets.
func New() *Array {
	return &Array{
		Portals:    map[netip.AddrPort]PortalState{},
		RoundTrips: map[netip.AddrPort]time.Duration{},
		Names:      map[string][]netip.Addr{},
		targets:    map[string]*Target{},
	}
}

// Reset is the machine's reboot, which changes nothing outside the machine.
func (*Array) Reset() {}

// AddTarget makes a target that discovery lists at these portals, and sets them serving.
func (a *Array) AddTarget(name string, portals []volume.Portal) {
	a.targets[strings.ToLower(name)] = &Target{Target: volume.Target{Name: name, Portals: portals}, luns: map[lunKey]LUN{}}
	for _, portal := range portals {
		a.Portals[portal.Address()] = Serving
	}
}

// Target returns the target of a name, or nil.
func (a *Array) Target(name string) *Target { return a.targets[strings.ToLower(name)] }

// SendTargets lists the targets.
func (a *Array) SendTargets() (targets []volume.Target) {
	for _, t := range a.targets {
		targets = append(targets, t.Target)
	}
	return targets
}

// Answers reports whether an address accepts connections.
func (a *Array) Answers(address netip.AddrPort) bool {
	state := a.Portals[address]
	return state != Refusing && state != Silent
}
