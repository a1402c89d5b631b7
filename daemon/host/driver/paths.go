package driver

import (
	"context"
	"net/netip"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// Initiator is the iSCSI layer.
type Initiator interface {
	// Sessions lists the sessions to a target, in any state; "" lists all.
	Sessions(target string) ([]host.Session, error)
	// SessionKeys names all the sessions, without reading the state of each.
	SessionKeys() ([]host.SessionKey, error)
	// PendingLogins lists the kernel's sessions whose first login has not ended. A very new one has no target yet.
	PendingLogins() []host.Session
	// RemoveOrphanedSessions removes those of lund's sessions that iscsid died in making or ending, and that no later one can mend.
	RemoveOrphanedSessions(ctx context.Context) (removed []int, _ error)
	// IscsidRunning reports whether iscsid is running. It says yes when in doubt.
	IscsidRunning() bool
	// ActivateIscsid has iscsid started, if it has died and the host starts it on demand.
	ActivateIscsid(ctx context.Context)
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
	Login(ctx context.Context, login host.Login) error
	// Logout ends a session, and with it all its disks.
	Logout(ctx context.Context, session host.Session) error
	// Unbound reports whether a logout has begun. Such a session may look up, but no scan finds a disk on it.
	Unbound(session host.Session) bool
	// Discover asks for SendTargets. It fails like Login.
	Discover(ctx context.Context, login host.Login) ([]volume.Target, error)
	// SetRecoveryTimeout sets how long a session that is up will hold I/O once it goes down.
	SetRecoveryTimeout(session host.Session, d volume.RideOut) error
}

// Disks is the SCSI layer.
type Disks interface {
	// Disk returns the device at a LUN of a session, or nil.
	Disk(session host.Session, lun uint64) (*host.Disk, error)
	// HasDisks reports whether a session has a disk at any LUN.
	HasDisks(session host.Session) (bool, error)
	// Claimants lists every disk on the machine that the kernel knows by this WWID, except those of a survey.
	Claimants(wwid string) ([]host.Claimant, error)
	// Scan looks for one LUN. It returns NoSuchLun if the target has no disk there, and
	// then leaves no device behind; and Unreachable if the session is not up.
	// Above LUN 255 it keeps a disk only if the target lists its address, or it has knownWWID.
	Scan(ctx context.Context, session host.Session, lun uint64, knownWWID string) error
	// ScanPath is Scan for a disk that will only ever be a path of a map. The disk is held from udev.
	ScanPath(ctx context.Context, session host.Session, lun uint64, knownWWID string) error
	// ReleaseToUdev lets udev, and so multipathd, have a disk that ScanPath has held from it.
	ReleaseToUdev(disk host.Disk) error
	// DropUdevHold has udev treat a disk from ScanPath like any other. It is for a disk that stays on the host without being a path.
	DropUdevHold(disk host.Disk)
	// Identify asks the target what is behind a disk now. It returns NoSuchLun if nothing is.
	Identify(ctx context.Context, disk host.Disk) (host.Identity, error)
	// HasWWID is cheaper than Identify, and also takes the disk's unit attentions. It returns false unless the target answers that this disk is there.
	HasWWID(ctx context.Context, disk host.Disk, wwid string) bool
	// WriteProtected asks the target, by MODE SENSE, whether it refuses writes to the disk now.
	WriteProtected(ctx context.Context, disk host.Disk) (bool, error)
	// SetOffline sets a running disk offline, so that nothing reaches it.
	SetOffline(ctx context.Context, disk host.Disk) error
	// SetRunning sets an offline disk running.
	SetRunning(ctx context.Context, disk host.Disk) error
	// Rescan makes the kernel read a disk's size again.
	Rescan(ctx context.Context, disk host.Disk) error
	// RemoveDisk takes a disk out of its map, if it has one, and deletes it, in use or not.
	// It never touches a newer disk that has taken the same name.
	RemoveDisk(ctx context.Context, disk host.Disk) error
	// DeleteDisks starts to delete all the disks at once, and leaves multipathd to learn of it from udev.
	// RemoveDisk would have it reload the map for each disk while the later ones are still there.
	DeleteDisks(ctx context.Context, disks []host.Disk) error
}

// Maps is the multipath layer. Changes fail with HostNotReady while multipathd is away.
type Maps interface {
	// MultipathdRunning reports whether multipathd is running.
	MultipathdRunning(ctx context.Context) bool
	// AwaitMultipathd returns once multipathd has finished starting or reconfiguring, or is not running.
	AwaitMultipathd(ctx context.Context) error
	// Map returns the map of a WWID, or nil.
	Map(wwid string) (*host.Map, error)
	// AddPaths puts disks into the map of a WWID, and makes the map if there is none.
	// multipathd may finish after the return. A blacklisted disk is Unsupported.
	AddPaths(ctx context.Context, wwid string, disks []host.Disk) error
	// FailPath fails a path and keeps multipathd from bringing it back by itself.
	// It stays failed until ReinstatePath, also if the disk leaves the map and joins it again.
	// While multipathd is away it returns an error, but still fails a disk that has a MapWWID.
	// If the disk's session is down and keeps I/O for it, the disk is deleted instead, and needs a new scan.
	FailPath(ctx context.Context, disk host.Disk) error
	// ReinstatePath undoes FailPath and puts the path in use. It does not need multipathd.
	ReinstatePath(ctx context.Context, disk host.Disk) error
	// ForgetPath makes multipathd forget a disk that is in no map, until AddPaths offers it again.
	ForgetPath(ctx context.Context, disk host.Disk) error
	// ResizeMap gives a map a size, which all its disks, if it has any, must have.
	ResizeMap(ctx context.Context, m host.Map, size uint64) error
	// RemoveMap removes a map and its partitions, or returns Busy.
	RemoveMap(ctx context.Context, m host.Map) error
	// StopQueueing makes I/O fail while no path works. It does not need multipathd.
	StopQueueing(ctx context.Context, m host.Map) error
	// FailMap makes all I/O to a map fail, frees its disks, and has the kernel remove it
	// at its last close. It does not need multipathd.
	FailMap(ctx context.Context, m host.Map) error

	// SetRideOut asks for the ride-out of a map, which need not exist yet, and returns at once.
	// A MapChanged event follows when Map.RideOut has the outcome. It is cheap to repeat.
	SetRideOut(wwid string, d volume.RideOut)
	// ClearRideOut removes every trace of SetRideOut, also of an earlier process. What cannot be written now is written later.
	ClearRideOut(wwid string)
}
