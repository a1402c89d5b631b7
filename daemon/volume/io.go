package volume

import "time"

// IOCounters are the kernel's counts for one block device, since the device was made.
type IOCounters struct {
	Reads, Writes         uint64
	ReadBytes, WriteBytes uint64
	// ReadTime and WriteTime are the sums of the latencies of those requests.
	ReadTime, WriteTime time.Duration
	InFlight            uint64
	Errors              uint64 // SCSI commands of any kind that have failed
}

// IO is the counters of a volume's device, and of the disks of its paths.
type IO struct {
	Volume string
	Total  IOCounters // Errors is the sum of the paths'
	Paths  []PathIO
}

// PathIO is the counters of one path.
type PathIO struct {
	Path     PathStatus
	Counters IOCounters
}
