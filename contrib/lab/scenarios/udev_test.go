//go:build lab

package scenarios

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// Kernel names and numbers differ from one attach to the next.
var passing = regexp.MustCompile(`^(DEVPATH|DEVNAME|DEVLINKS|MAJOR|MINOR|DISKSEQ|USEC_INITIALIZED)=|by-diskseq/`)

// udevView returns udev's links, link priority and properties of a device.
func (u user) udevView(device string) []string {
	u.t.Helper()
	u.Must("udevadm", "settle")
	var view []string
	for line := range strings.SplitSeq(u.Must("udevadm", "info", device), "\n") {
		if kind, text, _ := strings.Cut(line, ": "); slices.Contains([]string{"S", "L", "E"}, kind) && !passing.MatchString(text) && !strings.HasSuffix(text, "=") {
			view = append(view, text)
		}
	}
	slices.Sort(view)
	return view
}

// only keeps the lines of a view that match.
func only(pattern string, view []string) []string {
	wanted := regexp.MustCompile(pattern)
	return slices.DeleteFunc(view, func(line string) bool { return !wanted.MatchString(line) })
}

func TestUdevKnowsAsMuchOfAVolumeAsOfAnyDisk(t *testing.T) {
	const (
		// After a reload of the map, the distribution's rules keep only these of blkid's properties.
		ofMap  = `^(disk/|mapper/|\d+$|ID_FS_(TYPE|USAGE|UUID_ENC)|SYSTEMD_READY|MPATH_DEVICE_READY|DM_(TYPE|SERIAL|WWN|UDEV_RULES|UDEV_PRIMARY|SUBSYSTEM_UDEV_FLAG1))`
		ofPath = `^(disk/by-(id/(wwn|scsi-[3S])|path)|SCSI_(TPGS|TYPE|VENDOR|MODEL|REVISION|IDENT_(SERIAL|LUN_NAA))|` +
			`ID_(SCSI|BUS|TYPE|SERIAL|WWN|VENDOR|MODEL|REVISION|PATH)|SYSTEMD_READY|DM_MULTIPATH_DEVICE_PATH)`
	)
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	db := volumeOf("db", target, 0)
	fillDisk(s, target.Disk(0), "ext4")
	path := func(lun int) string { return "/dev/" + u.Sessions(target.IQN)[0].Disks[lun] }

	u.attachWhole(db)

	s.Until("multipath to claim the path", func() bool { return slices.Contains(u.udevView(path(0)), "DM_MULTIPATH_DEVICE_PATH=1") })
	ownMap, ownPath := only(ofMap, u.udevView(db.device())), only(ofPath, u.udevView(path(0)))
	contains(t, "the path", strings.Join(u.udevView(path(0)), " "), "UDEV_DISABLE_PERSISTENT_STORAGE_BLKID_FLAG=1")

	t.Log("an administrator's disk on lund's session is looked into as ever")
	target.Map(1, s.NewDisk(lab.DiskSpec{}))
	fillDisk(s, target.Disk(1), "ext4")
	u.Shell(`for host in /sys/class/iscsi_host/*; do echo '- - 1' >"/sys/class/scsi_host/${host##*/}/scan"; done`)
	s.Until("the administrator's disk", func() bool { return path(1) != "/dev/" && slices.Contains(u.udevView(path(1)), "ID_FS_TYPE=ext4") })
	equal(t, "what hides it", only(`^(SYSTEMD_READY=0|DM_MULTIPATH_DEVICE_PATH=1)`, u.udevView(path(1))), []string{})
	u.Shell(`echo 1 >"/sys/block/${1##*/}/device/delete"`, path(1))
	target.Unmap(1)
	u.detach("db")
	u.CheckClean(target)

	t.Log("the distribution's own rules make the same of that disk")
	stock := u.attachByHand(target, lab.CHAP{})
	equal(t, "the map", ownMap, only(ofMap, u.udevView(stock)))
	equal(t, "the path", ownPath, only(ofPath, u.udevView(path(0))))
	contains(t, "the map", strings.Join(ownMap, " "), "disk/by-uuid/", "disk/by-id/wwn-", "disk/by-id/scsi-")
}

