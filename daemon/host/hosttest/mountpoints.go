package hosttest

import (
	"context"
	"maps"
	"slices"

	"github.com/lund-storage/lund/daemon/volume"
)

// mountPointState is the immutable attributes of mount points.
type mountPointState struct {
	immutable   map[string]bool // by directory
	noAttribute bool
}

// reset keeps everything: the attribute is on disk.
func (*mountPointState) reset() {}

// IsImmutable reports whether a mount point has lund's immutable attribute.
func (f *Fake) IsImmutable(directory string) (immutable bool) {
	f.do(func() { immutable = f.mountPoints.immutable[directory] })
	return immutable
}

// ClearAllImmutable leaves the mount points as a lund that never set the immutable attribute would have.
func (f *Fake) ClearAllImmutable() { f.do(func() { clear(f.mountPoints.immutable) }) }

// RefuseImmutable gives the root filesystem no immutable attribute.
func (f *Fake) RefuseImmutable() { f.do(func() { f.mountPoints.noAttribute = true }) }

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
