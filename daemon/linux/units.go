package linux

import (
	"context"

	"github.com/lund-storage/lund/daemon/units"
)

// StopVolumeUnit implements driver.VolumeUnits.
func (*Host) StopVolumeUnit(ctx context.Context, name string) error {
	return units.System().StopVolumeUnit(ctx, name)
}

// MountUnitRequires implements driver.VolumeUnits.
func (*Host) MountUnitRequires(ctx context.Context, name string) (bool, error) {
	return units.System().MountUnitRequires(ctx, name)
}
