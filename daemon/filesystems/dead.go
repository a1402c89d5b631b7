package filesystems

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// FailureOf implements driver.Mounter. The mount table is no witness: recent kernels leave an
// ext4 whose journal has aborted listed as writable.
func (f *Filesystems) FailureOf(ctx context.Context, m host.Mounted, thorough bool) (string, error) {
	return blocking.Call(ctx, &f.kernel, fmt.Sprint("check ", m.ID), func() (string, error) {
		var stat unix.Stat_t
		err := unix.Lstat(m.Directory, &stat)
		if err == nil && m.FS == volume.Ext4 && !m.ReadOnly && (f.journalIsSuspect(m.Device) || thorough) {
			// This changes nothing, but must open a journal transaction to find that out. The
			// commit that follows could kill an idle filesystem in an outage, hence the restraint.
			err = unix.Lremovexattr(m.Directory, "trusted.lund.absent")
		}
		if err == nil && m.FS == volume.Btrfs && !m.ReadOnly {
			err = btrfsFailure(m)
		}
		switch {
		case errors.Is(err, unix.EROFS):
			return "the filesystem has gone read-only after an error", nil
		case errors.Is(err, unix.EIO):
			return "the filesystem has shut down after an error", nil
		}
		return "", nil
	})
}

// ioCounters are the kernel's counts for one device.
type ioCounters struct {
	writes string // completed, with or without success
	errors uint64 // SCSI commands of any kind that have failed on its disks
}

// journalIsSuspect reports whether a write may have failed since the last call. ext4 counts an
// error only once something uses the aborted journal, so the disks' own counts have to stand in.
func (f *Filesystems) journalIsSuspect(device string) bool {
	now := ioCounters{writes: f.writesOf(device), errors: f.failedCommandsUnder(device)}
	f.mu.Lock()
	earlier := f.counters[device]
	f.counters[device] = now
	f.mu.Unlock()
	mayHaveFailed := now.writes != earlier.writes && now.errors != earlier.errors
	return mayHaveFailed || sysfs.Number(f.sys, "fs/ext4", device, "errors_count") > 0
}

func (f *Filesystems) writesOf(device string) string {
	const writesColumn = 4
	columns := strings.Fields(sysfs.Text(f.sys, "class/block", device, "stat"))
	if len(columns) <= writesColumn {
		return ""
	}
	return columns[writesColumn]
}

func (f *Filesystems) failedCommandsUnder(device string) uint64 {
	count, _ := strconv.ParseUint(sysfs.Text(f.sys, "class/block", device, "device/ioerr_cnt"), 0, 64) // only a SCSI disk has it
	below, _ := sysfs.List(f.sys, "class/block", device, "slaves")
	for _, name := range below {
		count += f.failedCommandsUnder(name)
	}
	return count
}
