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
	wwid          string        // what the disk should be; a rescan replaces the WWID that the kernel shows
	bytes         atomic.Uint64 // the count when the target last confirmed the WWID, or the path was last down
	isAnotherDisk atomic.Bool   // by the target's last answer
}

// newWriteMark counts all of a running disk's earlier writes as unconfirmed.
// Those of a disk that is out of use are left out, since the previous lund or guard has dealt with them.
func (d *Disks) newWriteMark(disk host.Disk) *writeMark {
	mark := &writeMark{wwid: cmp.Or(disk.MapWWID, disk.WWID)}
	if disk.State != host.DiskRunning {
		mark.bytes.Store(d.bytesWritten(disk))
	}
	return mark
}

func (d *Disks) bytesWritten(disk host.Disk) uint64 {
	return iostats.BytesWrittenOrDiscarded(d.sys, disk.Name)
}

// writeMarkOf returns nil for a disk that udev has not finished with, which nothing writes to yet, and for one with no WWID.
func (d *Disks) writeMarkOf(disk host.Disk) *writeMark {
	known, ok := d.known.get(disk.Session, disk.LUN)
	if !ok || known.instance != disk.Instance || known.writes.wwid == "" {
		return nil
	}
	return known.writes
}

// noteIdentity takes the count from before the INQUIRY, since the answer says nothing of later writes.
func (d *Disks) noteIdentity(disk host.Disk, identity host.Identity, writtenBefore uint64) {
	mark := d.writeMarkOf(disk)
	if mark == nil {
		return
	}
	mark.isAnotherDisk.Store(identity.WWID != mark.wwid)
	if identity.WWID == mark.wwid {
		mark.bytes.Store(writtenBefore)
	}
}

// accountForWrites sets a disk's MisdirectedBytes. It moves the mark while the path is down,
// so that a swap in an outage raises no false alarm.
func (d *Disks) accountForWrites(disk *host.Disk) {
	mark := d.writeMarkOf(*disk)
	if mark == nil {
		return
	}
	wasRenamed := disk.WWID != "" && disk.WWID != mark.wwid
	switch {
	case wasRenamed || mark.isAnotherDisk.Load():
		written := d.bytesWritten(*disk)
		disk.MisdirectedBytes = written - min(written, mark.bytes.Load())
	case disk.State == host.DiskWaiting:
		mark.bytes.Store(d.bytesWritten(*disk))
	}
}
