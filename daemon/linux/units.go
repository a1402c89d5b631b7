package linux

import (
	"context"

	"github.com/lund-storage/lund/daemon/deviceunit"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/units"
)

// StopVolumeUnit implements driver.VolumeUnits.
func (*Host) StopVolumeUnit(ctx context.Context, name string) error {
	return units.System().StopVolumeUnit(ctx, name)
}

// RestartVolumeUnit implements driver.VolumeUnits.
func (*Host) RestartVolumeUnit(ctx context.Context, name string) error {
	return units.System().RestartVolumeUnit(ctx, name)
}

// StartFailedUsers implements driver.VolumeUnits.
func (*Host) StartFailedUsers(ctx context.Context, name string) ([]string, error) {
	return units.System().StartFailedUsers(ctx, name)
}

// AwaitVolumeUnit implements driver.VolumeUnits.
func (*Host) AwaitVolumeUnit(ctx context.Context, name string) error {
	return units.System().AwaitVolumeUnit(ctx, name)
}

// MountUnitRequires implements driver.VolumeUnits.
func (*Host) MountUnitRequires(ctx context.Context, name string) (bool, error) {
	return units.System().MountUnitRequires(ctx, name)
}

// NetworkMountUnits implements driver.MountUnits.
func (*Host) NetworkMountUnits(ctx context.Context) ([]host.MountUnit, error) {
	return units.System().NetworkMountUnits(ctx)
}

// WatchUnitFiles implements driver.MountUnits.
func (*Host) WatchUnitFiles(ctx context.Context, reloaded func()) { units.WatchReloads(ctx, reloaded) }

// BackingOf implements driver.MountUnits.
func (*Host) BackingOf(device string) host.Backing { return deviceunit.BackingOf(device) }
