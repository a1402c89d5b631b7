package events

import (
	"bytes"
	"encoding/binary"
	"strconv"
	"strings"

	"github.com/lund-storage/lund/daemon/devmapper"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/scsi"
	"github.com/lund-storage/lund/daemon/sysfs"
)

// uevents listens to the kernel, which is first, and to udev, which says when a device is
// ready. Only root can send on that socket, and a false event costs no more than a look.
type uevents struct {
	sys    string
	notify func(host.Event)
	relist func(session int) // it or its disks have come or gone
}

func (u *uevents) begin() {
	u.relist(everySession)
	u.notify(host.Event{Kind: host.Lost})
}

var udevHeader = []byte("libudev\x00")

// parseUevent returns a message's properties.
func parseUevent(message []byte) map[string]string {
	// udev's header says where they begin. The kernel's is a string with no "=" to speak of.
	const offsetAt = 16
	if bytes.HasPrefix(message, udevHeader) && len(message) >= offsetAt+4 {
		offset := binary.NativeEndian.Uint32(message[offsetAt:])
		message = message[min(uint64(offset), uint64(len(message))):]
	}
	properties := map[string]string{}
	for pair := range strings.SplitSeq(string(message), "\x00") {
		if key, value, ok := strings.Cut(pair, "="); ok {
			properties[key] = value
		}
	}
	return properties
}

func (u *uevents) handle(message []byte) {
	properties := parseUevent(message)
	path, subsystem := properties["DEVPATH"], properties["SUBSYSTEM"]
	// udev adds nothing to the kernel's word but about block devices, and each event costs a pass.
	if subsystem != "block" && bytes.HasPrefix(message, udevHeader) {
		return
	}
	if subsystem == "block" && strings.HasPrefix(path, "/devices/virtual/block/dm-") {
		// The kernel names the map only when a path fails or returns.
		uuid := properties["DM_UUID"]
		if uuid == "" {
			uuid = sysfs.Text(u.sys, path, "dm/uuid")
		}
		if devmapper.IsMapping(uuid) {
			u.notify(host.Event{Kind: host.MapChanged, WWID: uuid})
		}
		for _, prefix := range []string{devmapper.MapPrefix, devmapper.BarrierPrefix} {
			if wwid, ok := strings.CutPrefix(uuid, prefix); ok {
				u.notify(host.Event{Kind: host.MapChanged, WWID: wwid})
			}
		}
		return
	}
	session, ok := sysfs.Numbered(path, "session")
	if !ok {
		return
	}
	lun, isDisk := lunOf(path)
	switch attention := properties["SDEV_UA"]; {
	case subsystem == "iscsi_session", subsystem == "iscsi_connection":
		u.notify(host.Event{Kind: host.SessionChanged, Session: session})
	case !isDisk, subsystem != "scsi" && properties["DEVTYPE"] != "disk":
		return
	case attention == "REPORTED_LUNS_DATA_HAS_CHANGED":
		u.notify(host.Event{Kind: host.LUNsChanged, Session: session})
	case attention == "CAPACITY_DATA_HAS_CHANGED", attention == "INQUIRY_DATA_HAS_CHANGED",
		attention == "ASYMMETRIC_ACCESS_STATE_CHANGED", attention == "POWER_ON_RESET_OCCURRED":
		notifyLUN(u.notify, host.Event{Kind: host.LUNChanged, Session: session, LUN: lun})
	default:
		notifyLUN(u.notify, host.Event{Kind: host.DiskChanged, Session: session, LUN: lun})
	}
	if properties["ACTION"] != "change" {
		u.relist(session)
	}
}

// lunOf finds the LUN in a path that goes through ".../targetH:C:T/H:C:T:LUN".
func lunOf(path string) (uint64, bool) {
	_, below, _ := strings.Cut(path, "/target")
	target, below, _ := strings.Cut(below, "/")
	device, _, _ := strings.Cut(below, "/")
	number, isDevice := strings.CutPrefix(device, target+":")
	lun, err := strconv.ParseUint(number, 10, 64)
	return lun, isDevice && err == nil
}

// notifyLUN sends an event under each number by which a volume may know the LUN.
func notifyLUN(notify func(host.Event), event host.Event) {
	notify(event)
	if event.LUN >= scsi.FlatLUN+256 && event.LUN < 2*scsi.FlatLUN {
		event.LUN -= scsi.FlatLUN
		notify(event)
	}
}
