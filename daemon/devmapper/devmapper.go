// Package devmapper speaks to the kernel's device-mapper. Devices are named by UUID, which,
// unlike a name or a number, never passes to another device.
package devmapper

import (
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/sysfs"
)

// MapPrefix comes before the WWID in the UUID of a multipath map.
const MapPrefix = "mpath-"

// BarrierPrefix comes before the WWID in the name and the UUID of an exclusive volume's write barrier.
const BarrierPrefix = "lund-"

// MappingPrefix begins the name of a decrypted device of lund's.
const MappingPrefix = "lund-luks-"

// LVMPrefix comes before the UUIDs of the volume group and of the logical volume, in the UUID of one of LVM's devices.
const LVMPrefix = "LVM-"

var mappingUUID = regexp.MustCompile(`^CRYPT-LUKS[12]-[0-9a-fA-F]{32}-` + MappingPrefix)

// IsMapping reports whether a UUID is one that cryptsetup gives to a decrypted device of lund's.
func IsMapping(uuid string) bool { return mappingUUID.MatchString(uuid) }

var partitionUUID = regexp.MustCompile(`^part[0-9]+-`)

// IsPartition reports whether a UUID is one that kpartx gives to a partition.
func IsPartition(uuid string) bool { return partitionUUID.MatchString(uuid) }

// Partitions returns the UUIDs of the partitions that kpartx has put on a device.
func Partitions(sys string, device Device) []string {
	var uuids []string
	holders, _ := sysfs.List(sys, "block", device.KernelName(), "holders")
	for _, holder := range holders {
		if uuid := sysfs.Text(sys, "block", holder, "dm/uuid"); IsPartition(uuid) {
			uuids = append(uuids, uuid)
		}
	}
	return uuids
}

// Device is a device-mapper device, as far as one with a single target needs describing.
type Device struct {
	Name      string
	Major     uint32
	Minor     uint32
	Opens     int
	ReadOnly  bool
	Suspended bool
	Sectors   uint64
	Type      string // of the first target; empty while no table is live
	Params    string // the first target's status, or its table line
	Announce  bool   // for Swap: udev is to take the device as newly usable
}

// KernelName is the device's name in /dev and /sys/block.
func (d Device) KernelName() string { return fmt.Sprintf("dm-%d", d.Minor) }

// Control is the path of the control device. Its methods return an error for which
// sysfs.Gone holds if there is no such device, or no device-mapper at all.
type Control string

// System is the machine's device-mapper.
const System Control = "/dev/mapper/control"

// Status describes a device, with its target's status.
func (c Control) Status(uuid string) (Device, error) {
	return c.describe(uuid, unix.DM_NOFLUSH_FLAG)
}

// Table describes a device, with its target's table line.
func (c Control) Table(uuid string) (Device, error) {
	return c.describe(uuid, unix.DM_NOFLUSH_FLAG|unix.DM_STATUS_TABLE_FLAG)
}

func (c Control) describe(uuid string, flags uint32) (Device, error) {
	header, data, err := c.call(unix.DM_TABLE_STATUS, uuid, unix.DmIoctl{Flags: flags}, nil)
	if err != nil {
		return Device{}, err
	}
	return parseDevice(header, data), nil
}

func parseDevice(header unix.DmIoctl, data []byte) Device {
	device := Device{
		Name:      unix.ByteSliceToString(header.Name[:]),
		Major:     unix.Major(header.Dev),
		Suspended: header.Flags&unix.DM_SUSPEND_FLAG != 0,
		Minor:     unix.Minor(header.Dev),
		Opens:     int(header.Open_count),
		ReadOnly:  header.Flags&unix.DM_READONLY_FLAG != 0,
	}
	var target unix.DmTargetSpec
	if n, err := binary.Decode(data, binary.NativeEndian, &target); err == nil && header.Target_count > 0 {
		device.Sectors = target.Length
		device.Type = unix.ByteSliceToString(target.Target_type[:])
		device.Params = unix.ByteSliceToString(data[n:])
	}
	return device
}

