// Package host is the contract between the engine and the machine that it drives.
//
// Looking never starts a process and never waits for the network or for multipathd.
// Every change is safe to repeat, and succeeds if its object is already as asked or gone.
// Errors carry a volume.Kind where the cause is known.
package host

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
)

// ErrRefused is wrapped by an Unreachable error when the portal's machine answered that
// nothing listens there. Unlike silence, that is a definite answer.
var ErrRefused = errors.New("connection refused")

// ErrUnknownName is wrapped in the same way when the resolver says that a host name does not exist.
var ErrUnknownName = errors.New("no such host")

// ErrEarlierWritesLost is returned by a Flush that has worked, if the kernel had not yet reported an earlier write that failed.
var ErrEarlierWritesLost = errors.New("earlier writes had failed")

// Host is the whole machine. Its methods may be called from many goroutines.
type Host interface {
	Initiator
	Disks
	Maps
	Devices
	Filesystems
	Reservations
	Gates
	Inventory

	// HostID is 32 hexadecimal digits that name the machine.
	HostID() string
	// BootID differs after every reboot.
	BootID() string
	// ShuttingDown reports whether the machine, not just this process, is going down.
	ShuttingDown(ctx context.Context) bool
	// Watch calls notify, which must not block, for each event until ctx ends.
	Watch(ctx context.Context, notify func(Event))
}

// Initiator is the iSCSI layer.
type Initiator interface {
	// Sessions lists the sessions to a target, in any state; "" lists all.
	Sessions(target string) ([]Session, error)
	// PendingLogins lists the kernel's sessions whose first login has not ended. A very new one has no target yet.
	PendingLogins() []Session
	// RemoveRemnants removes the sessions that iscsid died in making or ending, and that no later one can mend.
	RemoveRemnants(ctx context.Context) (removed []int, _ error)
	// Iscsid reports whether iscsid is running. It says yes when in doubt.
	Iscsid() bool
	// RouseIscsid has iscsid started, if it has died and the host starts it on demand.
	RouseIscsid(ctx context.Context)
	// SessionsPerPortal returns node.session.nr_sessions of iscsid.conf, and at least 1.
	SessionsPerPortal() int
	// CheckInterface returns InvalidArgs unless name is an open-iscsi iface or a network device.
	CheckInterface(name string) error
	// Resolve returns at least one address for a host name, or Unreachable.
	Resolve(ctx context.Context, name string) ([]netip.Addr, error)
	// Reach opens and closes a TCP connection, in a few seconds at most, or returns Unreachable.
	Reach(ctx context.Context, address netip.AddrPort, iface string) error
	// Login makes one attempt at a session that scans nothing by itself. It fails with
	// AuthenticationFailed, NoSuchTarget, Unreachable or HostNotReady. Ending ctx does not
	// stop iscsid, so the session may still appear.
	Login(ctx context.Context, login Login) error
	// Logout ends a session, and with it all its disks.
	Logout(ctx context.Context, session Session) error
	// Unbound reports whether a logout has begun. Such a session may look up, but no scan finds a disk on it.
	Unbound(session Session) bool
	// Discover asks for SendTargets. It fails like Login.
	Discover(ctx context.Context, login Login) ([]volume.Target, error)
	// HoldIO sets how long a session that is up will hold I/O once it goes down.
	HoldIO(session Session, d volume.RideOut) error
}

// Disks is the SCSI layer.
type Disks interface {
	// Disk returns the device at a LUN of a session, or nil.
	Disk(session Session, lun uint64) (*Disk, error)
	// HasDisks reports whether a session has a disk at any LUN.
	HasDisks(session Session) (bool, error)
	// Claimants lists every disk on the machine that the kernel knows by this WWID.
	Claimants(wwid string) ([]Claimant, error)
	// Scan looks for one LUN. It returns NoSuchLun if the target has no disk there, and
	// then leaves no device behind; and Unreachable if the session is not up.
	// Above LUN 255 it keeps a disk only if the target lists its address, or it has knownWWID.
	Scan(ctx context.Context, session Session, lun uint64, knownWWID string) error
	// ScanPath is Scan for a disk that will only ever be a path of a map. The disk is Withheld.
	ScanPath(ctx context.Context, session Session, lun uint64, knownWWID string) error
	// Vouch lets udev, and so multipathd, have a disk that is Withheld.
	Vouch(disk Disk) error
	// Disown gives a disk from ScanPath that is to stay the treatment of any other.
	Disown(disk Disk)
	// Identify asks the target what is behind a disk now. It returns NoSuchLun if nothing is.
	Identify(ctx context.Context, disk Disk) (Identity, error)
	// WriteProtected asks the target, by MODE SENSE, whether it refuses writes to the disk now.
	WriteProtected(ctx context.Context, disk Disk) (bool, error)
	// Silence sets a running disk offline, so that nothing reaches it.
	Silence(ctx context.Context, disk Disk) error
	// Revive sets an offline disk running.
	Revive(ctx context.Context, disk Disk) error
	// Rescan makes the kernel read a disk's size again.
	Rescan(ctx context.Context, disk Disk) error
	// RemoveDisk takes a disk out of its map, if it has one, and deletes it, in use or not.
	// It never touches a newer disk that has taken the same name.
	RemoveDisk(ctx context.Context, disk Disk) error
}

