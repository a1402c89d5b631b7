package scsi

import (
	"errors"
	"fmt"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// commandLimit is no shorter because a command that times out sets off the kernel's error
// handling, which stalls the whole session. It outlasts the 10 s in which open-iscsi's
// pings find a dead connection. Callers wait only as long as their context allows.
const commandLimit = 15 * time.Second

// sgHeader is struct sg_io_hdr of <scsi/sg.h>.
type sgHeader struct {
	interfaceID  int32
	direction    int32
	cdbSize      uint8
	senseRoom    uint8
	_            uint16
	dataSize     uint32
	data         *byte
	cdb          *byte
	sense        *byte
	milliseconds uint32
	_            [2]uint32
	_            uintptr
	status       uint8
	_            [2]uint8
	senseSize    uint8
	hostStatus   uint16
	_            uint16
	residue      int32
	_            [2]uint32
}

// sgDevice is an open disk.
type sgDevice int

func openDevice(name string) (device, error) {
	// Read-only, since udev probes a disk anew whenever a writer closes it.
	fd, err := unix.Open("/dev/"+name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if sysfs.Gone(err) {
		return nil, errShut
	} else if err != nil {
		return nil, fmt.Errorf("cannot open /dev/%s: %w", name, err)
	}
	return sgDevice(fd), nil
}

func (d sgDevice) close() { sysfs.Close(int(d)) }

const noData, toDevice, fromDevice = -1, -2, -3

func (d sgDevice) command(cdb []byte, size int) ([]byte, error) {
	return d.exchange(cdb, fromDevice, make([]byte, size))
}

func (d sgDevice) send(cdb, data []byte) error {
	_, err := d.exchange(cdb, toDevice, data)
	return err
}

func (d sgDevice) exchange(cdb []byte, direction int32, data []byte) ([]byte, error) {
	const sgIO = 0x2285
	size, senseData := len(data), make([]byte, 96)
	header := &sgHeader{
		interfaceID:  'S',
		direction:    noData,
		cdbSize:      uint8(len(cdb)),
		cdb:          &cdb[0],
		senseRoom:    uint8(len(senseData)),
		sense:        &senseData[0],
		milliseconds: uint32(commandLimit.Milliseconds()),
	}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(header.cdb)
	pinner.Pin(header.sense)
	if size > 0 {
		header.direction, header.dataSize, header.data = direction, uint32(size), &data[0]
		pinner.Pin(header.data)
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(d), sgIO, uintptr(unsafe.Pointer(header))); errno != 0 {
		return nil, volume.Errorf(volume.Unreachable, "cannot send a command to the disk: %w", errno)
	}
	if err := header.failure(senseData); err != nil {
		return nil, err
	}
	return data[:size-min(max(int(header.residue), 0), size)], nil
}

// failure looks at the target's status first: the kernel may add one of its own to a refusal.
func (h *sgHeader) failure(senseData []byte) error {
	const checkCondition, reservationConflict = 0x02, 0x18
	switch {
	case h.status == reservationConflict:
		return host.ErrConflict
	case h.status == checkCondition:
		if s := parseSense(senseData[:min(int(h.senseSize), len(senseData))]); s.key != keyRecovered {
			return s
		}
	case h.hostStatus != 0:
		return volume.Errorf(volume.Unreachable, "the target did not answer a command, since %s; check the network and the array", transportCause(h.hostStatus))
	case h.status != 0:
		return errors.New("the target is too busy to take a command; check the array's load")
	}
	return nil
}

// transportCause puts the kernel's DID_ codes into words.
func transportCause(hostStatus uint16) string {
	const noConnect, timeOut, transportDisrupted, transportFailfast = 0x01, 0x03, 0x0e, 0x0f
	switch hostStatus {
	case noConnect, transportDisrupted, transportFailfast:
		return "the connection was lost"
	case timeOut:
		return "it timed out"
	}
	return "the kernel aborted it"
}