// Message sends a message to a device's first target.
func (c Control) Message(uuid, text string) error {
	sector := make([]byte, 8)
	_, _, err := c.call(unix.DM_TARGET_MSG, uuid, unix.DmIoctl{}, slices.Concat(sector, []byte(text), []byte{0}))
	return err
}

// Swap replaces a device's table with the one target that table describes. It waits for the
// requests that are in flight, but writes nothing out.
func (c Control) Swap(uuid string, table Device) error {
	target := unix.DmTargetSpec{Length: table.Sectors}
	copy(target.Target_type[:], table.Type)
	spec, err := binary.Append(nil, binary.NativeEndian, target)
	if err != nil {
		return err
	}
	header := unix.DmIoctl{Target_count: 1}
	if table.ReadOnly {
		header.Flags = unix.DM_READONLY_FLAG
	}
	if _, _, err := c.call(unix.DM_TABLE_LOAD, uuid, header, slices.Concat(spec, []byte(table.Params), []byte{0})); err != nil {
		return err
	}
	err = c.resume(uuid, table.Announce)
	if err != nil {
		// Or anybody's next resume would bring the table in.
		_, _, _ = c.call(unix.DM_TABLE_CLEAR, uuid, unix.DmIoctl{}, nil)
	}
	return err
}

// Create makes a device with no table, whose name is its UUID.
func (c Control) Create(uuid string) error {
	var header unix.DmIoctl
	copy(header.Name[:len(header.Name)-1], uuid)
	_, _, err := c.call(unix.DM_DEV_CREATE, uuid, header, nil)
	return err
}

// Resume lets a suspended device go on.
func (c Control) Resume(uuid string) error { return c.resume(uuid, true) }

// resume also swaps in a table that has been loaded.
func (c Control) resume(uuid string, announce bool) error {
	header := unix.DmIoctl{Flags: unix.DM_NOFLUSH_FLAG | unix.DM_SKIP_LOCKFS_FLAG} // and no DM_SUSPEND_FLAG
	if announce {
		// libdevmapper's cookie, with its flags "primary source" and "no library fallback", and no semaphore.
		header.Event_nr = (0x40 | 0x20) << 16
	}
	_, _, err := c.call(unix.DM_DEV_SUSPEND, uuid, header, nil)
	return err
}

// Remove removes a device. If it is open, that fails with EBUSY, or, if deferred, is left
// to its last close.
func (c Control) Remove(uuid string, deferred bool) error {
	var header unix.DmIoctl
	if deferred {
		header.Flags = unix.DM_DEFERRED_REMOVE
	}
	_, _, err := c.call(unix.DM_DEV_REMOVE, uuid, header, nil)
	return err
}

func (c Control) call(request uintptr, uuid string, header unix.DmIoctl, payload []byte) (unix.DmIoctl, []byte, error) {
	// An empty or cut UUID would name some other device.
	if uuid == "" || len(uuid) >= len(header.Uuid) {
		return header, nil, fmt.Errorf("device-mapper cannot have such a UUID: %w", unix.ENXIO)
	}
	fd, err := unix.Open(string(c), unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return header, nil, fmt.Errorf("cannot open %s: %w", c, err)
	}
	defer sysfs.Close(fd)

	header.Version = [3]uint32{unix.DM_VERSION_MAJOR}
	header.Data_start = unix.SizeofDmIoctl
	copy(header.Uuid[:], uuid)
	for size := 4 << 10; size <= 4<<20; size *= 4 {
		buffer := make([]byte, size+len(payload))
		header.Data_size = uint32(len(buffer))
		reply := (*unix.DmIoctl)(unsafe.Pointer(&buffer[0]))
		*reply = header
		copy(buffer[unix.SizeofDmIoctl:], payload)
		errno := unix.EINTR
		for errno == unix.EINTR { // Go's own signals cut a suspend short
			_, _, errno = unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(&buffer[0])))
		}
		if errno != 0 {
			return header, nil, fmt.Errorf("device-mapper: %w", errno)
		}
		if reply.Flags&unix.DM_BUFFER_FULL_FLAG == 0 {
			return *reply, buffer[min(int(reply.Data_start), len(buffer)):], nil
		}
	}
	return header, nil, errors.New("device-mapper's answer is too long")
}
