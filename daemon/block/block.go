// Package block handles block devices whatever is behind them: who uses them, their caches
// and mounts, and the links under which callers find them.
package block

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/devmapper"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/sysfs"
)

// Devices implements driver.Devices.
type Devices struct {
	sys, proc, dev, udevData string

	status   func(uuid string) (devmapper.Device, error)
	numberOf func(path string) string // "MAJOR:MINOR" if path leads to a block device, and with "c" before it for a character device
	unmount  func(path string, flags int) error
	kernel   blocking.Caller
}

var _ driver.Devices = (*Devices)(nil)

// New returns the machine's block devices.
func New() *Devices {
	return &Devices{
		sys: "/sys", proc: "/proc", dev: "/dev", udevData: sysfs.UdevData,
		status: devmapper.System.Status, numberOf: numberOf, unmount: unix.Unmount,
	}
}

func numberOf(path string) string {
	var stat unix.Statx_t
	// Cached attributes will do, and a dead file server would never send fresh ones.
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT, unix.STATX_TYPE, &stat)
	prefix, isDevice := map[uint16]string{unix.S_IFBLK: "", unix.S_IFCHR: "c"}[stat.Mode&unix.S_IFMT]
	if err != nil || !isDevice {
		return ""
	}
	return fmt.Sprintf("%s%d:%d", prefix, stat.Rdev_major, stat.Rdev_minor)
}

func (d *Devices) dir(device string) string { return filepath.Join(d.sys, "class/block", device) }

// DeviceAt implements driver.Inventory.
func (d *Devices) DeviceAt(path string) string {
	number := d.numberOf(path)
	if number == "" {
		return ""
	}
	if link, err := os.Readlink(filepath.Join(d.sys, "dev/block", number)); err == nil {
		return filepath.Base(link)
	}
	return ""
}

