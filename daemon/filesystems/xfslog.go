package filesystems

import (
	"encoding/binary"

	"github.com/lund-storage/lund/daemon/directio"
)

// The XFS log is a ring of 512-byte sectors. Each is stamped with its cycle, the number of the pass
// around the ring in which it was written, so the head is where the cycle drops. A clean unmount
// leaves an unmount record just before the head. Anything else there makes the log dirty, also the
// dummy records with which the kernel "covers" an idle log.
const (
	xfsLogSector      = 512
	xfsLogRecordMagic = 0xfeedbabe

	// An unmount record is padded to the log's stripe unit, which is at most 256 KiB, and has up
	// to 8 sectors of headers.
	xfsMaxRecordSectors = 256<<10/xfsLogSector + 8
)

// logIsClean reports whether the log ends in an unmount record, as the kernel's xlog_find_tail does.
//
// A crash can leave gaps among the last writes, and the search may then stop at any of them. That
// needs no care here: an unmount record is written alone, after all earlier writes have completed,
// so it can precede a gap only if no later record has reached the disk whole and in order.
func (x xfsDisk) logIsClean() (bool, error) {
	cycle, err := x.logCycle(0)
	if err != nil {
		return false, err
	}
	if cycle == 0 {
		return true, nil // the log was zeroed, and has not been written since
	}
	head, err := x.logHead(cycle)
	if err != nil {
		return false, err
	}
	recent, err := x.readLogBefore(head, min(xfsMaxRecordSectors, x.logSectors()))
	if err != nil {
		return false, err
	}
	for start := len(recent) - xfsLogSector; start >= 0; start -= xfsLogSector {
		if binary.BigEndian.Uint32(recent[start:]) == xfsLogRecordMagic {
			return isUnmountRecord(recent[start:]), nil
		}
	}
	return false, nil
}

// logHead returns the first sector whose cycle is not that of sector 0, or the log's length if there is none.
func (x xfsDisk) logHead(firstCycle uint32) (int64, error) {
	written, head := int64(0), x.logSectors()
	for head-written > 1 {
		middle := (written + head) / 2
		cycle, err := x.logCycle(middle)
		if err != nil {
			return 0, err
		}
		if cycle == firstCycle {
			written = middle
		} else {
			head = middle
		}
	}
	return head, nil
}

// logCycle returns a sector's cycle: its first word, or its second if the first is a record's magic.
func (x xfsDisk) logCycle(sector int64) (uint32, error) {
	data, err := x.readLog(sector, 1)
	if err != nil {
		return 0, err
	}
	first := binary.BigEndian.Uint32(data)
	if first == xfsLogRecordMagic {
		return binary.BigEndian.Uint32(data[4:]), nil
	}
	return first, nil
}

// readLogBefore reads the sectors that precede end, going back over the start of the ring if need be.
func (x xfsDisk) readLogBefore(end, count int64) ([]byte, error) {
	if count <= end {
		return x.readLog(end-count, count)
	}
	wrapped := count - end
	older, err := x.readLog(x.logSectors()-wrapped, wrapped)
	if err != nil {
		return nil, err
	}
	newer, err := x.readLog(0, end)
	if err != nil {
		return nil, err
	}
	return append(older, newer...), nil
}

func (x xfsDisk) readLog(sector, count int64) ([]byte, error) {
	return directio.Read(x.disk, x.blockOffset(x.logStart)+sector*xfsLogSector, count*xfsLogSector)
}

func (x xfsDisk) logSectors() int64 { return x.logBlocks * x.blockSize / xfsLogSector }

// isUnmountRecord reports whether data, which starts with a record's header, is one whole unmount record.
func isUnmountRecord(data []byte) bool {
	const (
		version2       = 0x2      // XLOG_VERSION_2
		bytesPerHeader = 32 << 10 // XLOG_HEADER_CYCLE_SIZE
		operationFlags = 9        // the offset of oh_flags in xlog_op_header
		unmountFlag    = 0x20     // XLOG_UNMOUNT_TRANS
	)
	be := binary.BigEndian
	version := be.Uint32(data[8:])             // h_version
	length := int64(be.Uint32(data[12:]))      // h_len
	operations := be.Uint32(data[40:])         // h_num_logops
	bufferSize := int64(be.Uint32(data[320:])) // h_size

	headerSectors := int64(1)
	if version&version2 != 0 && bufferSize > bytesPerHeader {
		headerSectors = (bufferSize + bytesPerHeader - 1) / bytesPerHeader
	}
	bodySectors := (length + xfsLogSector - 1) / xfsLogSector
	whole := bodySectors > 0 && (headerSectors+bodySectors)*xfsLogSector == int64(len(data))
	if !whole || operations != 1 {
		return false
	}
	return data[headerSectors*xfsLogSector+operationFlags]&unmountFlag != 0
}
