package client

import (
	"time"

	"github.com/godbus/dbus/v5"
)

// State is what lund is doing with a volume.
type State string

// The states of a volume.
const (
	StateAttaching State = "attaching"
	StateAttached  State = "attached"
	StateDetaching State = "detaching"
	StateDormant   State = "dormant" // remembered from before a reboot, and not logged in
)

// Health is how a volume is. A newer lund may send values that are not listed here.
type Health string

// The healths of a volume.
const (
	HealthHealthy  Health = "healthy"
	HealthDegraded Health = "degraded"
	HealthDown     Health = "down"
	HealthFenced   Health = "fenced" // another host has taken the LUN
	HealthFailed   Health = "failed" // needs a person
)

// PathState is how one path is.
type PathState string

// The states of a path. Up, standby and flapping paths count as up.
const (
	PathConnecting PathState = "connecting"
	PathUp         PathState = "up"
	PathStandby    PathState = "standby"
	PathFlapping   PathState = "flapping"
	PathDown       PathState = "down"
	PathDraining   PathState = "draining"
	PathDrained    PathState = "drained" // out of use for planned work
)

// MountState is how one mount is.
type MountState string

// The states of a mount.
const (
	MountMounting   MountState = "mounting"
	MountMounted    MountState = "mounted"
	MountUnmounting MountState = "unmounting"
	MountFailed     MountState = "failed"  // it cannot be made, or its filesystem has died
	MountDormant    MountState = "dormant" // from before a reboot, or made Once and removed, and not asked for since
)

// Volume is a volume as lund last saw it.
type Volume struct {
	Name       string
	Target     string
	LUN        uint64
	Portals    []string
	WWID       string
	Device     string // empty until the device exists
	Size       uint64 // bytes
	ReadOnly   bool
	Exclusive  bool
	Persistent bool
	Labels     map[string]string

	RideOut        string // such as "120s", or "forever"
	RideOutInForce string // empty while unknown

	State  State
	Health Health
	Reason string // empty while healthy

	PathsUp     int
	PathsWanted int
	Paths       []Path

	// As last read from the target, for an exclusive volume.
	Holder string   // for a person; empty while unknown
	Keys   []string // one for each registration

	Mounts     []Mount
	Discover   bool // the portals that the target lists are added to Portals
	AutoDetach bool // it is detached when its last mount goes
	// UnmountedFrom is the directory of the last mount, from its unmount until the next mount or attach.
	UnmountedFrom string

	Encrypted      bool // Device is the decrypted side of a LUKS disk
	ActivateLVM    bool // lund activates and deactivates its volume group
	AutoRecover    bool
	Declared       bool // by a file in /etc/lund/volumes.d
	PassphraseFile string

	ExtraPaths    []ExtraPath
	Interfaces    []string
	InitiatorName string // empty means the host's

	CHAPUser, CHAPUserIn                   string
	DiscoveryCHAPUser, DiscoveryCHAPUserIn string
}

// Usable reports whether the volume is attached and can do I/O.
func (v Volume) Usable() bool {
	return v.State == StateAttached && (v.Health == HealthHealthy || v.Health == HealthDegraded)
}

// Path is one way to a volume.
type Path struct {
	Portal        string
	CurrentPortal string // differs after a redirect; empty while down
	Target        string
	LUN           uint64
	Interface     string
	State         PathState
	Disk          string // such as "sdc"
	Since         time.Time
	LastError     string
	NextTry       time.Time // zero if nothing is waiting
	// SlowRoundTrip is how long a command takes, if that is far longer than on another of the volume's paths. Otherwise it is 0.
	SlowRoundTrip time.Duration
}

// Mount is one place where a volume is wanted.
type Mount struct {
	Directory string
	FS        string // empty for a block mount, or until it is known
	ReadOnly  bool
	Block     bool
	Options   []string
	State     MountState
	LastError string
}

// Target is one answer to Discover. Its fields mirror a D-Bus struct, in order.
type Target struct {
	Name    string
	Portals []string
}

// Daemon describes the running lund.
type Daemon struct {
	Version string
	HostID  string
}