func TestUdevDoesNotHideADiskThatTookAPathsPlace(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	db, theirs := volumeOf("db", target, 0), s.NewDisk(lab.DiskSpec{})
	ours := target.Disk(0)
	u.attachWhole(db)
	u.Must("udevadm", "settle")
	u.stopWithGuard() // the guard would scan for the missing path, and delete the other disk
	path := func() string { return u.Sessions(target.IQN)[0].Disks[0] }

	u.Shell(`echo 1 >"/sys/block/$1/device/delete"`, path())
	target.Unmap(0)
	target.Map(0, theirs)
	u.Shell(`for host in /sys/class/iscsi_host/*; do echo '- - 0' >"/sys/class/scsi_host/${host##*/}/scan"; done`)

	s.Until("the other disk", func() bool { return path() != "" })
	equal(t, "what udev says of it", only(`^(ID_SERIAL=|SYSTEMD_READY=0)`, u.udevView("/dev/"+path())), []string{"ID_SERIAL=" + theirs.WWID})
	u.Shell(`echo 1 >"/sys/block/$1/device/delete"`, path())
	target.Unmap(0)
	target.Map(0, ours)
	u.Must("systemctl", "start", "lund")
	u.waitWhole(db, ours)
	u.proveAndDetach(db, target)
}

func TestAFoundDiskIsMarkedAsAPathOnceItIsOne(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	db := volumeOf("db", target, 0)
	found := u.diskByHand(db)

	u.attachWhole(db)

	s.Until("udev to hide the bare disk", func() bool { return slices.Contains(u.udevView(found), "SYSTEMD_READY=0") })
	u.detach("db")
	equal(t, "the holds", u.Glob("/run/lund/hints/*"), nil)
}

func TestPartitionsAppearOnTheMapAlone(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	db := volumeOf("db", target, 0)
	partition := fmt.Sprint("/dev/disk/by-id/dm-uuid-part1-mpath-", target.Disk(0).WWID)
	appears := func() { s.Until(partition, func() bool { return len(u.Glob(partition)) > 0 }) }

	u.Shell(`udevadm settle; echo type=83 | sfdisk --quiet --no-reread --no-tell-kernel "$1"`, u.attachWhole(db))
	appears()
	u.detach("db")
	u.CheckClean(target)

	u.attachWhole(db)
	appears()
	s.Until("the paths to have no partitions", func() bool { return len(u.Glob("/sys/block/sd*/sd*/partition")) == 0 })
	u.detach("db")
	u.CheckClean(target)
}

// On a first attach multipath's rules do not know the WWID yet, so only lund's keep systemd off the paths.
func TestSystemdIsKeptOffThePartitionsOfANewPath(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	db := volumeOf("db", target, 0)
	u.Shell(`udevadm settle; echo type=83 | sfdisk --quiet --no-reread --no-tell-kernel "$1"; udevadm settle`, u.attachWhole(db))
	u.detach("db")
	u.Shell(`sed -i "/$1/d" /etc/multipath/wwids`, target.Disk(0).WWID)
	// This rule runs after all others, and notes how each partition of a path was first offered.
	s.Defer(func() { u.Shell(`rm -f /run/offered-*; udevadm control --reload`) })
	u.WriteFile("/etc/udev/rules.d/99-zz-lab.rules",
		`ACTION=="add", KERNEL=="sd*1", RUN+="/usr/bin/touch /run/offered-ready=$env{SYSTEMD_READY}"`+"\n", 0o644)
	u.Must("udevadm", "control", "--reload")

	u.attachWhole(db)

	u.Must("udevadm", "settle")
	equal(t, "how the partitions were offered", u.Shell(`echo /run/offered-*`), "/run/offered-ready=0")
	u.detach("db")
	u.CheckClean(target)
}
