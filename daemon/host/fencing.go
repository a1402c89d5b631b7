package host

import (
	"context"
	"errors"
)

// ErrConflict is the target's RESERVATION CONFLICT: it has refused a command, which changed nothing.
var ErrConflict = errors.New("the LUN is reserved by another host")

// Reservations are SCSI-3 persistent reservations, asked and ordered down one path. Commands on one
// session and LUN run one at a time: one whose context has ended still keeps the next waiting.
// A command that the target does not know is Unsupported.
type Reservations interface {
	// Capabilities is REPORT CAPABILITIES.
	Capabilities(ctx context.Context, disk Disk) (Capabilities, error)
	// Keys lists a key for each registration.
	Keys(ctx context.Context, disk Disk) ([]uint64, error)
	// Reservation is READ RESERVATION.
	Reservation(ctx context.Context, disk Disk) (Reservation, error)
	// Registrants is READ FULL STATUS.
	Registrants(ctx context.Context, disk Disk) ([]Registrant, error)
	// Order is PERSISTENT RESERVE OUT. After any error but ErrConflict and Unsupported, it may
	// have taken effect, or may yet until a later command on that path has been answered.
	Order(ctx context.Context, disk Disk, order Order) error

	// Rewrite writes a disk's last block back as it is, to see whether this path may write.
	Rewrite(ctx context.Context, disk Disk) error
	// Disconnect breaks a session's connection, which iscsid then makes again.
	Disconnect(session int) error
}

// Capabilities is what a target says that it can do.
type Capabilities struct {
	RegistrantsOnly bool // it has that type of reservation, or does not list its types
	CanPersist      bool // through a loss of power
	Persists        bool // and has been asked to
}

// RegistrantsOnly is the type Write Exclusive, Registrants Only, which is the one that lund takes.
const RegistrantsOnly = 5

// Reservation says who holds a LUN.
type Reservation struct {
	Type int // 0 if nobody does
	Key  uint64
}

// Registrant is one registered I_T nexus.
type Registrant struct {
	Initiator string // empty if it is not iSCSI's
	Holds     bool
}

// Verb is what an order does.
type Verb string

// The verbs.
const (
	// Register changes this path's key from Key to Other. Zero stands for none. It asks for persistence.
	Register Verb = "register"
	Reserve  Verb = "reserve"
	// Preempt removes every registration of Other, and takes its reservation if it has that.
	Preempt Verb = "preempt"
	// Abort is Preempt that also aborts the commands under way.
	Abort Verb = "preempt and abort"
)

// Order is a change to a LUN's registrations, by a path that has Key.
type Order struct {
	Verb       Verb
	Key, Other uint64
}

// Gates are the devices that exclusive volumes hand out. Each lies on its multipath map, and can
// be shut so that no write is outstanding below it. Calls on one gate run one at a time.
type Gates interface {
	// Gate returns the gate of a WWID, or nil.
	Gate(wwid string) (*Gate, error)
	// OpenGate lets I/O through to a map. It makes the gate if there is none, and grows one that
	// is shut to the map's size. It refuses a dead gate.
	OpenGate(ctx context.Context, m Map) error
	// ShutGate holds new I/O and waits for the rest. If ctx ends first, the gate stays open.
	ShutGate(ctx context.Context, wwid string) error
	// KillGate makes all I/O fail for good. It waits for the I/O below it.
	KillGate(ctx context.Context, wwid string) error
	// RemoveGate returns Busy for a gate that is open, or, if deferred, leaves it to its last close.
	RemoveGate(ctx context.Context, wwid string, deferred bool) error

	// Veil keeps udev from offering a WWID's map to anyone, on behalf of a volume.
	Veil(name, wwid string) error
	// Veiled reports whether Veil is in force.
	Veiled(wwid string) bool
	// Unveil undoes Veil for a WWID, or for a volume's name if the WWID is "".
	Unveil(name, wwid string) error
}

// Gate is an exclusive volume's device.
type Gate struct {
	Device   string
	Size     uint64 // 0 while it is half made
	ReadOnly bool
	Shut     bool
	Dead     bool
}

// Layer is the top of a volume's stack of devices.
type Layer int

// The layers.
const (
	PlainDisk Layer = iota
	Mapped
	Gated
)
