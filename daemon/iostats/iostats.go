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

	discardSectors = 13
)

type stat [discardSectors + 1]uint64

func readStat(sys, device string) (columns stat, found bool) {
	words := strings.Fields(sysfs.Text(sys, "class/block", device, "stat"))
	if device == "" || len(words) <= inFlight {
		return columns, false
	}
	for i := range min(len(words), len(columns)) {
		columns[i], _ = strconv.ParseUint(words[i], 10, 64) // the kernel writes only numbers
	}
	return columns, true
}

// BytesWrittenOrDiscarded is 0 for a block device that has gone.
func BytesWrittenOrDiscarded(sys, device string) uint64 {
	columns, _ := readStat(sys, device)
	return (columns[writeSectors] + columns[discardSectors]) * sysfs.SectorSize
}

func (r Reader) countersOf(device string) (volume.IOCounters, bool) {
	columns, found := readStat(r.Sys, device)
	if !found {
		return volume.IOCounters{}, false
	}
	milliseconds := func(i int) time.Duration { return time.Duration(columns[i]) * time.Millisecond }
	failed, _ := strconv.ParseUint(sysfs.Text(r.Sys, "class/block", device, "device/ioerr_cnt"), 0, 64) // only a SCSI disk has it
	return volume.IOCounters{
		Reads: columns[reads], ReadBytes: columns[readSectors] * sysfs.SectorSize, ReadTime: milliseconds(readTicks),
		Writes: columns[writes], WriteBytes: columns[writeSectors] * sysfs.SectorSize, WriteTime: milliseconds(writeTicks),
		InFlight: columns[inFlight], Errors: failed,
	}, true
}
