// Package scsi finds, questions and removes the disks of iSCSI sessions.
package scsi

import (
	"context"
	"fmt"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// FlatLUN is what SCSI's flat addressing adds to a LUN of 256 or more, as Linux spells it.
// Some targets number their LUNs so, and others do not.
const FlatLUN = 0x4000

// Disks implements driver.Disks, but for ScanPath, ReleaseToUdev, DropUdevHold and RemoveDisk, which also concern udev and multipath.
type Disks struct {
	sys      string
	udevData string
	open     func(name string) (device, error)
	write    func(value string, elem ...string) error
	kernel   blocking.Caller
	known    memo
	// unchecked has the LUNs whose scan may have brought the disk of another LUN.
	unchecked placeSet
}

// New returns the machine's disks.
func New() *Disks {
	return &Disks{sys: "/sys", udevData: sysfs.UdevData, open: openDevice, write: sysfs.Write}
}

// Spellings lists the numbers that the kernel may know a LUN by.
func Spellings(lun uint64) []uint64 {
	if lun > volume.MaxPeripheralLUN && lun < FlatLUN {
		return []uint64{lun, lun + FlatLUN}
	}
	return []uint64{lun}
}

var (
	errDown  = volume.Errorf(volume.Unreachable, "the session is down")
	errNoLUN = volume.Errorf(volume.NoSuchLun, "the target has no disk at this LUN; check the number, and that it is mapped to this initiator")
)

// locate returns the directory of this very disk, or "" if it is gone.
func (d *Disks) locate(disk host.Disk) string {
	dir, _ := d.locateAddress(disk)
	return dir
}

// locateAddress is locate, and also returns the number that the kernel has for the disk's LUN.
func (d *Disks) locateAddress(disk host.Disk) (dir string, address uint64) {
	for _, number := range Spellings(disk.LUN) {
		dir, instance, _ := d.deviceDir(disk.Session, number)
		if instance != 0 && instance == disk.Instance {
			return dir, number
		}
	}
	return "", 0
}

// writeTo sets an attribute of the device with this instance, and of no successor.
func writeTo(dir string, instance uint64, name, value string) error {
	device, err := sysfs.Open(dir)
	if err == nil {
		defer device.Close()
		if device.Inode() == instance {
			err = device.Write(value, name)
		}
	}
	if err != nil && !sysfs.Gone(err) {
		return fmt.Errorf("the kernel refused a change to the disk: %w", err)
	}
	return nil
}

func (d *Disks) set(ctx context.Context, disk host.Disk, name, value string) error {
	dir := d.locate(disk)
	if dir == "" {
		return nil
	}
	return d.kernel.Do(ctx, fmt.Sprint(name, disk.Instance), func() error { return writeTo(dir, disk.Instance, name, value) })
}

// inState reports whether this very disk exists and has the state.
func (d *Disks) inState(disk host.Disk, state string) bool {
	dir := d.locate(disk)
	return dir != "" && sysfs.Text(dir, "state") == state
}

func (d *Disks) changeState(ctx context.Context, disk host.Disk, from, to string) error {
	if !d.inState(disk, from) {
		return nil
	}
	return d.set(ctx, disk, "state", to+"\n")
}

// Blocked reports whether the disk's I/O waits for its session to return.
func (d *Disks) Blocked(ctx context.Context, disk host.Disk) bool {
	// The kernel marks the session as down just before it blocks its disks.
	blocking.Until(ctx, time.Second, func() bool { return sysfs.SessionUp(d.sys, disk.Session) || !d.inState(disk, "running") })
	return d.inState(disk, "blocked")
}

// SetOffline implements driver.Disks.
func (d *Disks) SetOffline(ctx context.Context, disk host.Disk) error {
	return d.changeState(ctx, disk, "running", "offline")
}

// SetRunning implements driver.Disks.
func (d *Disks) SetRunning(ctx context.Context, disk host.Disk) error {
	return d.changeState(ctx, disk, "offline", "running")
}

// Rescan implements driver.Disks.
func (d *Disks) Rescan(ctx context.Context, disk host.Disk) error {
	return d.set(ctx, disk, "rescan", "1")
}

// Delete removes a disk from the kernel, and returns once it is gone.
func (d *Disks) Delete(ctx context.Context, disk host.Disk) error {
	if err := d.set(ctx, disk, "delete", "1"); err != nil {
		return err
	}
	// The write does not wait if somebody else is already deleting the disk.
	if !blocking.Until(ctx, 30*time.Second, func() bool { return d.locate(disk) == "" }) {
		return volume.Errorf(volume.Timeout, "the kernel is still deleting the disk")
	}
	d.known.forget(disk.Session, disk.LUN)
	return nil
}