// Maps is the multipath layer. Changes fail with HostNotReady while multipathd is away.
type Maps interface {
	// Multipathd reports whether multipathd is running.
	Multipathd(ctx context.Context) bool
	// Map returns the map of a WWID, or nil.
	Map(wwid string) (*Map, error)
	// AddPaths puts disks into the map of a WWID, and makes the map if there is none.
	// multipathd may finish after the return. A blacklisted disk is Unsupported.
	AddPaths(ctx context.Context, wwid string, disks []Disk) error
	// HoldPath fails a path and keeps multipathd from bringing it back by itself.
	// The order stands until ReleasePath, also if the disk leaves the map and joins it again.
	// While multipathd is away it returns an error, but still fails a disk that has a MapWWID.
	// If the disk's session is down and keeps I/O for it, the disk is deleted instead, and needs a new scan.
	HoldPath(ctx context.Context, disk Disk) error
	// ReleasePath undoes HoldPath and puts the path in use. It does not need multipathd.
	ReleasePath(ctx context.Context, disk Disk) error
	// ForgetPath makes multipathd forget a disk that is in no map, until AddPaths offers it again.
	ForgetPath(ctx context.Context, disk Disk) error
	// ResizeMap gives a map a size, which all its disks, if it has any, must have.
	ResizeMap(ctx context.Context, m Map, size uint64) error
	// RemoveMap removes a map and its partitions, or returns Busy.
	RemoveMap(ctx context.Context, m Map) error
	// StopQueueing makes I/O fail while no path works. It does not need multipathd.
	StopQueueing(ctx context.Context, m Map) error
	// KillMap makes all I/O to a map fail, frees its disks, and has the kernel remove it
	// at its last close. It does not need multipathd.
	KillMap(ctx context.Context, m Map) error

	// SetRideOut asks for the ride-out of a map, which need not exist yet, and returns at once.
	// A MapChanged event follows when Map.RideOut has the outcome. It is cheap to repeat.
	SetRideOut(wwid string, d volume.RideOut)
	// ClearRideOut removes every trace of SetRideOut, also of an earlier process. What cannot be written now is written later.
	ClearRideOut(wwid string)
}

// Devices is the block layer. A device is a kernel name such as "dm-3" or "sdc".
type Devices interface {
	// Users describes, for a person, whatever uses the devices or a partition, multipath
	// map or gate on them: mounts, swap, stacked devices, processes. udev's brief looks are not use.
	Users(ctx context.Context, devices []string) ([]string, error)
	// Flush writes out the caches of a device, of a filesystem on it, and of the target.
	Flush(ctx context.Context, device string) error
	// Unmount lazily unmounts every filesystem on a device or its partitions.
	Unmount(ctx context.Context, device string) error
	// SetReadOnly makes the kernel refuse, or accept, writes to a device.
	SetReadOnly(device string, on bool) error
	// Announce has udev look at a device again, in case it missed the first event.
	Announce(device string) error

	// LinkPath is the path under which callers find a volume's device.
	LinkPath(name string) string
	// Linked returns the device that a volume's path leads to now, or "".
	Linked(name string) string
	// Link points a volume's path at udev's link for one of the WWID's devices, so
	// that it dangles rather than leads astray when kernel names are reused.
	Link(name, wwid string, top Layer) error
	// Unlink removes a volume's path.
	Unlink(name string) error
	// UdevEntry is zero if udev has not yet seen the device.
	UdevEntry(device string) UdevEntry
	// UdevLags reports whether udev is known not to have reached a device-mapper device, whose links are then an earlier one's.
	UdevLags(device string) bool
	// AwaitRemoval waits, up to limit, until udev has dealt with the removal of a map or is idle, and reports whether it came to that.
	AwaitRemoval(ctx context.Context, wwid string, entry UdevEntry, limit time.Duration) bool
}
