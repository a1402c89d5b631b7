// Package iostats reads the kernel's I/O counters for a volume and its paths. It reads only when it is
// asked, and never waits for a disk.
package iostats

import (
	"strconv"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// Reader reads the counters of a machine.
type Reader struct {
	Sys string // where sysfs is
	// DeviceOf returns the kernel's name for a volume's device, or "".
	DeviceOf func(name string) string
}

// Read leaves out the paths that have no disk. It reports whether the volume has a device.
func (r Reader) Read(status volume.Status) (volume.IO, bool) {
	total, found := r.countersOf(r.DeviceOf(status.Name))
	total.Errors = 0 // a plain disk's would count twice
	io := volume.IO{Volume: status.Name, Total: total}
	for _, path := range status.Paths {
		counters, hasDisk := r.countersOf(path.Disk)
		if hasDisk {
			io.Paths = append(io.Paths, volume.PathIO{Path: path, Counters: counters})
			io.Total.Errors += counters.Errors
		}
	}
	return io, found
}

// The columns of a block device's stat file. See Documentation/block/stat.rst in Linux.
const (
	reads        = 0
	readSectors  = 2
	readTicks    = 3
	writes       = 4
	writeSectors = 6
	writeTicks   = 7
	inFlight     = 8
)

func (r Reader) countersOf(device string) (volume.IOCounters, bool) {
	columns := strings.Fields(sysfs.Text(r.Sys, "class/block", device, "stat"))
	if device == "" || len(columns) <= inFlight {
		return volume.IOCounters{}, false
	}
	column := func(i int) uint64 {
		n, _ := strconv.ParseUint(columns[i], 10, 64) // the kernel writes only numbers
		return n
	}
	milliseconds := func(i int) time.Duration { return time.Duration(column(i)) * time.Millisecond }
	failed, _ := strconv.ParseUint(sysfs.Text(r.Sys, "class/block", device, "device/ioerr_cnt"), 0, 64) // only a SCSI disk has it
	return volume.IOCounters{
		Reads: column(reads), ReadBytes: column(readSectors) * sysfs.SectorSize, ReadTime: milliseconds(readTicks),
		Writes: column(writes), WriteBytes: column(writeSectors) * sysfs.SectorSize, WriteTime: milliseconds(writeTicks),
		InFlight: column(inFlight), Errors: failed,
	}, true
}
