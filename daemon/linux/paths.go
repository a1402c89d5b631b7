package linux

import (
	"context"
	"strconv"

	"github.com/lund-storage/lund/daemon/hints"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/scsi"
	"github.com/lund-storage/lund/daemon/sysfs"
)

// ScanPath implements host.Disks.
func (h *Host) ScanPath(ctx context.Context, session host.Session, lun uint64) error {
	number, ok := sysfs.SessionHost("/sys", session.ID)
	target, err := strconv.Atoi(sysfs.Text(sysfs.SessionDir("/sys", session.ID), "target_id"))
	if !ok || err != nil {
		return h.Scan(ctx, session, lun)
	}
	for _, spelling := range scsi.Spellings(lun) {
		scanned := h.hints.Expect(hints.Path{Session: session.ID, Host: number, Target: target, LUN: spelling})
		defer func() { scanned(h.wwidAt(session.ID, lun)) }()
	}
	return h.Scan(ctx, session, lun)
}

func (h *Host) wwidAt(session int, lun uint64) string {
	if disk, _ := h.Disk(host.Session{ID: session}, lun); disk != nil {
		return disk.WWID
	}
	return ""
}

// RemoveDisk implements host.Disks.
func (h *Host) RemoveDisk(ctx context.Context, disk host.Disk) error {
	h.DropPath(ctx, disk)
	err := h.Delete(ctx, disk)
	// The event would do this too, but maybe only after the detach has returned.
	for _, spelling := range scsi.Spellings(disk.LUN) {
		h.updateHints(host.Event{Kind: host.DiskChanged, Session: disk.Session, LUN: spelling})
	}
	return err
}

// Disown implements host.Disks.
func (h *Host) Disown(disk host.Disk) {
	for _, spelling := range scsi.Spellings(disk.LUN) {
		h.hints.Forget(disk.Session, spelling)
	}
}

func (h *Host) updateHints(event host.Event) {
	switch event.Kind {
	case host.DiskChanged:
		h.hints.Notice(event.Session, event.LUN, func() string { return h.wwidAt(event.Session, event.LUN) })
	case host.Lost:
		h.hints.PruneAll()
	}
}
