package scsi

import (
	"cmp"
	"sync/atomic"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/iostats"
)

// An array can put another disk behind a LUN without notice. The kernel's count of the bytes written to a path
// then tells whether any may have gone to that disk. It leaves out the writes that a path refuses while it is down.

// writeMark follows one disk.
type writeMark struct {
	firstWWID     string
	bytes         atomic.Uint64 // the count when the target last confirmed the WWID, or the path was last down
	isAnotherDisk atomic.Bool   // by the target's last answer
}

// newWriteMark leaves out the writes to a disk that is out of use already, which were an earlier process's to report.
func (d *Disks) newWriteMark(disk host.Disk) *writeMark {
	mark := &writeMark{firstWWID: disk.WWID}
	if disk.State != host.DiskRunning {
		mark.bytes.Store(iostats.BytesWritten(d.sys, disk.Name))
	}
	return mark
}

// writeMarkOf also returns the WWID that the disk should have. A rescan replaces the one that the kernel shows.
func (d *Disks) writeMarkOf(disk host.Disk) (_ *writeMark, wwid string) {
	known, ok := d.known.get(disk.Session, disk.LUN)
	if !ok || known.instance != disk.Instance {
		return nil, ""
	}
	return known.writes, cmp.Or(disk.MapWWID, known.writes.firstWWID)
}

func (d *Disks) noteIdentity(disk host.Disk, identity host.Identity) {
	mark, wwid := d.writeMarkOf(disk)
	if mark == nil {
		return
	}
	mark.isAnotherDisk.Store(identity.WWID != wwid)
	if identity.WWID == wwid {
		mark.bytes.Store(iostats.BytesWritten(d.sys, disk.Name))
	}
}

// misdirectedBytes moves the mark while the path is down, so that a swap in an outage raises no false alarm.
func (d *Disks) misdirectedBytes(disk host.Disk) uint64 {
	mark, wwid := d.writeMarkOf(disk)
	if mark == nil {
		return 0
	}
	wasRenamed := disk.WWID != "" && disk.WWID != wwid
	switch {
	case wasRenamed || mark.isAnotherDisk.Load():
		written := iostats.BytesWritten(d.sys, disk.Name)
		return written - min(written, mark.bytes.Load())
	case disk.State == host.DiskWaiting:
		mark.bytes.Store(iostats.BytesWritten(d.sys, disk.Name))
	}
	return 0
}
