package service

import (
	"context"
	"time"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Backend does the work. Its errors carry a volume.Kind.
type Backend struct {
	Engine    Engine
	Prober    Prober
	Inventory Inventory
	Surveyor  Surveyor
	Drains    Drains
	// ReadIO never blocks, and reports whether the volume has a device.
	ReadIO func(volume.Status) (volume.IO, bool)
}

// Engine has the volumes.
type Engine interface {
	// Defaults are the values of the options that a caller leaves out. Wait.Timeout is every
	// call's default timeout.
	Defaults() volume.Defaults
	Attach(ctx context.Context, spec volume.Spec, wait volume.Wait) (volume.Status, error)
	Detach(ctx context.Context, name string, options volume.Detach) error
	Update(ctx context.Context, name string, change volume.Change) error
	// Repair takes "" for every volume.
	Repair(name string) error
	Resize(ctx context.Context, name string, timeout time.Duration) (uint64, error)
	Mount(ctx context.Context, name string, mount volume.Mount, timeout time.Duration) error
	// Unmount succeeds for a directory that it does not know.
	Unmount(ctx context.Context, directory string, options volume.Unmount) error
	Adopt(ctx context.Context, adoption volume.Adoption) (volume.Status, error)
	PreviewAdopt(adoption volume.Adoption) (changes []string, err error)
	Recover(ctx context.Context, name string, timeout time.Duration) (recovered bool, err error)
	Trim(ctx context.Context, name string, timeout time.Duration) (bytes uint64, err error)
	// Volumes is sorted by name, and never blocks.
	Volumes() []volume.Status
	Volume(name string) (volume.Status, bool)
	// Record is nil for a name that has none.
	Record(name string) *records.Record
	HostID() string
}

// Prober works on LUNs that are not volumes. Their specs have no name, and say only how to reach them.
type Prober interface {
	Fence(ctx context.Context, luns []volume.Spec, options volume.Fence) error
	Release(ctx context.Context, lun volume.Spec, timeout time.Duration) error
	// Qualify reports a failed check as a finding, not as an error.
	Qualify(ctx context.Context, lun volume.Spec, timeout time.Duration) ([]volume.Finding, error)
	PreviewFence(ctx context.Context, luns []volume.Spec, options volume.Fence) ([]string, error)
	PreviewRelease(ctx context.Context, lun volume.Spec, timeout time.Duration) ([]string, error)
}

// Inventory knows what is on the host.
type Inventory interface {
	Adoptable(ctx context.Context, timeout time.Duration) ([]volume.Adoptable, error)
	Leaks(ctx context.Context, timeout time.Duration) ([]volume.Leak, error)
	RemoveLeaks(ctx context.Context, ids []string, timeout time.Duration) (removed []string, err error)
}

// Surveyor asks an array what it offers.
type Surveyor interface {
	Discover(ctx context.Context, d volume.Discovery) ([]volume.Target, error)
	LUNs(ctx context.Context, target volume.Spec, timeout time.Duration) ([]volume.OfferedLUN, error)
	Size(ctx context.Context, status volume.Status, timeout time.Duration) (uint64, error)
}

// Drains keeps paths out of use for planned work.
type Drains interface {
	List() volume.Drains
	Drain(ctx context.Context, d volume.Drain, timeout time.Duration) error
	Undrain(ctx context.Context, d volume.Drain, timeout time.Duration) error
	PreviewDrain(ctx context.Context, d volume.Drain) ([]string, error)
	PreviewUndrain(d volume.Drain) []string
}
