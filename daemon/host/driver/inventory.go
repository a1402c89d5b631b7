package driver

import (
	"context"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// Survey is what a list of a target's LUNs needs beyond Disks.
type Survey interface {
	// ReportLUNs asks the target of a disk for all its LUNs, and returns them in order, as Scan takes them.
	ReportLUNs(ctx context.Context, disk host.Disk) ([]uint64, error)
	// ProductOf returns what the kernel read at the scan.
	ProductOf(disk host.Disk) host.Product
}

// Inventory lists what is on the machine, whoever made it.
type Inventory interface {
	// DisksOf lists a session's disks by LUN, and reports whether it also has a tape drive or
	// the like, whose use cannot be seen.
	DisksOf(session host.Session) (disks []host.Disk, others bool, err error)
	// ForeignOrphans lists the sessions that iscsid died in making, and that cannot be shown to be lund's.
	// Their target and portal may be unknown.
	ForeignOrphans() ([]host.Session, error)
	// RemoveForeignOrphan has the kernel destroy one of those.
	RemoveForeignOrphan(ctx context.Context, id int) error
	// AllMaps lists every multipath map.
	AllMaps() ([]host.Map, error)
	// ConfiguredRideOut returns how long multipathd queues the I/O of any map, also one that lund does not manage.
	ConfiguredRideOut(ctx context.Context, m host.Map) (volume.RideOut, error)
	// DeviceAt returns the block device that a path leads to, or "".
	DeviceAt(path string) string
	// Claimed reports whether the kernel has given a device, or a partition of it, to one user
	// alone. That shows the users that Users cannot name, such as ZFS and bcache.
	Claimed(ctx context.Context, device string) (bool, error)
	// Credentials returns what a session logged in with.
	Credentials(session host.Session) (volume.CHAP, error)
	// NodeRecords lists open-iscsi's database.
	NodeRecords() ([]host.NodeRecord, error)
	// RemoveNodeRecord deletes one of those.
	RemoveNodeRecord(record host.NodeRecord) error
}
