package pool

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	core "k8s.io/api/core/v1"

	"github.com/lund-storage/lund/contrib/kubernetes/pv"
	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/client"
)

// disk is how a PersistentVolume names a LUN.
type disk struct {
	volume            *core.PersistentVolume
	target, lun, wwid string
}

func (d disk) is(target string, lun client.LUN) bool {
	number, err := strconv.ParseUint(strings.TrimSpace(d.lun), 10, 64)
	wwid, _ := volume.ParseWWID(d.wwid)
	hasAddress := err == nil && number == lun.LUN && volume.SameTarget(strings.TrimSpace(d.target), target)
	return hasAddress || (wwid != "" && strings.EqualFold(wwid, lun.WWID))
}

func disksOfAll(volumes []core.PersistentVolume) (disks []disk) {
	for i := range volumes {
		disks = append(disks, disksOf(&volumes[i])...)
	}
	return disks
}

// disksOf knows the in-tree plugin, and any CSI or FlexVolume driver that takes the same names.
func disksOf(v *core.PersistentVolume) (disks []disk) {
	var attributes map[string]string
	switch source := v.Spec.PersistentVolumeSource; {
	case source.ISCSI != nil:
		return []disk{{volume: v, target: source.ISCSI.IQN, lun: fmt.Sprint(source.ISCSI.Lun)}}
	case source.CSI != nil:
		attributes = source.CSI.VolumeAttributes
	case source.FlexVolume != nil:
		attributes = source.FlexVolume.Options
	}
	parsed, _ := pv.Source{Attributes: attributes}.Parse() // which fails for lack of the Secret
	for _, path := range parsed.ExtraPaths {
		disks = append(disks, disk{volume: v, target: cmp.Or(path.Target, parsed.Target), lun: fmt.Sprint(*cmp.Or(path.LUN, &parsed.LUN))})
	}
	return append(disks, disk{v, attributes["iqn"], attributes["lun"], attributes["wwid"]})
}
