package linux

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/scsi"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/udevhold"
)

// ScanPath implements driver.Disks.
func (h *Host) ScanPath(ctx context.Context, session host.Session, lun uint64, knownWWID string) error {
	number, ok := sysfs.SessionHost("/sys", session.ID)
	target, err := strconv.Atoi(sysfs.Text(sysfs.SessionDir("/sys", session.ID), "target_id"))
	if !ok || err != nil {
		return h.Scan(ctx, session, lun, knownWWID) // which says what has become of the session
	}
	// The kernel finishes a scan that was given up, so the holds must outlast ctx.
	return h.scans.Do(ctx, fmt.Sprint(session.ID, " ", lun), func() error {
		for _, spelling := range scsi.Spellings(lun) {
			scanned, err := h.holds.Expect(udevhold.Path{Session: session.ID, Host: number, Target: target, LUN: spelling})
			if err != nil {
				return err
			}
			defer scanned()
		}
		return h.Scan(context.WithoutCancel(ctx), session, lun, knownWWID)
	})
}

// Disk implements driver.Disks.
func (h *Host) Disk(session host.Session, lun uint64) (*host.Disk, error) {
	disk, err := h.Disks.Disk(session, lun)
	if disk != nil {
		disk.HeldFromUdev = slices.ContainsFunc(scsi.Spellings(lun), func(n uint64) bool { return h.holds.Held(session.ID, n, disk.Instance) })
	}
	return disk, err
}

// ReleaseToUdev implements driver.Disks.
func (h *Host) ReleaseToUdev(disk host.Disk) error {
	for _, spelling := range scsi.Spellings(disk.LUN) {
		if err := h.holds.Release(disk.Session, spelling, disk.Instance, disk.WWID); err != nil {
			return err
		}
	}
	return nil
}

// IsPath implements failfast.Machine.
func (h *Host) IsPath(disk host.Disk) bool { return h.holds.IsPath(disk.Session, disk.LUN) }

// RestoreTimers gives the sessions their recovery_tmo back, for when lund is not coming back.
func (h *Host) RestoreTimers() {
	err := h.timers.RestoreAll()
	if err != nil {
		h.log.Warn("cannot give a session its recovery_tmo back", "error", err)
	}
}

// FailPath implements driver.Maps.
//
// A session that does not fail fast keeps its I/O while it is down, and would send it to whatever
// disk is there on its return. Only deleting the disk takes that I/O back into the map.
func (h *Host) FailPath(ctx context.Context, disk host.Disk) error {
	sessionKeepsIO := h.HasRideOut(disk.MapWWID) && !h.timers.FailsFast(disk.Session) && h.Blocked(ctx, disk)
	if !sessionKeepsIO {
		return h.Maps.FailPath(ctx, disk)
	}
	h.FailPathInKernel(ctx, disk)
	// A map that nobody has open has no I/O, and multipathd would remove it with its last disk.
	if h.MapIsClosed(disk.MapWWID) {
		return h.Maps.FailPath(ctx, disk)
	}
	h.log.Info("deleting a disk whose session is down, so that its I/O waits in the map", "disk", disk.Name, "wwid", disk.MapWWID)
	return h.Delete(ctx, disk)
}

// SetRunning implements driver.Disks.
func (h *Host) SetRunning(ctx context.Context, disk host.Disk) error {
	return h.SetPathRunning(ctx, h.Disks, disk)
}

// RemoveDisk implements driver.Disks.
func (h *Host) RemoveDisk(ctx context.Context, disk host.Disk) error {
	h.DropPath(ctx, disk)
	return h.deleteDisk(ctx, disk)
}

// DeleteDisks implements driver.Disks.
func (h *Host) DeleteDisks(ctx context.Context, disks []host.Disk) error {
	errs := make([]error, len(disks))
	var group sync.WaitGroup
	for i, disk := range disks {
		group.Go(func() { errs[i] = h.deleteDisk(ctx, disk) })
	}
	group.Wait()
	return errors.Join(errs...)
}

func (h *Host) deleteDisk(ctx context.Context, disk host.Disk) error {
	err := h.Delete(ctx, disk)
	// The event would do this too, but maybe only after the detach has returned.
	for _, spelling := range scsi.Spellings(disk.LUN) {
		h.holds.Prune(disk.Session, spelling)
	}
	return err
}

// DropUdevHold implements driver.Disks.
func (h *Host) DropUdevHold(disk host.Disk) {
	for _, spelling := range scsi.Spellings(disk.LUN) {
		h.holds.Forget(disk.Session, spelling)
	}
}

// pruneDisks lets go of what was kept for a disk that has gone.
func (h *Host) pruneDisks(event host.Event) {
	switch event.Kind {
	case host.DiskChanged:
		h.holds.Prune(event.Session, event.LUN)
		h.Prune(event.Session, event.LUN)
	case host.Lost:
		h.holds.PruneAll()
	}
}
