package scsi

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/host"
)

// WriteProtected implements driver.Disks.
func (d *Disks) WriteProtected(ctx context.Context, disk host.Disk) (bool, error) {
	return onDisk(ctx, d, fmt.Sprint("mode sense ", disk.Instance), disk, readWriteProtection)
}

// readWriteProtection sends the MODE SENSE that the kernel sends at a scan, which every target has therefore met.
func readWriteProtection(dev device) (bool, error) {
	const modeSense6, allPages, headerSize, writeProtectBit = 0x1a, 0x3f, 4, 0x80
	header, err := ask(dev, []byte{modeSense6, 0, allPages, 0, headerSize, 0}, headerSize)
	if err != nil {
		return false, err
	}
	if len(header) < headerSize {
		return false, errors.New("the target's MODE SENSE data is cut short")
	}
	return header[2]&writeProtectBit != 0, nil
}

// Registrants implements driver.Reservations.
func (d *Disks) Registrants(ctx context.Context, disk host.Disk) ([]host.Registrant, error) {
	return onNexus(ctx, d, disk, readRegistrants)
}

// readRegistrants parses the descriptors of READ FULL STATUS (SPC-4, 6.15.5).
func readRegistrants(dev device) (registrants []host.Registrant, _ error) {
	const readFullStatus, largestReply, fixedSize = 3, 0xfff8, 24
	data, err := reserveIn(dev, readFullStatus, largestReply)
	if err != nil {
		return nil, err
	}
	list, err := listed(data)
	if err != nil {
		return nil, err
	}
	for len(list) > 0 {
		if len(list) < fixedSize {
			return nil, errShort
		}
		end := fixedSize + uint64(be.Uint32(list[20:]))
		if end > uint64(len(list)) {
			return nil, errShort
		}
		registrants = append(registrants, host.Registrant{Initiator: iscsiName(list[fixedSize:end]), Holds: list[12]&1 != 0})
		list = list[end:]
	}
	return registrants, nil
}

// iscsiName returns the initiator name in a TransportID, or "" for another transport.
func iscsiName(transportID []byte) string {
	const headerSize, protocolISCSI = 4, 5
	if len(transportID) < headerSize || transportID[0]&0x0f != protocolISCSI {
		return ""
	}
	name, _, _ := strings.Cut(unix.ByteSliceToString(transportID[headerSize:]), ",i,0x") // the ISID may follow
	return name
}
