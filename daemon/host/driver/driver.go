// Package driver is the contract between lund's logic and a machine: one small interface for each
// part of the storage stack. Package linux implements them for a real machine, and hosttest for tests.
//
// Every method may be called from many goroutines. A method that only reads never starts a process,
// and never waits for the network or for multipathd. Every change is safe to repeat, and succeeds if
// its object is already as asked, or gone. Errors carry a volume.Kind where the cause is known.
package driver

import (
	"context"

	"github.com/lund-storage/lund/daemon/host"
)

// Host holds all the drivers of one machine. Each layer is given only those that it needs.
type Host struct {
	Machine      Machine
	Initiator    Initiator
	Disks        Disks
	Maps         Maps
	Reservations Reservations
	Barriers     Barriers
	Devices      Devices
	Links        Links
	Mounter      Mounter
	MountPoints  MountPoints
	VolumeUnits  VolumeUnits
	MountUnits   MountUnits
	Inventory    Inventory
	Survey       Survey
	Trimmer      Trimmer
	Encryption   Encryption
	LVM          LVM
	Stacked      Stacked
	DeviceUnits  DeviceUnits
}

// Machine is what belongs to no one part of the stack.
type Machine interface {
	// HostID is 32 hexadecimal digits that name the machine.
	HostID() string
	// BootID differs after every reboot.
	BootID() string
	// ShuttingDown reports whether the machine, not just this process, is going down.
	ShuttingDown(ctx context.Context) bool
	// Watch calls notify, which must not block, for each event until ctx ends.
	Watch(ctx context.Context, notify func(host.Event))
}
