package driver

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// Devices is the block layer. A device is a kernel name such as "dm-3" or "sdc".
type Devices interface {
	// Users describes, for a person, whatever uses the devices or a partition, multipath map, write barrier
	// or decrypted device of lund's on them: mounts, swap, stacked devices, processes. udev's brief looks are not use.
	Users(ctx context.Context, devices []string) ([]string, error)
	// Flush writes out the caches of a device, of a filesystem on it, and of the target.
	Flush(ctx context.Context, device string) error
	// Unmount lazily unmounts every filesystem on a device or its partitions.
	Unmount(ctx context.Context, device string) error
	// SetReadOnly makes the kernel refuse, or accept, writes to a device.
	SetReadOnly(device string, on bool) error
}

// Links is udev, and the links in /dev/lund that end in udev's own.
type Links interface {
	// TriggerUdev has udev look at a device again, in case it missed the first event.
	TriggerUdev(device string) error
	// UdevIsBusy reports whether udev has events in its queue.
	UdevIsBusy() bool

	// LinkPath is the path under which callers find a volume's device.
	LinkPath(name string) string
	// Linked returns the device that a volume's path leads to now, or "".
	Linked(name string) string
	// Link points a volume's path at udev's link for a device with this WWID or UUID, so
	// that it dangles rather than leads astray when kernel names are reused.
	Link(name, id string, top host.DeviceKind) error
	// Unlink removes a volume's path.
	Unlink(name string) error
	// UdevEntry is zero if udev has not yet seen the device.
	UdevEntry(device string) host.UdevEntry
	// UdevLags reports whether udev is known not to have reached a device-mapper device, whose links are then an earlier one's.
	UdevLags(device string) bool
	// AwaitRemoval waits, up to limit, until udev has dealt with the removal of a map or is idle, and reports whether it came to that.
	AwaitRemoval(ctx context.Context, wwid string, entry host.UdevEntry, limit time.Duration) bool
}

// CheckUnused returns Busy, and names the users, if the devices have any. what is the subject of that sentence.
func CheckUnused(ctx context.Context, devices Devices, what string, names ...string) error {
	users, err := devices.Users(ctx, names)
	if err != nil {
		return fmt.Errorf("cannot tell what uses %s: %w", what, err)
	}
	if len(users) > 0 {
		return volume.Errorf(volume.Busy, "%s is in use: %s", what, strings.Join(users, "; "))
	}
	return nil
}
