package scsi

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	reportLUNs = 0xa0
	// lunEntrySize is the size of the reply's header, and of each LUN in it.
	lunEntrySize = 8
	// shortLUNList holds the whole list of most targets. longLUNList holds every single-level address.
	shortLUNList = 512 * lunEntrySize
	longLUNList  = (1 + 1<<16) * lunEntrySize
)

// ReportLUNs implements driver.Survey.
func (d *Disks) ReportLUNs(ctx context.Context, disk host.Disk) ([]uint64, error) {
	luns, err := onDisk(ctx, d, fmt.Sprint("identify", disk.Instance), disk, listAddresses)
	for i, address := range luns {
		isFlat := address > FlatLUN+volume.MaxPeripheralLUN && address < 2*FlatLUN
		if isFlat {
			luns[i] -= FlatLUN
		}
	}
	slices.Sort(luns)
	return slices.DeleteFunc(luns, func(lun uint64) bool { return lun > volume.MaxLUN }), err
}

// ProductOf implements driver.Survey.
func (d *Disks) ProductOf(disk host.Disk) host.Product {
	dir := d.locate(disk)
	if dir == "" {
		return host.Product{}
	}
	return host.Product{Vendor: sysfs.Text(dir, "vendor"), Model: sysfs.Text(dir, "model")}
}

// listsAddress asks the target whether it has a LUN at this address, as the kernel spells it.
func listsAddress(dev device, address uint64) (bool, error) {
	addresses, err := listAddresses(dev)
	return slices.Contains(addresses, address), err
}

// listAddresses is REPORT LUNS. It leaves out the addresses that have several levels.
func listAddresses(dev device) (addresses []uint64, _ error) {
	reply, size, err := askLUNList(dev, shortLUNList)
	if err == nil && size > shortLUNList {
		reply, size, err = askLUNList(dev, min(size, longLUNList))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot ask the target for its LUNs: %w", err)
	}
	// A single-level address fills the first two bytes of an entry.
	const lowerLevels = 48
	for entry := range slices.Chunk(reply[lunEntrySize:min(size, len(reply))], lunEntrySize) {
		if len(entry) == lunEntrySize && be.Uint64(entry)&(1<<lowerLevels-1) == 0 {
			addresses = append(addresses, be.Uint64(entry)>>lowerLevels)
		}
	}
	return addresses, nil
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
