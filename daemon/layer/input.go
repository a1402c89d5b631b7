package layer

import (
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Input is all that a layer is told in one pass.
type Input struct {
	Now      time.Time
	Record   records.Record
	Settings volume.Settings
	Intent   Intent
	Below    Device
}

// Goal is the direction in which a stack works.
type Goal int

// The goals.
const (
	// Off is for a volume that has nothing on the host.
	Off Goal = iota
	// Up builds a volume and keeps it whole.
	Up
	// Down takes it off the host.
	Down
	// Shutdown is Down for a shutdown of the host. It spares a volume that is in use, and keeps the record.
	Shutdown
)

// GoalOf returns the goal that a phase has while lund runs.
func GoalOf(phase records.Phase) Goal {
	switch {
	case phase.GoingUp():
		return Up
	case phase.OffHost():
		return Off
	}
	return Down
}

// Intent is what is wanted of a volume beyond its record. It comes from the callers who are
// waiting and from the state of the process, so none of it outlasts a crash.
type Intent struct {
	Goal Goal
	// Stopping is set once lund has been told to stop.
	Stopping bool
	// ShutdownGraceExpired says that the host is shutting down, and has waited long enough for a path.
	ShutdownGraceExpired bool

	// InService says that an attach has the paths that it asked for, so that the device may be used.
	InService bool
	// Takeover is the most that any caller allows to be done to the holder of the LUN.
	Takeover volume.Takeover
	// Updating is set from a change of settings until its paths have been proved and the old ones are gone.
	Updating bool
	// DetachCheck is set while a detach waits to hear that the volume is unused and flushed.
	DetachCheck DetachCheck
}

// IsAboutToGo reports whether a detach is checking the volume, or a shutdown has stopped waiting for it. Nothing new is put on it then.
func (i Intent) IsAboutToGo() bool { return i.DetachCheck.Serial != 0 || i.ShutdownGraceExpired }

// IsSteady reports whether the volume is only to be kept as it is.
func (i Intent) IsSteady() bool {
	return i.Goal == Up && !i.Stopping && !i.Updating && !i.IsAboutToGo()
}

// RemovalOf says how a layer removes the devices that it has stacked on another. An ordinary detach has seen that they
// are closed, which has flushed them. A shutdown flushes them because it leaves those that are in use.
func RemovalOf(rec records.Record, intent Intent, below Device) host.Removal {
	return host.Removal{Force: rec.Force, Flush: rec.Force || (intent.Goal == Shutdown && below.Usable())}
}

// DetachCheck is the latest request for the check that comes before a detach.
type DetachCheck struct {
	Serial int // rises with each request; 0 for none
	Since  time.Time
}

// Device is the block device that a layer offers to the one above.
type Device struct {
	Name     string // the kernel's, such as "dm-3"; empty while there is none
	Instance uint64 // tells a device-mapper device from a later one with the same name
	ID       string // for which udev names its link: the WWID, or the UUID of a decrypted device
	Kind     host.DeviceKind
	Size     uint64
	ReadOnly bool
	// MountSource is the name under which the kernel lists the volume's mounts. It outlasts Name
	// if a forced detach has left a failed map to its last close.
	MountSource string

	Ready   bool   // it is set up as asked
	Serving bool   // some path takes its I/O
	Growing bool   // the LUN has a new size, which the device has not reached
	Problem string // what is wrong or missing, for a person
	// AwaitsLink says that the device is not ready only because callers cannot find it yet.
	AwaitsLink bool

	// Reserved says that the array keeps other hosts from writing.
	Reserved bool
	// OthersFenced says that it also keeps out any host that had the device before.
	OthersFenced bool
}

// Usable reports whether the device can do I/O as asked.
func (d Device) Usable() bool { return d.Ready && d.Serving }
