package scsi

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
)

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

// deviceDir returns the directory and instance of the device with this very number, or 0.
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
func peripheral(device sysfs.Dir) byte {
	if data, _ := device.Bytes("inquiry"); len(data) > 0 {
		return data[0]
	}
	// Some of a new device's attributes appear a moment after others.
	if n, err := strconv.ParseUint(device.Text("type"), 10, 5); err == nil {
		return byte(n)
	}
	return unknownPeripheral
}

const unknownPeripheral = 0x1f

func peripheralAt(dir string) byte {
	device, err := sysfs.Open(dir)
	if err != nil {
		return unknownPeripheral
	}
	defer device.Close()
	return peripheral(device)
}

// Disk implements driver.Disks.
func (d *Disks) Disk(session host.Session, lun uint64) (*host.Disk, error) {
	disk, err := d.find(session, lun)
	// Asked afterwards, since a scan may begin during the look.
	if d.unchecked.has(place{session.ID, lun}) {
		return nil, nil
	}
	if disk != nil {
		d.accountForWrites(disk)
	}
	return disk, err
}

func (d *Disks) find(session host.Session, lun uint64) (*host.Disk, error) {
	if disk := d.recall(session.ID, lun); disk != nil {
		return disk, nil
	}
	for _, number := range Spellings(lun) {
		dir, instance, err := d.deviceDir(session.ID, number)
		if err != nil {
			return nil, fmt.Errorf("cannot list disks: %w", err)
		}
		if instance == 0 {
			continue
		}
		disk, err := d.read(dir, session.ID, lun)
		if disk != nil && disk.Settled {
			d.known.keep(dir, *disk, d.newWriteMark(*disk))
		}
		if disk != nil || err != nil {
			return disk, err
		}
	}
	return nil, nil
}

// read returns nil unless dir has a disk.
func (d *Disks) read(dir string, session int, lun uint64) (*host.Disk, error) {
	device, err := sysfs.Open(dir)
	if sysfs.Gone(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer device.Close()
	if peripheral(device) != 0 {
		return nil, nil
	}
	disk := &host.Disk{Session: session, LUN: lun, Instance: device.Inode()}
	if names, _ := device.List("block"); len(names) > 0 {
		disk.Name = names[0]
	}
	d.describe(disk, device)
	if sysfs.Inode(dir) != disk.Instance { // it went while it was being read
		return nil, nil
	}
	return disk, nil
}

// recall is Disk by a shorter way, for one that is known and still whole.
func (d *Disks) recall(session int, lun uint64) *host.Disk {
	known, ok := d.known.get(session, lun)
	if !ok {
		return nil
	}
	if device, err := sysfs.Open(known.dir); err == nil {
		defer device.Close()
		disk := &host.Disk{Session: session, LUN: lun, Instance: known.instance, Name: known.name, Settled: true}
		if device.Inode() == known.instance && d.describe(disk, device) {
			return disk
		}
	}
	d.known.forget(session, lun)
	return nil
}

func cachedWWID(dir string) string {
	page, _ := sysfs.Bytes(dir, "vpd_pg83")
	return parseWWID(page)
}

// describe reads what may change, and reports whether the block device was there throughout.
func (d *Disks) describe(disk *host.Disk, device sysfs.Dir) bool {
	page, _ := device.Bytes("vpd_pg83")
	disk.WWID = parseWWID(page)
	switch state := device.Text("state"); {
	case state == "offline":
		disk.State = host.DiskOffline
	case state == "running" && disk.Name != "":
		disk.State = host.DiskRunning
	default: // also transport-offline, which ends when the session returns
		disk.State = host.DiskWaiting
	}
	if disk.Name == "" {
		return false
	}
	block, err := device.Open("block", disk.Name)
	if err != nil {
		return false
	}
	defer block.Close()
	holders, _ := block.List("holders")
	for _, holder := range holders {
		if wwid, ok := strings.CutPrefix(block.Text("holders", holder, "dm/uuid"), "mpath-"); ok {
			disk.MapWWID = wwid
		}
	}
	// Only multipathd needs udev's entry, and only to take the disk.
	disk.Settled = (disk.Settled && disk.MapWWID != "") || d.settled(block)
	disk.Size = block.Number("size") * sysfs.SectorSize
	protected, err := block.Read("ro")
	disk.ReadOnly = protected != "" && protected != "0"
	return err == nil
}

func (d *Disks) settled(block sysfs.Dir) bool {
	entry, found := sysfs.UdevEntry(d.udevData, block.Text("dev"))
	if !found {
		return false
	}
	for line := range strings.Lines(entry) {
		line = strings.TrimSpace(line)
		if line == "E:ID_PROCESSING=1" { // newer udevs write the entry before they are done
			return false
		}
		// The entry may still be that of the last disk with this device number.
		if seq, ok := strings.CutPrefix(line, "S:disk/by-diskseq/"); ok && seq != block.Text("diskseq") {
			return false
		}
	}
	return true
}

// HasDisks implements driver.Disks.
func (d *Disks) HasDisks(session host.Session) (bool, error) {
	target, err := d.targetDir(session.ID)
	if target == "" {
		return false, err
	}
	names, err := sysfs.List(target)
	return slices.ContainsFunc(names, func(name string) bool {
		return strings.Count(name, ":") == 3 && peripheralAt(filepath.Join(target, name)) == 0
	}), err
}

// DisksOf implements driver.Inventory. It gives each LUN the kernel's own number.
func (d *Disks) DisksOf(session host.Session) (disks []host.Disk, others bool, _ error) {
	luns, err := d.LUNsOf(session.ID)
	for _, lun := range luns {
		disk, isOther, err := d.DeviceAtLUN(session.ID, lun)
		if err != nil {
			return nil, false, err
		}
		if disk != nil {
			disks = append(disks, *disk)
		}
		others = others || isOther
	}
	return disks, others, err
}

// LUNsOf lists, in order, the kernel's numbers for a session's devices.
func (d *Disks) LUNsOf(session int) (luns []uint64, _ error) {
	target, err := d.targetDir(session)
	if target == "" {
		return nil, err
	}
	names, err := sysfs.List(target)
	for _, name := range names {
		lun, bad := strconv.ParseUint(name[strings.LastIndex(name, ":")+1:], 10, 64)
		if bad == nil && strings.Count(name, ":") == 3 {
			luns = append(luns, lun)
		}
	}
	slices.Sort(luns)
	return luns, err
}

// DeviceAtLUN returns the disk that has this very number, or reports a device of another kind, such as a tape.
func (d *Disks) DeviceAtLUN(session int, lun uint64) (_ *host.Disk, isOther bool, _ error) {
	const controller = 0x0c // many targets have such a LUN 0, which nobody uses
	dir, instance, err := d.deviceDir(session, lun)
	if instance == 0 {
		return nil, false, err
	}
	disk, err := d.read(dir, session, lun)
	if disk != nil || err != nil {
		return disk, false, err
	}
	kind := peripheralAt(dir)
	return nil, kind != controller && kind < unknownPeripheral, nil
}

// Claimants implements driver.Disks.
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
		claimant := host.Claimant{Disk: name, Instance: sysfs.Inode(dir, "device")}
		if id, ok := sysfs.Numbered(link, "session"); ok {
			claimant.Target = sysfs.Text(sysfs.SessionDir(d.sys, id), "targetname")
			isGoing := claimant.Target == ""
			if isGoing || sysfs.Text(sysfs.SessionDir(d.sys, id), "ifacename") == host.SurveyIface {
				continue
			}
		}
		claimants = append(claimants, claimant)
	}
	return claimants, nil
}
