package hosttest

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/volume"
)

// mountPointState is the immutable attributes of mount points, and the lund-volume@ units.
type mountPointState struct {
	immutable   map[string]bool // by directory
	noAttribute bool
	units       map[string]VolumeUnit // the active ones, by volume
}

// reset keeps everything: the attribute is on disk, and only a test starts a unit.
func (*mountPointState) reset() {}

// VolumeUnit is an active lund-volume@ unit.
type VolumeUnit struct {
	StopTime  time.Duration // that the services which require it need
	MountUnit bool          // a .mount unit requires it
}

// IsImmutable reports whether a mount point has lund's immutable attribute.
func (f *Fake) IsImmutable(directory string) (immutable bool) {
	f.do(func() { immutable = f.mountPoints.immutable[directory] })
	return immutable
}

// ClearAllImmutable leaves the mount points as a lund that never set the immutable attribute would have.
func (f *Fake) ClearAllImmutable() { f.do(func() { clear(f.mountPoints.immutable) }) }

// RefuseImmutable gives the root filesystem no immutable attribute.
func (f *Fake) RefuseImmutable() { f.do(func() { f.mountPoints.noAttribute = true }) }

// StartUnit makes a volume's unit active.
func (f *Fake) StartUnit(name string, unit VolumeUnit) {
	f.do(func() { f.mountPoints.units[name] = unit })
}

// UnitActive reports whether a volume's unit has been started, and has not finished stopping.
func (f *Fake) UnitActive(name string) (active bool) {
	f.do(func() { _, active = f.mountPoints.units[name] })
	return active
}

// SetImmutable implements driver.MountPoints.
func (p *Process) SetImmutable(_ context.Context, mount volume.Mount, _ bool) error {
	if p.f.IsImmutable(mount.Directory) {
		return nil
	}
	return p.changeNow("SetImmutable", func(f *Fake) error {
		if f.mountPoints.noAttribute {
			return volume.Errorf(volume.Failed, "operation not supported")
		}
		f.mountPoints.immutable[mount.Directory] = true
		return nil
	})
}

// ClearImmutable implements driver.MountPoints.
func (p *Process) ClearImmutable(_ context.Context, directory string) error {
	if !p.f.IsImmutable(directory) {
		return nil
	}
	return p.changeNow("ClearImmutable", func(f *Fake) error {
		delete(f.mountPoints.immutable, directory)
		return nil
	})
}

// ImmutablePaths implements driver.MountPoints.
func (p *Process) ImmutablePaths() (directories []string, _ error) {
	p.look(func(f *Fake) { directories = slices.Sorted(maps.Keys(f.mountPoints.immutable)) })
	return directories, nil
}

// StopVolumeUnit implements driver.VolumeUnits.
func (p *Process) StopVolumeUnit(ctx context.Context, name string) error {
	var unit VolumeUnit
	var active bool
	p.look(func(f *Fake) { unit, active = f.mountPoints.units[name] })
	if !active {
		return nil
	}
	err := blocking.Sleep(ctx, commandTime+unit.StopTime)
	if err != nil {
		return err
	}
	return p.changeNow("StopVolumeUnit", func(f *Fake) error {
		delete(f.mountPoints.units, name)
		return nil
	})
}

// MountUnitRequires implements driver.VolumeUnits.
func (p *Process) MountUnitRequires(_ context.Context, name string) (required bool, _ error) {
	p.look(func(f *Fake) { required = f.mountPoints.units[name].MountUnit })
	return required, nil
}
