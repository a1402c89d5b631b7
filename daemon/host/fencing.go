package host

import (
	"errors"
)

// ErrConflict is the target's RESERVATION CONFLICT: it has refused a command, which changed nothing.
var ErrConflict = errors.New("the LUN is reserved by another host")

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

// ReservationStatus is the reply to READ RESERVATION.
type ReservationStatus struct {
	Reservation
	// Generation rises whenever a key is registered, changed or removed.
	Generation uint32
}

// Registrant is one registered I_T nexus.
type Registrant struct {
	Initiator string // empty if it is not iSCSI's
	Holds     bool
}

// ServiceAction is what a PERSISTENT RESERVE OUT command does.
type ServiceAction string

// The service actions.
const (
	// Register changes this path's key from Key to Other. Zero stands for none. It asks for persistence.
	Register ServiceAction = "register"
	Reserve  ServiceAction = "reserve"
	// Preempt removes every registration of Other, and takes its reservation if it has that.
	Preempt ServiceAction = "preempt"
	// PreemptAndAbort is Preempt that also aborts the commands under way.
	PreemptAndAbort ServiceAction = "preempt and abort"
)

// ReserveOut is a change to a LUN's registrations, by a path that has Key.
type ReserveOut struct {
	Action     ServiceAction
	Key, Other uint64
}

// Barrier is an exclusive volume's device.
type Barrier struct {
	Device    string
	Size      uint64 // 0 while it is half made
	ReadOnly  bool
	Suspended bool
	Failed    bool
}

// DeviceKind is the top of a volume's stack of devices.
type DeviceKind int

// The kinds of device.
const (
	PlainDisk DeviceKind = iota
	MultipathMap
	WriteBarrier
	DecryptedDevice
)
