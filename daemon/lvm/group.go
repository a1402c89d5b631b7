package lvm

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	"github.com/lund-storage/lund/daemon/block"
	"github.com/lund-storage/lund/daemon/program"
)

// physicalVolume is a row of pvs.
type physicalVolume struct {
	Path      string `json:"pv_name"`
	UUID      string `json:"pv_uuid"`
	Missing   string `json:"pv_missing"` // empty for one that was found
	Group     string `json:"vg_name"`
	GroupUUID string `json:"vg_uuid"`

	device string // empty for one that is missing
}

// group is the physical volumes of one volume group. It has at least one.
type group []physicalVolume

// groupsOn returns the groups that have a physical volume on any of the devices.
func groupsOn(devices []string, found []physicalVolume) (groups []group) {
	for _, pv := range found {
		isInOther := func(other physicalVolume) bool { return other.GroupUUID != pv.GroupUUID }
		isListed := slices.ContainsFunc(groups, func(g group) bool { return !isInOther(g[0]) })
		if pv.Group != "" && slices.Contains(devices, pv.device) && !isListed {
			groups = append(groups, slices.DeleteFunc(slices.Clone(found), isInOther))
		}
	}
	return groups
}

func (g group) name() string { return g[0].Group }

func (g group) missing() (count int) {
	for _, pv := range g {
		if pv.Missing != "" {
			count++
		}
	}
	return count
}

// activate has systemd run LVM, which loads kernel modules and so cannot do without what lund's own unit forbids.
// It is an automatic activation, so that it spares what the group's own metadata keeps from one. The host's list of groups
// for that gives way, since the administrator has asked for this one.
func (g group) activate(ctx context.Context, readOnly bool) error {
	var devices []string
	for _, pv := range g {
		devices = append(devices, pv.device)
	}
	config := fmt.Sprintf("activation/auto_activation_volume_list=[%q]", g.name())
	if readOnly {
		config += fmt.Sprintf(" activation/read_only_volume_list=[%q]", g.name())
	}
	vgchange := program.Command{Name: "systemd-run", Package: "systemd", MayBeKilled: true, Args: []string{
		"--quiet", "--wait", "--pipe", "--collect", "--unit=" + block.LVMUnitPrefix + rand.Text(),
		"vgchange", "--activate=ay", "--activationmode=complete", devicesOption(devices), "--config=" + config, "--", g.name(),
	}}
	_, err := vgchange.Run(ctx)
	return err
}
