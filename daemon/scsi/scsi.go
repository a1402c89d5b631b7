// Package scsi finds, questions and removes the disks of iSCSI sessions.
package scsi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// FlatLUN is what SCSI's flat addressing adds to a LUN of 256 or more, as Linux spells it.
// Some targets number their LUNs so, and others do not.
const FlatLUN = 0x4000

// Disks implements host.Disks, but for RemoveDisk, which also concerns multipath.
type Disks struct {
	sys      string
	udevData string
	open     func(name string) (device, error)
	write    func(value string, elem ...string) error
	gate     sysfs.Gate
}

// New returns the machine's disks.
func New() *Disks {
	return &Disks{sys: "/sys", udevData: "/run/udev/data", open: openDevice, write: sysfs.Write}
}

// spellings lists the numbers that the kernel may know a LUN by.
func spellings(lun uint64) []uint64 {
	if lun >= 256 && lun < FlatLUN {
		return []uint64{lun, lun + FlatLUN}
	}
	return []uint64{lun}
}

// targetDir returns a session's "targetH:C:T" directory, which exists only while it has devices.
func (d *Disks) targetDir(session int) (string, error) {
	dir := filepath.Join(sysfs.SessionDir(d.sys, session), "device")
	names, err := sysfs.List(dir)
	for _, name := range names {
		if strings.HasPrefix(name, "target") {
			return filepath.Join(dir, name), nil
		}
	}
	return "", err
}

// deviceDir returns the directory and serial of the device with this very number, or 0.
func (d *Disks) deviceDir(session int, number uint64) (string, uint64, error) {
	target, err := d.targetDir(session)
	if target == "" {
		return "", 0, err
	}
	dir := filepath.Join(target, fmt.Sprintf("%s:%d", strings.TrimPrefix(filepath.Base(target), "target"), number))
	return dir, sysfs.Inode(dir), nil
}

// peripheral returns the first byte of a device's INQUIRY data: 0 for a disk that is there,
// and 0x20 or more for the placeholder of one that is not.
func peripheral(dir string) byte {
	const unknown = 0x1f
	if data, _ := sysfs.Bytes(dir, "inquiry"); len(data) > 0 {
		return data[0]
	}
	// Some of a new device's attributes appear a moment after others.
	if n, err := strconv.ParseUint(sysfs.Text(dir, "type"), 10, 5); err == nil {
		return byte(n)
	}
	return unknown
}

// Disk implements host.Disks.
func (d *Disks) Disk(session host.Session, lun uint64) (*host.Disk, error) {
	for _, number := range spellings(lun) {
		dir, serial, err := d.deviceDir(session.ID, number)
		if err != nil {
			return nil, fmt.Errorf("cannot list disks: %w", err)
		}
		if serial == 0 || peripheral(dir) != 0 {
			continue
		}
		disk := &host.Disk{Session: session.ID, LUN: lun, Serial: serial, WWID: cachedWWID(dir)}
		d.describe(disk, dir)
		if sysfs.Inode(dir) == serial { // or else it went while it was being read
			return disk, nil
		}
	}
	return nil, nil
}

func cachedWWID(dir string) string {
	page, _ := sysfs.Bytes(dir, "vpd_pg83")
	return parseWWID(page)
}

func (d *Disks) describe(disk *host.Disk, dir string) {
	names, _ := sysfs.List(dir, "block")
	switch state := sysfs.Text(dir, "state"); {
	case state == "offline":
		disk.State = host.DiskOffline
	case state == "running" && len(names) > 0:
		disk.State = host.DiskRunning
	default: // also transport-offline, which ends when the session returns
		disk.State = host.DiskWaiting
	}
	if len(names) == 0 {
		return
	}
	disk.Name = names[0]
	block := filepath.Join(dir, "block", disk.Name)
	disk.Size = sysfs.Number(block, "size") * sysfs.SectorSize
	disk.ReadOnly = sysfs.Number(block, "ro") != 0
	disk.Settled = d.settled(block)
	holders, _ := sysfs.List(block, "holders")
	for _, holder := range holders {
		if wwid, ok := strings.CutPrefix(sysfs.Text(block, "holders", holder, "dm/uuid"), "mpath-"); ok {
			disk.MapWWID = wwid
		}
	}
}

func (d *Disks) settled(block string) bool {
	data, err := os.ReadFile(filepath.Join(d.udevData, "b"+sysfs.Text(block, "dev")))
	if err != nil {
		return false
	}
	for line := range strings.Lines(string(data)) {
		line = strings.TrimSpace(line)
		if line == "E:ID_PROCESSING=1" { // newer udevs write the entry before they are done
			return false
		}
		// The entry may still be that of the last disk with this device number.
		if seq, ok := strings.CutPrefix(line, "S:disk/by-diskseq/"); ok && seq != sysfs.Text(block, "diskseq") {
			return false
		}
	}
	return true
}

// HasDisks implements host.Disks.
func (d *Disks) HasDisks(session host.Session) (bool, error) {
	target, err := d.targetDir(session.ID)
	if target == "" {
		return false, err
	}
	names, err := sysfs.List(target)
	return slices.ContainsFunc(names, func(name string) bool {
		return strings.Count(name, ":") == 3 && peripheral(filepath.Join(target, name)) == 0
	}), err
}

