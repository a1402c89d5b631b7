package block

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/devmapper"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

var _ driver.Stacked = (*Devices)(nil)

// WithPartitions lists a device and its partitions.
func (d *Devices) WithPartitions(device string) (names []string) {
	for _, m := range d.family([]string{device}, false) {
		names = append(names, m.name)
	}
	return names
}

// RestsOn reports whether a device is another one, or a partition, multipath map, write barrier or decrypted device on that.
func (d *Devices) RestsOn(device, below string) bool {
	return d.family([]string{below}, true).hasName(device)
}

// LogicalVolumesOn implements driver.Stacked.
func (d *Devices) LogicalVolumesOn(device string) []host.MappedDevice {
	var found []string
	for _, m := range d.family([]string{device}, true) {
		found = append(found, d.logicalVolumesOn(m.name)...)
	}
	return d.mapped(volume.Unique(found))
}

// VolumeGroupsOn implements driver.Stacked.
func (d *Devices) VolumeGroupsOn(device string) []host.MappedDevice {
	var groups []string
	for _, logical := range d.LogicalVolumesOn(device) {
		groups = append(groups, groupIn(logical.UUID))
	}
	return d.LogicalVolumesOf(groups...)
}

// mapped pairs kernel names with their UUIDs, and leaves out each device that is not a logical volume.
func (d *Devices) mapped(logicalVolumes []string) (devices []host.MappedDevice) {
	for _, name := range logicalVolumes {
		uuid := d.uuidOf(name)
		if groupIn(uuid) != "" {
			devices = append(devices, host.MappedDevice{Name: name, UUID: uuid})
		}
	}
	return devices
}

func (d *Devices) uuidOf(device string) string { return sysfs.Text(d.dir(device), "dm/uuid") }

// StillExists implements driver.Stacked.
func (d *Devices) StillExists(device host.MappedDevice) bool {
	return d.uuidOf(device.Name) == device.UUID
}

// logicalVolumesOn follows LVM's own stacks, such as that of a thin pool.
func (d *Devices) logicalVolumesOn(device string) (found []string) {
	holders, _ := sysfs.List(d.dir(device), "holders")
	for _, holder := range holders {
		if d.groupOf(holder) != "" {
			found = slices.Concat(found, []string{holder}, d.logicalVolumesOn(holder))
		}
	}
	return found
}

// LogicalVolumesOf lists the active logical volumes of the volume groups with these UUIDs, which are written without dashes.
func (d *Devices) LogicalVolumesOf(groups ...string) []host.MappedDevice {
	if len(groups) == 0 {
		return nil
	}
	all, _ := sysfs.List(d.sys, "class/block")
	return slices.DeleteFunc(d.mapped(all), func(m host.MappedDevice) bool { return !slices.Contains(groups, groupIn(m.UUID)) })
}

// groupIn returns the UUID of a volume group from that of its logical volume, and "" from any other.
func groupIn(uuid string) string {
	const length = 32
	uuids, isLVM := strings.CutPrefix(uuid, devmapper.LVMPrefix)
	if !isLVM || len(uuids) < length {
		return ""
	}
	return uuids[:length]
}

func (d *Devices) groupOf(device string) string { return groupIn(d.uuidOf(device)) }

// RemoveStacked implements driver.Stacked.
func (d *Devices) RemoveStacked(ctx context.Context, devices []host.MappedDevice, force bool) error {
	// A thin pool writes its metadata as it goes, and a change of tables waits for the I/O in flight.
	return d.kernel.Do(ctx, fmt.Sprint("remove ", devices), func() (err error) {
		var left family
		for _, device := range devices {
			members := d.family([]string{device.Name}, false)
			if len(members) > 0 && members[0].uuid == device.UUID {
				left = append(left, members...)
			}
		}
		blocking.Until(ctx, sysfs.UdevProbeTime, func() bool {
			left, err = removeFromTop(left, func(m member) error { return devmapper.System.Remove(m.uuid, false) })
			return err != nil || len(left) == 0
		})
		if err == nil && force {
			left, err = removeFromTop(left, d.removeOrFail)
		}
		if err == nil && len(left) > 0 {
			return volume.Errorf(volume.Busy, "%s is open", left[0].name)
		}
		return err
	})
}

// removeFromTop tries each member until no more will go, and returns those that are busy.
func removeFromTop(members family, remove func(member) error) (busy family, _ error) {
	for _, m := range slices.Backward(members) {
		err := remove(m)
		if errors.Is(err, unix.EBUSY) {
			busy = append(busy, m)
		} else if err != nil && !sysfs.Gone(err) {
			return nil, fmt.Errorf("cannot remove %s: %w", m.name, err)
		}
	}
	if len(busy) == len(members) {
		return busy, nil
	}
	return removeFromTop(busy, remove)
}

// removeOrFail gives a device that stays open the error target, which frees the devices below it.
// It leaves a device that is held by another of its volume group, since that one will let go in its turn.
func (d *Devices) removeOrFail(m member) error {
	err := devmapper.System.Remove(m.uuid, false)
	holders, _ := sysfs.List(d.dir(m.name), "holders")
	isHeldFromAbove := slices.ContainsFunc(holders, func(holder string) bool {
		return d.groupOf(m.name) != "" && d.groupOf(holder) == d.groupOf(m.name)
	})
	if !errors.Is(err, unix.EBUSY) || isHeldFromAbove {
		return err
	}
	err = devmapper.System.Swap(m.uuid, devmapper.Device{Type: "error", Sectors: sysfs.Number(d.dir(m.name), "size")})
	if err != nil {
		return err
	}
	return devmapper.System.Remove(m.uuid, true)
}
