package volume

import (
	"net/netip"
	"time"
)

// State is what lund is doing with a volume.
type State string

// The states of a volume.
const (
	Attaching State = "attaching"
	Attached  State = "attached"
	Detaching State = "detaching"
	Dormant   State = "dormant"
)

// Health is how a volume is.
type Health string

// The healths of a volume.
const (
	Healthy      Health = "healthy"
	Degraded     Health = "degraded"
	Down         Health = "down"
	HealthFenced Health = "fenced" // another host has taken the LUN
	HealthFailed Health = "failed" // needs a person
)

// PathState is how one path is.
type PathState string

// The states of a path. Up, standby and flapping paths count as up.
const (
	PathConnecting PathState = "connecting" // on its way up, with no failure so far
	PathUp         PathState = "up"
	PathStandby    PathState = "standby"  // sound, but the array serves I/O elsewhere
	PathFlapping   PathState = "flapping" // up now, but it keeps failing
	PathDown       PathState = "down"
	PathDraining   PathState = "draining" // on its way out of use
	PathDrained    PathState = "drained"  // kept out of use by a Drain
)

// Status is a volume as it was last seen. It holds no secret, and is never changed once made.
type Status struct {
	Name       string
	Target     string
	LUN        uint64
	Portals    []Portal
	Discover   bool
	WWID       string
	Device     string // empty until the device exists
	Size       uint64 // bytes
	ReadOnly   bool
	Exclusive  bool
	Persistent bool
	Adopted    bool // since the last boot
	Labels     map[string]string

	Declared bool // by a file in volumes.d
	Access   Access

	Encrypted      bool
	PassphraseFile string
	ActivateLVM    bool
	AutoRecover    bool

	RideOut        RideOut
	RideOutInForce string // spelled like RideOut; empty while unknown

	State  State
	Health Health
	Reason string // empty while healthy

	PathsUp     int
	PathsWanted int
	Paths       []PathStatus

	// As last read from the target, for an exclusive volume.
	Holder string   // for a person, such as "this host (key 0x...)"; empty while unknown
	Keys   []string // one for each registration, such as "0x6c40123456789abc"

	AutoDetach bool
	Mounts     []MountStatus
	// UnmountedFrom is the directory of the last mount, from its unmount until the next mount or attach.
	UnmountedFrom string
}

// Access is how a volume logs in, without the secrets.
type Access struct {
	ExtraPaths    []ExtraPath
	Interfaces    []string
	InitiatorName string

	CHAPUser, CHAPUserIn                   string
	DiscoveryCHAPUser, DiscoveryCHAPUserIn string
}

// Access returns the part of the spec that says how it logs in.
func (s Spec) Access() Access {
	return Access{
		ExtraPaths: s.ExtraPaths, Interfaces: s.Interfaces, InitiatorName: s.InitiatorName,
		CHAPUser: s.CHAP.User, CHAPUserIn: s.CHAP.UserIn, DiscoveryCHAPUser: s.DiscoveryCHAP.User, DiscoveryCHAPUserIn: s.DiscoveryCHAP.UserIn,
	}
}

// CarriesIO reports whether a path in this state takes the volume's I/O.
func (s PathState) CarriesIO() bool { return s == PathUp || s == PathFlapping }

// PathStatus is one path as it was last seen.
type PathStatus struct {
	Portal        Portal
	Address       netip.AddrPort // not valid until a host name is resolved
	CurrentPortal string         // the peer now, which differs after a redirect; empty while down
	Target        string
	LUN           uint64
	Interface     string
	NetDevice     string // that the session is bound to, if any
	State         PathState
	Disk          string // such as "sdc"
	Since         time.Time
	LastError     string
	NextTry       time.Time // zero if nothing is waiting
	// SlowRoundTrip is how long a command takes, if that is far longer than on another of the volume's paths. Otherwise it is 0.
	SlowRoundTrip time.Duration
}
