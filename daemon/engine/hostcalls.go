package engine

import (
	"context"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
)

// The calls that concern no volume need no worker.

// Fence evicts the holder of some LUNs, and leaves them parked.
func (e *Engine) Fence(ctx context.Context, luns []volume.Spec, options volume.Fence) error {
	return e.prober.Fence(ctx, luns, options)
}

// Release frees a parked LUN for other software.
func (e *Engine) Release(ctx context.Context, lun volume.Spec, timeout time.Duration) error {
	return e.prober.Release(ctx, lun, timeout)
}

// Qualify tests whether an array can fence.
func (e *Engine) Qualify(ctx context.Context, lun volume.Spec, timeout time.Duration) ([]volume.Finding, error) {
	return e.prober.Qualify(ctx, lun, timeout)
}

// Leaks lists what no volume has and nothing uses.
func (e *Engine) Leaks(ctx context.Context, timeout time.Duration) ([]volume.Leak, error) {
	return e.inventory.Leaks(ctx, timeout)
}

// Adoptable lists the iSCSI disks on sessions that lund did not make.
func (e *Engine) Adoptable(ctx context.Context, timeout time.Duration) ([]volume.Adoptable, error) {
	return e.inventory.Adoptable(ctx, e.currentSettings(), timeout)
}

// RemoveLeaks removes the named leaks.
func (e *Engine) RemoveLeaks(ctx context.Context, ids []string, timeout time.Duration) ([]string, error) {
	return e.inventory.RemoveLeaks(ctx, ids, timeout)
}

// Discover lists the targets that a portal offers.
func (e *Engine) Discover(ctx context.Context, d volume.Discovery) ([]volume.Target, error) {
	return e.luns.Sessions.DiscoverForCaller(ctx, d, e.currentSettings())
}
