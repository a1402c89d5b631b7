package driver

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// Encryption is LUKS, through cryptsetup. The methods that change a header run to their end whatever becomes of their context.
type Encryption interface {
	// ReadPassphrase reads a passphrase from its file.
	ReadPassphrase(path string) (volume.Secret, error)
	// ReadHeader returns nil if the device does not begin with a header. Any failed read is an error.
	ReadHeader(ctx context.Context, device string) (*host.LUKSHeader, error)
	// WriteHeader makes a LUKS2 header with this UUID, whatever the device holds. It may have to wait for other
	// volumes first, so it calls mayWrite just before it begins, and writes nothing if that fails.
	WriteHeader(ctx context.Context, device, uuid string, passphrase volume.Secret, mayWrite func() error) error
	// Keyslot returns the keyslot that a passphrase opens, or WrongPassphrase.
	Keyslot(ctx context.Context, device string, passphrase volume.Secret) (int, error)
	// AddKeyslot gives the header one more passphrase, or returns WrongPassphrase.
	AddKeyslot(ctx context.Context, device string, existing, added volume.Secret) error
	// RemoveKeyslot wipes a keyslot, but only if remaining opens another one.
	RemoveKeyslot(ctx context.Context, device string, keyslot int, remaining volume.Secret) error

	// Mapping returns a volume's decrypted device for this header, or nil.
	Mapping(name string, header host.LUKSHeader) (*host.Mapping, error)
	// Unlock makes that device, or returns WrongPassphrase. Stacked removes it.
	Unlock(ctx context.Context, name, device string, passphrase volume.Secret, readOnly bool) error
	// GrowMapping makes it fill the device below. That needs no passphrase.
	GrowMapping(ctx context.Context, name string) error
}

// LVM activates volume groups. Stacked removes their logical volumes.
type LVM interface {
	// Activate activates each complete volume group that has a physical volume on the device or its partitions, and returns
	// the incomplete ones too. It looks for a group's other physical volumes on the peers, and on the disks that are not lund's.
	Activate(ctx context.Context, device string, peers []string, readOnly bool) ([]host.VolumeGroup, error)
	// InActiveGroup reports whether the device belongs to a volume group that has active logical volumes, on it or elsewhere.
	InActiveGroup(ctx context.Context, device string) (bool, error)
}

// Stacked is the device-mapper devices that lund has put on a volume. It needs no I/O, so it works while every path is down.
type Stacked interface {
	// LogicalVolumesOn lists the active logical volumes that rest on a device.
	LogicalVolumesOn(device string) []host.MappedDevice
	// VolumeGroupsOn lists those, and the other active logical volumes of their groups.
	VolumeGroupsOn(device string) []host.MappedDevice
	// StillExists reports whether the device still has its name.
	StillExists(device host.MappedDevice) bool
	// RemoveStacked removes decrypted devices or logical volumes, with their partitions. It returns Busy if one is open.
	// With force, such a device fails all I/O from then on, lets go of the devices below it, and is removed at its last close.
	RemoveStacked(ctx context.Context, devices []host.MappedDevice, force bool) error
}

// DeviceUnits is systemd's dev-lund-NAME.device, by which fstab, crypttab and mount units depend on a volume.
type DeviceUnits interface {
	// NameDevice tells udev's rules which volume a device is, from their next look at it.
	NameDevice(name, device string) error
	// UdevKnowsName reports whether udev has had that look.
	UdevKnowsName(name, device string) bool
	// AnnounceDevice has udev look at a device and its partitions again.
	AnnounceDevice(device string) error
	// ForgetName undoes NameDevice.
	ForgetName(name string) error
}

// lastFlush is how long each attempt to save a device's writes may hold up a forced detach or a shutdown.
const lastFlush = 5 * time.Second

// TakeDown removes stacked devices. Unless that is forced, it returns Busy, and removes none, if any of them has a user.
func TakeDown(ctx context.Context, devices Devices, stacked Stacked, targets []host.MappedDevice, removal host.Removal, log *slog.Logger) error {
	// Another volume of the same group may be removing them too, and a third may get their names.
	hasGone := func(target host.MappedDevice) bool { return !stacked.StillExists(target) }
	tryEach := func(do func(context.Context, string) error) {
		for _, target := range targets {
			if hasGone(target) {
				continue
			}
			brief, cancel := context.WithTimeout(ctx, lastFlush)
			err := do(brief, target.Name)
			cancel()
			if err != nil {
				log.Warn("cannot flush or unmount a device on the volume", "device", target.Name, "error", err)
			}
		}
	}
	if removal.Flush {
		tryEach(devices.Flush)
	}
	if removal.Force {
		tryEach(devices.Unmount)
		return stacked.RemoveStacked(ctx, targets, true)
	}
	err := CheckUnused(ctx, devices, "it", host.NamesOf(slices.DeleteFunc(slices.Clone(targets), hasGone))...)
	if err != nil {
		return err
	}
	return stacked.RemoveStacked(ctx, targets, false)
}
