// Package blocktree reads from lsblk what is stacked and mounted on a disk, whoever put it there.
// It asks for no column that would make lsblk read a disk, so it works during an outage.
package blocktree

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/lund-storage/lund/daemon/devmapper"
	"github.com/lund-storage/lund/daemon/sysfs"
)

// Device is a block device, with those that lie on it.
type Device struct {
	Name     string   `json:"name"`  // device-mapper's, if it has one
	Kernel   string   `json:"kname"` // such as "dm-3"
	Type     string   `json:"type"`  // such as "mpath", "crypt", "part", "lvm" or "raid1"
	Mounts   []string `json:"mountpoints"`
	Children []Device `json:"children"`
}

// Tree is the devices that lie on no other.
type Tree []Device

// Runner returns what a program prints.
type Runner func(ctx context.Context, program string, args ...string) (string, error)

// Read returns the trees on the devices at these paths, or those of the whole host.
func Read(ctx context.Context, run Runner, paths ...string) (Tree, error) {
	output, err := run(ctx, "lsblk", slices.Concat([]string{"--json", "--output=NAME,KNAME,TYPE,MOUNTPOINTS", "--"}, paths)...)
	var answer struct {
		Devices Tree `json:"blockdevices"`
	}
	if err == nil {
		err = json.Unmarshal([]byte(output), &answer)
	}
	if err != nil {
		return nil, fmt.Errorf("lsblk does not list the devices (%w): %s", err, sysfs.Tidy(output))
	}
	tidy(answer.Devices)
	return answer.Devices, nil
}

func tidy(devices []Device) {
	for i := range devices {
		d := &devices[i]
		d.Mounts = slices.DeleteFunc(d.Mounts, func(place string) bool { return place == "" }) // lsblk writes [null] for none
		// lsblk takes the type of a device-mapper device from the start of its UUID.
		if d.Type+"-" == devmapper.BarrierPrefix {
			d.Type = "barrier"
		}
		tidy(d.Children)
	}
}

// StackOf returns the whole stack that a device is part of: from its multipath map up, or from its disk if it has no map.
func (t Tree) StackOf(kernelName string) (_ Device, found bool) {
	for _, disk := range t {
		if disk.WayTo(kernelName) == nil {
			continue
		}
		i := slices.IndexFunc(disk.Children, func(d Device) bool { return d.Type == "mpath" })
		if i >= 0 {
			return disk.Children[i], true
		}
		return disk, true
	}
	return Device{}, false
}

// WayTo lists the devices from d up to the one with this name, or none if that does not lie on d.
func (d Device) WayTo(kernelName string) []Device {
	if d.Kernel == kernelName {
		return []Device{d}
	}
	for _, child := range d.Children {
		rest := child.WayTo(kernelName)
		if rest != nil {
			return slices.Concat([]Device{d}, rest)
		}
	}
	return nil
}

// neededAtBoot are the mounts that come before lund's start. lsblk lists swap among them.
var neededAtBoot = []string{"[SWAP]", "/", "/boot", "/boot/efi", "/etc", "/usr", "/var", "/var/lib", "/var/lib/lund", "/var/lib/iscsi"}

// SystemMount returns a mount on d, or on any device above it, that the host needs before lund can start. It returns "" if there is none.
func (d Device) SystemMount() string {
	for _, place := range d.Mounts {
		if slices.Contains(neededAtBoot, place) {
			return place
		}
	}
	for _, child := range d.Children {
		place := child.SystemMount()
		if place != "" {
			return place
		}
	}
	return ""
}
