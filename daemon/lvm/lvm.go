// Package lvm activates the volume groups on a volume's device.
//
// Every command names the devices that LVM may read. It would otherwise find a physical volume both on an exclusive
// volume's write barrier and on the map below that, wait for volumes in an outage, and meet the groups of virtual machines.
package lvm

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lund-storage/lund/daemon/block"
	"github.com/lund-storage/lund/daemon/devmapper"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/program"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// LVM implements driver.LVM.
type LVM struct{ devices *block.Devices }

var _ driver.LVM = LVM{}

// New returns the machine's LVM.
func New(devices *block.Devices) LVM { return LVM{devices} }

// Activate implements driver.LVM.
func (l LVM) Activate(ctx context.Context, device string, peers []string, readOnly bool) ([]host.VolumeGroup, error) {
	// udev makes the device's partitions.
	settle := program.Command{Name: "udevadm", Package: "udev", Args: []string{"trigger", "--settle", "/sys/class/block/" + device}, MayBeKilled: true}
	_, err := settle.Run(ctx)
	if err != nil {
		return nil, err
	}
	groups, err := l.findGroups(ctx, l.devices.WithPartitions(device), peers)
	if err != nil {
		return nil, err
	}
	var found []host.VolumeGroup
	for _, g := range groups {
		err = l.checkNoClone(g)
		if err == nil && g.missing() == 0 {
			err = g.activate(ctx, readOnly)
		}
		if err != nil {
			return nil, fmt.Errorf("volume group %s: %w", sysfs.Tidy(g.name()), err)
		}
		found = append(found, host.VolumeGroup{Name: g.name(), Missing: g.missing()})
	}
	return found, nil
}

// InActiveGroup implements driver.LVM.
func (l LVM) InActiveGroup(ctx context.Context, device string) (bool, error) {
	if len(l.devices.LogicalVolumesOn(device)) > 0 {
		return true, nil
	}
	// udev links each physical volume that the host's own LVM may activate.
	links, _ := filepath.Glob(physicalVolumeLink + "*")
	isPhysicalVolume := slices.ContainsFunc(links, func(link string) bool { return l.devices.RestsOn(l.devices.DeviceAt(link), device) })
	if !isPhysicalVolume {
		return false, nil
	}
	own := l.devices.WithPartitions(device)
	found, err := l.scan(ctx, own)
	return slices.ContainsFunc(groupsOn(own, found), func(g group) bool { return len(l.activeIn(g)) > 0 }), err
}

// physicalVolumeLink comes before the UUID in udev's link to a physical volume. Those on lund's sessions have none.
const physicalVolumeLink = "/dev/disk/by-id/lvm-pv-uuid-"

// findGroups reads other devices only if a physical volume is missing, since one of them may be entering an outage.
func (l LVM) findGroups(ctx context.Context, own, peers []string) ([]group, error) {
	found, err := l.scan(ctx, own)
	var others []string
	for _, pv := range found {
		if pv.Missing == "" {
			continue
		}
		elsewhere := l.devices.DeviceAt(physicalVolumeLink + pv.UUID)
		if elsewhere != "" {
			others = append(others, elsewhere)
			continue
		}
		for _, peer := range peers {
			others = append(others, l.devices.WithPartitions(peer)...)
		}
	}
	if len(others) > 0 {
		found, err = l.scan(ctx, volume.Unique(slices.Concat(own, others)))
	}
	return groupsOn(own, found), err
}

func devicesOption(devices []string) string {
	return "--devices=/dev/" + strings.Join(devices, ",/dev/")
}

func (l LVM) scan(ctx context.Context, devices []string) (found []physicalVolume, _ error) {
	pvs := program.Command{Name: "pvs", Package: "lvm2", MayBeKilled: true, Args: []string{
		devicesOption(devices), "--foreign", "--all", "--reportformat=json", "--options=pv_name,pv_uuid,pv_missing,vg_name,vg_uuid",
	}}
	output, err := pvs.Run(ctx)
	if err != nil {
		return nil, err
	}
	var answer struct {
		Report []struct{ PV []physicalVolume }
	}
	err = json.Unmarshal([]byte(output), &answer)
	if err != nil {
		return nil, fmt.Errorf("cannot read what pvs has printed: %w", err)
	}
	for _, report := range answer.Report {
		for _, pv := range report.PV {
			pv.device = l.devices.DeviceAt(pv.Path)
			found = append(found, pv)
		}
	}
	return found, nil
}

func (l LVM) activeIn(g group) []host.MappedDevice {
	return l.devices.LogicalVolumesOf(strings.ReplaceAll(g[0].GroupUUID, "-", ""))
}

func hasFailed(logical host.MappedDevice) bool {
	device, err := devmapper.System.Status(logical.UUID)
	return err == nil && device.Type == "error"
}

var errClone = volume.Errorf(volume.Conflict, "the host has another disk with one of its physical volumes, as after a snapshot; "+
	"attach the copy without activate_lvm, and run vgimportclone on it")

// checkNoClone refuses a group if the host has two copies of any part of it. LVM would take them for one, and report success.
func (l LVM) checkNoClone(g group) error {
	active := l.activeIn(g)
	if slices.ContainsFunc(active, hasFailed) {
		return volume.Errorf(volume.Busy, "one of its logical volumes is still open since a forced detach; stop what uses it")
	}
	isActiveOnThese := false
	for _, pv := range g {
		if pv.device == "" {
			continue
		}
		hasTwin := slices.ContainsFunc(g, func(other physicalVolume) bool { return other.UUID == pv.UUID && other.device != pv.device })
		linked := l.devices.DeviceAt(physicalVolumeLink + pv.UUID)
		if hasTwin || (linked != "" && !l.devices.RestsOn(pv.device, linked)) {
			return errClone
		}
		onIt := l.devices.LogicalVolumesOn(pv.device)
		isActiveOnThese = isActiveOnThese || slices.ContainsFunc(onIt, func(logical host.MappedDevice) bool { return slices.Contains(active, logical) })
	}
	if len(active) > 0 && !isActiveOnThese && g.missing() == 0 {
		return errClone
	}
	return nil
}
