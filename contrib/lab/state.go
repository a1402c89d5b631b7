package lab

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"path"
	"slices"
	"strings"
)

// The lab reads sysfs with code of its own, so that a fault in lund's cannot hide itself.

// Session is an iSCSI session as a host's kernel shows it.
type Session struct {
	ID            int
	Target        string
	Portal        string // the one asked for
	CurrentPortal string // differs after a redirect; empty while the connection is down
	State         string // LOGGED_IN, FAILED or FREE
	Iface         string
	Initiator     string
	Disks         map[int]string // by LUN, such as "sdc"
}

// Sessions returns the host's sessions with a target, or with any if the name is empty, ordered by portal.
func (h *Host) Sessions(iqn string) []Session {
	h.t.Helper()
	const sessions, connections = "/sys/class/iscsi_session/session", "/sys/class/iscsi_connection/connection"
	files := h.Glob(sessions+"*/targetname", sessions+"*/state", sessions+"*/ifacename", sessions+"*/initiatorname",
		connections+"*/*address", connections+"*/*port", sessions+"*/device/target*/*:*/block/*")
	values := map[string]string{}
	disks := map[int]map[int]string{}
	var ids []int
	for _, f := range files {
		values[f.Path] = strings.TrimSpace(f.Data)
		var id, lun, skip int
		var disk string
		switch n, _ := fmt.Sscanf(f.Path, sessions+"%d/device/target%d:%d:%d/%d:%d:%d:%d/block/%s",
			&id, &skip, &skip, &skip, &skip, &skip, &skip, &lun, &disk); {
		case disk != "" && disks[id] != nil:
			disks[id][lun] = disk
		case n > 0 && path.Base(f.Path) == "targetname":
			ids, disks[id] = append(ids, id), map[int]string{}
		}
	}

	var list []Session
	for _, id := range ids {
		session, connection := fmt.Sprint(sessions, id, "/"), fmt.Sprint(connections, id, ":0/")
		s := Session{
			ID:            id,
			Target:        values[session+"targetname"],
			Portal:        joinPortal(values[connection+"persistent_address"], values[connection+"persistent_port"]),
			CurrentPortal: joinPortal(values[connection+"address"], values[connection+"port"]),
			State:         values[session+"state"],
			Iface:         values[session+"ifacename"],
			Initiator:     values[session+"initiatorname"],
			Disks:         disks[id],
		}
		if iqn == "" || strings.EqualFold(s.Target, iqn) {
			list = append(list, s)
		}
	}
	slices.SortFunc(list, func(a, b Session) int { return cmp.Or(cmp.Compare(a.Portal, b.Portal), a.ID-b.ID) })
	return list
}

func joinPortal(address, port string) string {
	if address == "" {
		return ""
	}
	if ip, err := netip.ParseAddr(address); err == nil {
		address = ip.String() // the kernel spells IPv6 out in full
	}
	return net.JoinHostPort(address, port)
}

// SessionIDs returns the ids of Sessions. An id is never reused within a boot.
func (h *Host) SessionIDs(iqn string) []int {
	h.t.Helper()
	var ids []int
	for _, s := range h.Sessions(iqn) {
		ids = append(ids, s.ID)
	}
	return ids
}

// Map is a multipath map, or the barrier on one, as a host's kernel shows it.
type Map struct {
	WWID   string
	Name   string   // in /dev/mapper
	Device string   // such as "/dev/dm-0"
	Disks  []string // what it lies on, such as "sdc" or "dm-0"
}

// Maps returns the host's multipath maps, by WWID.
func (h *Host) Maps() map[string]Map {
	h.t.Helper()
	return h.mapped("mpath-")
}

// Barriers returns the devices that lund has put on the maps of exclusive volumes, by WWID.
func (h *Host) Barriers() map[string]Map {
	h.t.Helper()
	return h.mapped("lund-")
}

// mapped returns the device-mapper devices whose UUID is the prefix and a WWID.
func (h *Host) mapped(prefix string) map[string]Map {
	h.t.Helper()
	files := h.Glob("/sys/block/dm-*/dm/uuid", "/sys/block/dm-*/dm/name", "/sys/block/dm-*/slaves/*")
	maps := map[string]Map{}
	for _, f := range files {
		wwid, ok := strings.CutPrefix(strings.TrimSpace(f.Data), prefix)
		if !ok || path.Base(f.Path) != "uuid" {
			continue
		}
		dir := path.Dir(path.Dir(f.Path))
		m := Map{WWID: wwid, Device: "/dev/" + path.Base(dir)}
		for _, other := range files {
			disk, isSlave := strings.CutPrefix(other.Path, dir+"/slaves/")
			if isSlave {
				m.Disks = append(m.Disks, disk)
			}
			if other.Path == dir+"/dm/name" {
				m.Name = strings.TrimSpace(other.Data)
			}
		}
		maps[wwid] = m
	}
	return maps
}

// report logs what a person needs to understand a failure. It never fails the test itself.
func (h *Host) report() {
	out, err := h.guest.shell(`
		exec 2>&1
		database=` + h.ISCSIDatabase() + `
		show() { echo "--- $*"; timeout 20 "$@"; }
		show journalctl --quiet --no-hostname --output=short-precise --cursor='` + h.cursor + `' | tail -n 400
		show iscsiadm -m session -P 3 | grep -E '^---|Target:|Portal:|Iface Name|SID|State:|Attached scsi disk|Lun:'
		show multipathd show topology
		show dmsetup table
		show dmsetup info --columns
		set -- ` + configfs + `/core/*/*/pr/res_holder ` + configfs + `/core/*/*/pr/res_pr_registered_i_pts
		[ ! -e "$1" ] || show grep -H . "$@" | sed 's|^/.*/core/||'
		show ls -lR /dev/lund /dev/disk/by-uuid /run/lund/gated /run/lund/hints /var/lib/lund "$database/nodes" "$database/ifaces"
		[ ! -e /usr/bin/lunctl ] || show lunctl list --json`)
	if err != nil {
		h.t.Logf("%s does not answer (%v); its console:\n%s", h.guest.name, err, h.guest.console())
		return
	}
	h.t.Logf("the state of %s:\n%s", h.guest.name, out.Stdout)
}
