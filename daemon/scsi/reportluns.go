package scsi

import (
	"errors"
	"fmt"
	"slices"
)

const (
	reportLUNs = 0xa0
	// lunEntrySize is the size of the reply's header, and of each LUN in it.
	lunEntrySize = 8
	// shortLUNList holds the whole list of most targets. longLUNList holds every single-level address.
	shortLUNList = 512 * lunEntrySize
	longLUNList  = (1 + 1<<16) * lunEntrySize
)

// listsAddress asks the target with REPORT LUNS whether it has a LUN at this address, as the kernel spells it.
func listsAddress(dev device, address uint64) (bool, error) {
	reply, size, err := askLUNList(dev, shortLUNList)
	if err == nil && size > shortLUNList {
		reply, size, err = askLUNList(dev, min(size, longLUNList))
	}
	if err != nil {
		return false, fmt.Errorf("cannot ask the target for its LUNs: %w", err)
	}
	// A single-level address fills the first two bytes of an entry.
	wanted := address << 48
	for entry := range slices.Chunk(reply[lunEntrySize:min(size, len(reply))], lunEntrySize) {
		if len(entry) == lunEntrySize && be.Uint64(entry) == wanted {
			return true, nil
		}
	}
	return false, nil
}

// askLUNList returns as much of the reply as fits in room, and the size of all of it.
func askLUNList(dev device, room int) (reply []byte, size int, err error) {
	cdb := make([]byte, 12)
	cdb[0] = reportLUNs
	be.PutUint32(cdb[6:], uint32(room)) //nolint:gosec // at most longLUNList
	reply, err = ask(dev, cdb, room)
	if err != nil {
		return nil, 0, err
	}
	if len(reply) < lunEntrySize {
		return nil, 0, errors.New("the reply to REPORT LUNS is cut short")
	}
	return reply, lunEntrySize + int(be.Uint32(reply)), nil
}