// Claimed implements driver.Inventory.
func (d *Devices) Claimed(ctx context.Context, device string) (bool, error) {
	return blocking.Call(ctx, &d.kernel, d.key("claim", device), func() (bool, error) {
		// The claim is checked first, so a disk that is offline still gives its answer.
		fd, err := unix.Open(filepath.Join(d.dev, device), unix.O_RDONLY|unix.O_EXCL|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err == nil {
			sysfs.Close(fd)
		} else if !sysfs.Gone(err) && !errors.Is(err, unix.EBUSY) {
			return false, fmt.Errorf("cannot tell whether %s is in use: %w", device, err)
		}
		return errors.Is(err, unix.EBUSY), nil
	})
}

// member is a device, or another view of its data.
type member struct {
	name    string
	number  string // "MAJOR:MINOR"
	uuid    string // empty unless it is device-mapper's
	holders []string
	// passThrough has the numbers of a disk's sg and bsg devices, by which QEMU may use it.
	passThrough []string
}

// family is some devices and their views, each after the device that it is on.
type family []member

func (f family) hasName(name string) bool {
	return slices.ContainsFunc(f, func(m member) bool { return m.name == name })
}

// byNumber returns the name of a member, or "".
func (f family) byNumber(number string) string {
	for _, m := range f {
		if m.number == number || slices.Contains(m.passThrough, number) {
			return m.name
		}
	}
	return ""
}

// isLayerOfVolume reports whether a UUID is that of a multipath map, a write barrier or a decrypted device of lund's.
func isLayerOfVolume(uuid string) bool {
	return strings.HasPrefix(uuid, devmapper.MapPrefix) || strings.HasPrefix(uuid, devmapper.BarrierPrefix) || devmapper.IsMapping(uuid)
}

// family finds the devices that exist, their partitions, and if asked their multipath maps, write barriers and lund's decrypted devices.
func (d *Devices) family(devices []string, withMaps bool) family {
	var found family
	var add func(name string)
	add = func(name string) {
		if !sysfs.PlainWord(name) || found.hasName(name) {
			return
		}
		dir := d.dir(name)
		m := member{name: name, number: sysfs.Text(dir, "dev"), uuid: d.uuidOf(name)}
		if m.number == "" {
			return
		}
		m.holders, _ = sysfs.List(dir, "holders")
		for _, class := range []string{"device/scsi_generic", "device/bsg"} {
			names, _ := sysfs.List(dir, class)
			for _, name := range names {
				m.passThrough = append(m.passThrough, "c"+sysfs.Text(dir, class, name, "dev"))
			}
		}
		found = append(found, m)
		entries, _ := sysfs.List(dir)
		for _, entry := range entries {
			if strings.HasPrefix(entry, name) && sysfs.Inode(dir, entry, "partition") != 0 {
				add(entry)
			}
		}
		for _, holder := range m.holders {
			uuid := d.uuidOf(holder)
			if devmapper.IsPartition(uuid) || (withMaps && isLayerOfVolume(uuid)) {
				add(holder)
			}
		}
	}
	for _, device := range devices {
		add(device)
	}
	return found
}

// each opens a device and its partitions, from the top down.
func (d *Devices) each(device string, use func(fd int) error) error {
	for _, m := range slices.Backward(d.family([]string{device}, false)) {
		// Read-only, since udev probes a device anew whenever a writer closes it.
		fd, err := unix.Open(filepath.Join(d.dev, m.name), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err == nil {
			err = use(fd)
			sysfs.Close(fd)
		}
		// An offline disk fails to open just as one that is gone does.
		if err != nil && sysfs.Inode(d.dir(m.name)) != 0 {
			return fmt.Errorf("%s: %w", m.name, err)
		}
	}
	return nil
}

// key names a device for the blocking.Caller, so that a stuck call does not hold up its successor.
func (d *Devices) key(action, device string) string {
	return fmt.Sprint(action, " ", device, " ", sysfs.Inode(d.dir(device)))
}

// Flush implements driver.Devices.
func (d *Devices) Flush(ctx context.Context, device string) error {
	lostEarlier, err := blocking.Call(ctx, &d.kernel, d.key("flush", device), func() (lostEarlier bool, _ error) {
		err := d.each(device, func(fd int) error {
			// The kernel keeps a writeback error until someone asks. This asks, and starts no write.
			earlier := unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WAIT_BEFORE)
			lostEarlier = lostEarlier || earlier != nil
			// The ioctl syncs a filesystem too, but only fsync reports errors and reaches the
			// target's cache.
			err := unix.IoctlSetInt(fd, unix.BLKFLSBUF, 0)
			if err != nil {
				return err
			}
			return unix.Fsync(fd)
		})
		return lostEarlier, err
	})
	switch {
	case err != nil:
		return fmt.Errorf("cannot flush: %w", err)
	case lostEarlier:
		return host.ErrEarlierWritesLost
	}
	return nil
}

// SetReadOnly implements driver.Devices.
func (d *Devices) SetReadOnly(device string, on bool) error {
	// Opening a disk waits for the kernel's error handling on its host.
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	value := 0
	if on {
		value = 1
	}
	err := d.kernel.Do(ctx, d.key("protect", device), func() error {
		return d.each(device, func(fd int) error { return unix.IoctlSetPointerInt(fd, unix.BLKROSET, value) })
	})
	if err != nil {
		return fmt.Errorf("cannot change the write protection: %w", err)
	}
	return nil
}

// TriggerUdev implements driver.Links.
func (d *Devices) TriggerUdev(device string) error {
	action := "change"
	if _, err := os.Stat(filepath.Join(d.udevData, "b"+sysfs.Text(d.dir(device), "dev"))); err != nil {
		action = "add"
	}
	if err := sysfs.Write(action, d.dir(device), "uevent"); err != nil && !sysfs.Gone(err) {
		return fmt.Errorf("cannot announce the device to udev: %w", err)
	}
	return nil
}