// field is zero for a key that an older lund does not send.
func field[T any](d dict, key string) T {
	value, _ := d[key].Value().(T)
	return value
}

func timeField(d dict, key string) time.Time {
	if microseconds := field[uint64](d, key); microseconds != 0 {
		return time.UnixMicro(int64(microseconds))
	}
	return time.Time{}
}

func durationField(d dict, key string) time.Duration {
	return time.Duration(field[uint64](d, key)) * time.Microsecond
}

func decodeVolume(d dict) Volume {
	v := Volume{
		Name:           field[string](d, "Name"),
		Target:         field[string](d, "Target"),
		LUN:            field[uint64](d, "Lun"),
		Portals:        field[[]string](d, "Portals"),
		WWID:           field[string](d, "WWID"),
		Device:         field[string](d, "Device"),
		Size:           field[uint64](d, "Size"),
		ReadOnly:       field[bool](d, "ReadOnly"),
		Exclusive:      field[bool](d, "Exclusive"),
		Holder:         field[string](d, "Holder"),
		Keys:           field[[]string](d, "Keys"),
		Persistent:     field[bool](d, "Persistent"),
		Labels:         field[map[string]string](d, "Labels"),
		RideOut:        field[string](d, "RideOut"),
		RideOutInForce: field[string](d, "RideOutInForce"),
		State:          State(field[string](d, "State")),
		Health:         Health(field[string](d, "Health")),
		Reason:         field[string](d, "Reason"),
		PathsUp:        int(field[uint32](d, "PathsUp")),
		PathsWanted:    int(field[uint32](d, "PathsWanted")),
		Discover:       field[bool](d, "Discover"),
		AutoDetach:     field[bool](d, "AutoDetach"),
		UnmountedFrom:  field[string](d, "UnmountedFrom"),
		Encrypted:      field[bool](d, "Encrypted"),
		ActivateLVM:    field[bool](d, "ActivateLVM"),
		AutoRecover:    field[bool](d, "AutoRecover"),
		Declared:       field[bool](d, "Declared"),
		PassphraseFile: field[string](d, "PassphraseFile"),

		Interfaces:          field[[]string](d, "Interfaces"),
		InitiatorName:       field[string](d, "InitiatorName"),
		CHAPUser:            field[string](d, "ChapUser"),
		CHAPUserIn:          field[string](d, "ChapUserIn"),
		DiscoveryCHAPUser:   field[string](d, "DiscoveryChapUser"),
		DiscoveryCHAPUserIn: field[string](d, "DiscoveryChapUserIn"),
	}
	for _, row := range field[[]map[string]dbus.Variant](d, "Paths") {
		v.Paths = append(v.Paths, decodePath(row))
	}
	for _, row := range field[[]map[string]dbus.Variant](d, "ExtraPaths") {
		path := decodePath(row)
		v.ExtraPaths = append(v.ExtraPaths, ExtraPath{Portal: path.Portal, Target: path.Target, LUN: &path.LUN})
	}
	for _, row := range field[[]map[string]dbus.Variant](d, "Mounts") {
		v.Mounts = append(v.Mounts, Mount{
			Directory: field[string](row, "directory"),
			FS:        field[string](row, "fs"),
			ReadOnly:  field[bool](row, "read_only"),
			Block:     field[bool](row, "block"),
			Options:   field[[]string](row, "options"),
			State:     MountState(field[string](row, "state")),
			LastError: field[string](row, "last_error"),
		})
	}
	return v
}

func decodePath(row dict) Path {
	return Path{
		Portal:        field[string](row, "portal"),
		CurrentPortal: field[string](row, "current_portal"),
		Target:        field[string](row, "target"),
		LUN:           field[uint64](row, "lun"),
		Interface:     field[string](row, "interface"),
		State:         PathState(field[string](row, "state")),
		Disk:          field[string](row, "disk"),
		Since:         timeField(row, "since"),
		LastError:     field[string](row, "last_error"),
		NextTry:       timeField(row, "next_try"),
		SlowRoundTrip: durationField(row, "slow_round_trip"),
	}
}
