package driver

import (
	"context"

	"github.com/lund-storage/lund/daemon/host"
)

// Reservations are SCSI-3 persistent reservations, read and changed through one path. Commands on one
// session and LUN run one at a time: one whose context has ended still keeps the next waiting.
// A command that the target does not know is Unsupported.
type Reservations interface {
	// Capabilities is REPORT CAPABILITIES.
	Capabilities(ctx context.Context, disk host.Disk) (host.Capabilities, error)
	// Keys lists a key for each registration.
	Keys(ctx context.Context, disk host.Disk) ([]uint64, error)
	// Reservation is READ RESERVATION.
	Reservation(ctx context.Context, disk host.Disk) (host.ReservationStatus, error)
	// Registrants is READ FULL STATUS.
	Registrants(ctx context.Context, disk host.Disk) ([]host.Registrant, error)
	// ReserveOut is PERSISTENT RESERVE OUT. After any error but ErrConflict and Unsupported, it may
	// have taken effect, or may yet until a later command on that path has been answered.
	ReserveOut(ctx context.Context, disk host.Disk, order host.ReserveOut) error

	// Rewrite writes a disk's last block back as it is, to see whether this path may write.
	Rewrite(ctx context.Context, disk host.Disk) error
	// Disconnect breaks a session's connection, which iscsid then makes again.
	Disconnect(session int) error
}

// Barriers are the write barriers: the dm-linear devices that exclusive volumes hand out. Each lies on its multipath map, and can
// be suspended so that no write is outstanding below it. Calls on one barrier run one at a time.
type Barriers interface {
	// Barrier returns the barrier of a WWID, or nil.
	Barrier(wwid string) (*host.Barrier, error)
	// ResumeBarrier lets I/O through to a map. It makes the barrier if there is none, and grows one that
	// is suspended to the map's size. It refuses one that has failed.
	ResumeBarrier(ctx context.Context, m host.Map) error
	// SuspendBarrier holds new I/O and waits for the rest. If ctx ends first, the barrier goes on passing I/O.
	SuspendBarrier(ctx context.Context, wwid string) error
	// FailBarrier makes all I/O fail for good. It waits for the I/O below it.
	FailBarrier(ctx context.Context, wwid string) error
	// RemoveBarrier returns Busy for a barrier that someone has open, or, if deferred, leaves it to its last close.
	RemoveBarrier(ctx context.Context, wwid string, deferred bool) error

	// HideMap keeps udev from offering a WWID's map to anyone, on behalf of a volume.
	HideMap(name, wwid string) error
	// MapHidden reports whether HideMap is in force.
	MapHidden(wwid string) bool
	// UnhideMap undoes HideMap for a WWID, or for a volume's name if the WWID is "".
	UnhideMap(name, wwid string) error
}
