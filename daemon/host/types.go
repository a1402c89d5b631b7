package host

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
)

// Login describes a session to make. Discovery uses neither Target, Iface nor RecoveryTimeout.
type Login struct {
	Target    string
	Address   netip.AddrPort
	Iface     string // the session's iface name, by which lund knows its own
	Interface string // an open-iscsi iface to copy, or a network device to bind to
	Initiator string // empty means the interface's, or else the host's
	CHAP      volume.CHAP
	// DiscoveryCHAP lets a failed login ask whether the portal lists the target.
	DiscoveryCHAP   volume.CHAP
	RecoveryTimeout volume.RideOut // open-iscsi's replacement_timeout
	Timeout         time.Duration  // for this login, and for each of iscsid's reconnections
}

// PlainIface is the iface name of lund's sessions; those with credentials, an interface or an
// initiator name of their own add a hash. The kernel keeps the name with the session, so whose
// session it is can never be lost in a crash.
const PlainIface = "lund"

// SurveyIface is the iface name of the session on which lund lists a target's LUNs. Its disks are never
// released to udev, and never written to.
const SurveyIface = PlainIface + "-000000000000"

var ownIfaces = regexp.MustCompile(`^lund(-[0-9a-f]{12})?$`)

// OwnIface reports whether a session with this iface name is lund's.
func OwnIface(label string) bool { return ownIfaces.MatchString(label) }

// Session is an iSCSI session that has logged in at least once.
type Session struct {
	ID        int // the kernel's; never reused within a boot
	Target    string
	Portal    volume.Portal // the one that was asked for, even after a redirect
	Current   string        // the peer now; empty while down
	Iface     string        // the iface name
	NetDevice string        // empty unless bound to one
	Initiator string
	// HostInitiator is set if Initiator is the host's own name.
	HostInitiator   bool
	Up              bool
	RecoveryTimeout volume.RideOut
	Connection      Connection
}

// Connection identifies a session's TCP connection. It changes at each reconnection, so it shows an outage that nobody saw.
type Connection struct {
	LocalPort int // 0 while the session is down, and on adapters that do not show it
	Outages   int // rises when Watch finds the session down
}

// SessionKey names a session by what it is for, which is known before it exists.
type SessionKey struct {
	Target  string // in lower case
	Address netip.AddrPort
	Iface   string
}

// Key returns the session's key.
func (s Session) Key() SessionKey {
	return SessionKey{strings.ToLower(s.Target), s.Portal.Address(), s.Iface}
}

// DiskState is the kernel's view of a disk.
type DiskState int

// The states of a disk.
const (
	DiskRunning DiskState = iota
	DiskWaiting           // being probed, blocked or deleted: the kernel will move on by itself
	DiskOffline
)

// Disk is one path to a LUN.
type Disk struct {
	Session int
	LUN     uint64
	Name    string // such as "sdc"; empty while the kernel is still probing
	// Instance tells this disk from any earlier or later one with the same name or LUN.
	Instance uint64
	State    DiskState
	// WWID and Size are what the kernel read at the scan, and may be stale.
	WWID         string
	Size         uint64
	ReadOnly     bool
	HeldFromUdev bool   // udev waits until it is released to it or removed, and deletes it after a minute
	Settled      bool   // udev has finished with it
	MapWWID      string // of the multipath map that holds it, if one does
	// MisdirectedBytes is set once the path is known to lead to another disk. It counts the writes that may have gone there.
	MisdirectedBytes uint64
}

// MisdirectedWrites is what the journal says of a disk's MisdirectedBytes.
const MisdirectedWrites = "writes may have gone to the wrong disk; check the data on both"

// Identity is a target's fresh answer about a disk.
type Identity struct {
	WWID    string // as multipath spells it
	Size    uint64 // 0 if a standby path will not say
	Standby bool   // ALUA: sound, but not serving I/O
	// Unlisted is set for a LUN above 255 if REPORT LUNS lacks the address at which the disk answers.
	Unlisted bool
	// RoundTrip is the time of the quickest command that it took to learn this.
	RoundTrip time.Duration
}

// Product is what a disk's INQUIRY data says of its maker.
type Product struct{ Vendor, Model string }

// Claimant is a disk that goes by some WWID.
type Claimant struct {
	Disk     string
	Instance uint64 // as in Disk
	Target   string // empty if it is not an iSCSI disk
}

// Map is a multipath device.
type Map struct {
	WWID     string
	Name     string // device-mapper's, such as "mpatha"
	Device   string // such as "dm-3"
	Instance uint64 // as in Disk
	Size     uint64
	ReadOnly bool
	Queueing bool // I/O is held while no path works
	Failed   bool // FailMap has been at it, and something still has it open
	// Paths is keyed by disk name.
	Paths map[string]MapPath
	// RideOut is nil until multipathd has dealt with the first SetRideOut of this process.
	RideOut *AppliedRideOut
}

// HasActivePath reports whether the kernel has any of the map's paths in use.
func (m Map) HasActivePath() bool {
	for _, path := range m.Paths {
		if path.Active {
			return true
		}
	}
	return false
}

// HasPathBeyond reports whether the map has a path that is none of these disks.
func (m Map) HasPathBeyond(disks []string) bool {
	for name := range m.Paths {
		if !slices.Contains(disks, name) {
			return true
		}
	}
	return false
}

// AppliedRideOut is what became of a SetRideOut. The two differ if multipathd's own configuration overrides lund's.
type AppliedRideOut struct{ Asked, InForce volume.RideOut }

// String is the value in force.
func (r AppliedRideOut) String() string { return r.InForce.String() }

// MapPath is device-mapper's view of a path.
type MapPath struct {
	Active   bool
	Failures int // since the map was last loaded
}

// EventKind says what an Event is about.
type EventKind int

// The kinds of event.
const (
	// Lost means that events may have been missed.
	Lost EventKind = iota
	// NetworkChanged means that a portal in Network may be reachable now.
	NetworkChanged
	// SessionChanged means that Session came, went, changed state, or has a new connection.
	SessionChanged
	// DiskChanged means that the disk at Session and LUN came, went, or changed state.
	DiskChanged
	// LUNChanged means that the size, identity or ALUA state of LUN may have changed.
	LUNChanged
	// LUNsChanged means that the target said that Session has other LUNs now.
	LUNsChanged
	// MapChanged means that the map or the write barrier of WWID came, went or changed.
	// For a decrypted device, WWID is its UUID.
	MapChanged
	// MountChanged means that a mount on Directory came, went or changed.
	MountChanged
)

// Event is a reason to look again. It may be late, doubled or needless.
type Event struct {
	Kind      EventKind
	Session   int
	LUN       uint64
	WWID      string
	Directory string
	Network   netip.Prefix // not valid if any address may be concerned
}

// UdevEntry tells udev's record of a device from that of a later one with the same number.
type UdevEntry struct {
	Number string // "MAJOR:MINOR"
	Since  string
}
