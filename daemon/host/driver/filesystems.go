package driver

import (
	"context"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// Mounter makes, mounts and grows filesystems. Format and Fsck run to their end whatever
// becomes of their context, since stopping either halfway does damage.
type Mounter interface {
	// MountsAt lists the mounts on exactly this path, the visible one last.
	MountsAt(directory string) ([]host.Mounted, error)
	// CheckMountPoint refuses a path that has a symbolic link in it, is of the wrong kind, or
	// holds something that the mount would hide. The path need not exist.
	CheckMountPoint(ctx context.Context, mount volume.Mount) error
	// CheckOptions refuses options that a filesystem does not know. It needs no device.
	CheckOptions(fs string, mount volume.Mount) error
	// HoldOpen holds a device open, so that its name cannot pass to another until release is called.
	HoldOpen(ctx context.Context, device string) (release func(), err error)
	// Inspect reads the device itself. Any failed read is an error.
	Inspect(ctx context.Context, device string) (host.Content, error)
	// Format makes a filesystem with this UUID. Only with over set does it replace an unfinished one.
	Format(ctx context.Context, device, fs, uuid string, over bool) error
	// Fsck makes the repairs that need no person, unless the device is in use.
	Fsck(ctx context.Context, device, fs string) error
	// MountMark reads from the disk whether its filesystem is mounted writable. Fsck clears that mark.
	MountMark(ctx context.Context, device, fs string) (host.MountMark, error)
	// ClearMark shows on the disk that the mount with this ID has ended, unless the filesystem is still mounted
	// on this host. Only btrfs needs that: the kernel does it for the others.
	ClearMark(ctx context.Context, device, fs, id string) error
	// Mount mounts a filesystem, or binds the device itself, and creates the path if need be.
	// It checks the path again. The filesystem is writable exactly if the device is, and the
	// host's first writable mount gives the disk a new mark.
	Mount(ctx context.Context, device, fs string, mount volume.Mount) error
	// Reconfigure puts those of the options that are the filesystem's own in force for all its mounts.
	// It returns Conflict for one that cannot change while it is mounted, unless that is among givenBefore.
	Reconfigure(ctx context.Context, mounted host.Mounted, options, givenBefore []string) error
	// SetMountFlags applies the other options, such as nodev, to one mount.
	SetMountFlags(ctx context.Context, mounted host.Mounted, options []string) error
	// FollowLinks says where a path leads. One that leads nowhere is its own destination.
	FollowLinks(ctx context.Context, path string) (host.Destination, error)
	// UnmountAt removes the visible mount from a path. It returns Busy unless that is idle or lazy is set.
	UnmountAt(ctx context.Context, directory string, lazy bool) error
	// FailureOf says why a mounted filesystem has stopped working, or "". To be thorough it may write.
	FailureOf(ctx context.Context, mounted host.Mounted, thorough bool) (string, error)
	// Grow makes a filesystem that is mounted writable fill its device.
	Grow(ctx context.Context, mounted host.Mounted) error
}

// Trimmer returns a filesystem's free space to the array.
type Trimmer interface {
	// Trim returns the number of bytes that it has discarded, or Unsupported if the device takes no discards.
	// It has let go of the mount when it returns, also if its context has ended.
	Trim(ctx context.Context, mounted host.Mounted) (uint64, error)
}

// MountPoints keeps writes off the directories that volumes are mounted on, by the immutable attribute,
// which outlasts a reboot. It sets and clears that also on a directory that a mount is hiding.
type MountPoints interface {
	// SetImmutable sets the attribute on a mount point. A missing one is made if create is set. One that holds files
	// which the mount may not hide is left as it is, so that they can be moved away.
	SetImmutable(ctx context.Context, mount volume.Mount, create bool) error
	// ClearImmutable undoes SetImmutable. It leaves an attribute that someone else had set.
	ClearImmutable(ctx context.Context, directory string) error
	// ImmutablePaths lists the mount points that SetImmutable has changed.
	ImmutablePaths() ([]string, error)
}

// VolumeUnits is systemd's lund-volume@NAME.service, by which other units depend on a volume.
type VolumeUnits interface {
	// StopVolumeUnit returns once the unit, and so every unit that requires it, has stopped.
	StopVolumeUnit(ctx context.Context, name string) error
	// RestartVolumeUnit returns once the units that require the unit have stopped. systemd starts them again as soon as the
	// volume is mounted and works, and with them the services that require the unit and had failed.
	RestartVolumeUnit(ctx context.Context, name string) error
	// AwaitVolumeUnit returns once those units have started. Its error names any service that has failed.
	AwaitVolumeUnit(ctx context.Context, name string) error
	// StartFailedUsers starts only the services that require the unit and have failed. It names them, and does not wait.
	StartFailedUsers(ctx context.Context, name string) ([]string, error)
	// MountUnitRequires reports whether a .mount unit requires the unit.
	MountUnitRequires(ctx context.Context, name string) (bool, error)
}

// MountUnits is the mounts that the administrator has systemd make, by fstab or by .mount units.
type MountUnits interface {
	// NetworkMountUnits lists those that may be on a volume: they name one, or have the option _netdev.
	NetworkMountUnits(ctx context.Context) ([]host.MountUnit, error)
	// BackingOf follows a device down to its disks.
	BackingOf(device string) host.Backing
	// WatchUnitFiles calls reloaded whenever systemd may have read fstab and the unit files again, until ctx ends.
	WatchUnitFiles(ctx context.Context, reloaded func())
}

// HoldDevice ties a device's name to its volume until release is called. If the name passed to another device, a format
// or a mount would go there. stillExists says whether that has happened already.
func HoldDevice(ctx context.Context, mounter Mounter, device string, stillExists func() bool) (release func(), err error) {
	release, err = mounter.HoldOpen(ctx, device)
	if err != nil {
		return nil, err
	}
	if !stillExists() {
		release()
		return nil, volume.Errorf(volume.Unreachable, "the device has gone")
	}
	return release, nil
}
