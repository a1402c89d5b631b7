package hosttest

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
)

// mountPointState is the fake's immutable attributes, lund-volume@ units and writable filesystems.
type mountPointState struct {
	sealed      map[string]bool // by directory; outlasts a reboot
	noAttribute bool
	units       map[string]VolumeUnit // the active ones, by volume
	superblocks map[string]superblock // by device
}

// VolumeUnit is an active lund-volume@ unit.
type VolumeUnit struct {
	StopTime  time.Duration // that the services which require it need
	MountUnit bool          // a .mount unit requires it
}

// IsSealed reports whether a mount point has lund's immutable attribute.
func (f *Fake) IsSealed(directory string) (sealed bool) {
	f.do(func() { sealed = f.sealed[directory] })
	return sealed
}

// DropSeals leaves the mount points as a lund that knew no seals would have.
func (f *Fake) DropSeals() { f.do(func() { clear(f.sealed) }) }

// RefuseSeals gives the root filesystem no immutable attribute.
func (f *Fake) RefuseSeals() { f.do(func() { f.noAttribute = true }) }

// StartUnit makes a volume's unit active.
func (f *Fake) StartUnit(name string, unit VolumeUnit) {
	f.do(func() {
		if f.units == nil {
			f.units = map[string]VolumeUnit{}
		}
		f.units[name] = unit
	})
}

// UnitActive reports whether a volume's unit has been started, and has not finished stopping.
func (f *Fake) UnitActive(name string) (active bool) {
	f.do(func() { _, active = f.units[name] })
	return active
}

// SetImmutable implements driver.Machine.
func (p *Process) SetImmutable(_ context.Context, mount volume.Mount, _ bool) error {
	if p.f.IsSealed(mount.Directory) {
		return nil
	}
	return p.changeNow("SetImmutable", func(f *Fake) error {
		if f.noAttribute {
			return volume.Errorf(volume.Failed, "operation not supported")
		}
		if f.sealed == nil {
			f.sealed = map[string]bool{}
		}
		f.sealed[mount.Directory] = true
		return nil
	})
}

// ClearImmutable implements driver.Machine.
func (p *Process) ClearImmutable(_ context.Context, directory string) error {
	if !p.f.IsSealed(directory) {
		return nil
	}
	return p.changeNow("ClearImmutable", func(f *Fake) error {
		delete(f.sealed, directory)
		return nil
	})
}

// ImmutablePaths implements driver.Machine.
func (p *Process) ImmutablePaths() (directories []string, _ error) {
	p.look(func(f *Fake) { directories = slices.Sorted(maps.Keys(f.sealed)) })
	return directories, nil
}

// StopVolumeUnit implements driver.Machine.
func (p *Process) StopVolumeUnit(ctx context.Context, name string) error {
	var unit VolumeUnit
	var active bool
	p.look(func(f *Fake) { unit, active = f.units[name] })
	if !active {
		return nil
	}
	err := sleep(ctx, commandTime+unit.StopTime)
	if err != nil {
		return err
	}
	return p.changeNow("StopVolumeUnit", func(f *Fake) error {
		delete(f.units, name)
		return nil
	})
}

// MountUnitRequires implements driver.Machine.
func (p *Process) MountUnitRequires(_ context.Context, name string) (required bool, _ error) {
	p.look(func(f *Fake) { required = f.units[name].MountUnit })
	return required, nil
}