// DisksOf implements host.Inventory. It gives each LUN the kernel's own number.
func (d *Disks) DisksOf(session host.Session) (disks []host.Disk, others bool, _ error) {
	const controller, none = 0x0c, 0x1f // many targets have such a LUN 0, which nobody uses
	target, err := d.targetDir(session.ID)
	if target == "" {
		return nil, false, err
	}
	names, err := sysfs.List(target)
	for _, name := range names {
		lun, bad := strconv.ParseUint(name[strings.LastIndex(name, ":")+1:], 10, 64)
		if bad != nil || strings.Count(name, ":") != 3 {
			continue
		}
		dir := filepath.Join(target, name)
		switch kind := peripheral(dir); {
		case kind == 0:
			disk := host.Disk{Session: session.ID, LUN: lun, Serial: sysfs.Inode(dir), WWID: cachedWWID(dir)}
			d.describe(&disk, dir)
			disks = append(disks, disk)
		case kind != controller && kind < none:
			others = true
		}
	}
	slices.SortFunc(disks, func(a, b host.Disk) int { return cmp.Compare(a.LUN, b.LUN) })
	return disks, others, err
}

// Claimants implements host.Disks.
func (d *Disks) Claimants(wwid string) ([]host.Claimant, error) {
	names, err := sysfs.List(d.sys, "block")
	if err != nil || wwid == "" {
		return nil, err
	}
	slices.Sort(names)
	var claimants []host.Claimant
	for _, name := range names {
		dir := filepath.Join(d.sys, "block", name)
		if !strings.HasPrefix(name, "sd") || cachedWWID(filepath.Join(dir, "device")) != wwid {
			continue
		}
		link, err := os.Readlink(dir)
		if err != nil {
			continue
		}
		claimant := host.Claimant{Disk: name, Serial: sysfs.Inode(dir, "device")}
		if id, ok := sysfs.Numbered(link, "session"); ok {
			if claimant.Target = sysfs.Text(sysfs.SessionDir(d.sys, id), "targetname"); claimant.Target == "" {
				continue // going with its session
			}
		}
		claimants = append(claimants, claimant)
	}
	return claimants, nil
}

var (
	errDown  = volume.Errorf(volume.Unreachable, "the session is down")
	errNoLUN = volume.Errorf(volume.NoSuchLun, "the target has no disk at this LUN; check the number, and that it is mapped to this initiator")
)

// Scan implements host.Disks.
func (d *Disks) Scan(ctx context.Context, session host.Session, lun uint64) error {
	return d.gate.Do(ctx, fmt.Sprintf("scan %d %d", session.ID, lun), func() error {
		if disk, err := d.Disk(session, lun); disk != nil || err != nil {
			return err
		}
		for _, number := range spellings(lun) {
			if err := d.scan(session.ID, number); !errors.Is(err, errNoLUN) {
				return err
			}
		}
		return errNoLUN
	})
}

func (d *Disks) scan(session int, number uint64) error {
	hostNumber, ok := sysfs.SessionHost(d.sys, session)
	if !ok || !sysfs.SessionUp(d.sys, session) {
		return errDown
	}
	dir, serial, err := d.deviceDir(session, number)
	if err != nil {
		return err
	}
	if serial != 0 {
		switch kind := peripheral(dir); {
		case kind == 0:
			return nil
		case kind < 0x20:
			return errNoLUN // a tape or a controller that somebody else has scanned
		}
		// The kernel does not ask again about a LUN that has a placeholder.
		if err := writeTo(dir, serial, "delete", "1"); err != nil {
			return err
		}
	}

	// An offload adapter has many sessions on one host, so the target must be named.
	target := sysfs.Text(sysfs.SessionDir(d.sys, session), "target_id")
	err = d.write(fmt.Sprintf("0 %s %d", target, number), d.sys, "class/scsi_host/host"+strconv.Itoa(hostNumber), "scan")
	dir, serial, _ = d.deviceDir(session, number)
	switch {
	case serial != 0 && peripheral(dir) == 0:
		return nil
	case serial != 0:
		if err := writeTo(dir, serial, "delete", "1"); err != nil {
			return err
		}
	case !sysfs.SessionUp(d.sys, session): // then a scan succeeds without looking
		return errDown
	case err != nil:
		return fmt.Errorf("cannot scan: %w", err)
	}
	return errNoLUN
}

// locate returns the directory of this very disk, or "" if it is gone.
func (d *Disks) locate(disk host.Disk) string {
	for _, number := range spellings(disk.LUN) {
		if dir, serial, _ := d.deviceDir(disk.Session, number); serial != 0 && serial == disk.Serial {
			return dir
		}
	}
	return ""
}

// writeTo sets an attribute of the device with this serial, and of no successor.
func writeTo(dir string, serial uint64, name, value string) error {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		defer sysfs.Close(fd)
		var stat unix.Stat_t
		if err = unix.Fstat(fd, &stat); err == nil && stat.Ino == serial {
			err = sysfs.WriteAt(fd, name, value)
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
	return d.gate.Do(ctx, fmt.Sprint(name, disk.Serial), func() error { return writeTo(dir, disk.Serial, name, value) })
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

// Silence implements host.Disks.
func (d *Disks) Silence(ctx context.Context, disk host.Disk) error {
	return d.changeState(ctx, disk, "running", "offline")
}

// Revive implements host.Disks.
func (d *Disks) Revive(ctx context.Context, disk host.Disk) error {
	return d.changeState(ctx, disk, "offline", "running")
}

// Rescan implements host.Disks.
func (d *Disks) Rescan(ctx context.Context, disk host.Disk) error {
	return d.set(ctx, disk, "rescan", "1")
}

// Delete removes a disk from the kernel, and returns once it is gone.
func (d *Disks) Delete(ctx context.Context, disk host.Disk) error {
	if err := d.set(ctx, disk, "delete", "1"); err != nil {
		return err
	}
	// The write does not wait if somebody else is already deleting the disk.
	if !sysfs.Until(ctx, 30*time.Second, func() bool { return d.locate(disk) == "" }) {
		return volume.Errorf(volume.Timeout, "the kernel is still deleting the disk")
	}
	return nil
}
