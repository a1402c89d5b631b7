//go:build lab

package scenarios

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// configureMultipath gives multipathd a configuration until the end of the scene.
func (u user) configureMultipath(text string) {
	u.t.Helper()
	u.scene.Defer(func() { u.restart("multipathd") })
	u.WriteFile("/etc/multipath.conf", text, 0o644)
	u.restart("multipathd")
}

func TestTheAdviceForADevnodeBlacklistWorks(t *testing.T) {
	const blacklist = "blacklist {\n\tdevnode \"^sd[a-z0-9]+\"\n}\n"
	s, u := begin(t)
	u.configureMultipath(blacklist)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	db := volumeOf("db", target, 0)

	r := u.tryAttach(db)
	refused(t, r, "Unsupported", `devnode "^sd[a-z0-9]+"`)
	u.CheckClean(target)

	advised := regexp.MustCompile(`add (.*) to blacklist_exceptions`).FindStringSubmatch(r.Stderr)
	u.configureMultipath(blacklist + "blacklist_exceptions {\n\t" + advised[1] + "\n}\n")
	u.attachWhole(db)
	u.proveAndDetach(db, target)
}

func TestAnotherUIDAttributeIsRefusedByName(t *testing.T) {
	s, u := begin(t)
	u.configureMultipath("overrides {\n\tuid_attribute ID_WWN\n}\n")
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	db := volumeOf("db", target, 0)

	refused(t, u.tryAttach(db), "Unsupported", "uid_attribute")
	u.WaitClean(target)
	equal(t, "maps under any name", len(u.Maps()), 0)

	u.configureMultipath("devices {\n\tdevice {\n\t\tvendor OTHER\n\t\tproduct .*\n\t\tuid_attribute ID_WWN\n\t}\n}\n")
	u.attachWhole(db)
	u.proveAndDetach(db, target)
}

func TestABlacklistedProtocolOrDeviceIsRefusedByName(t *testing.T) {
	for name, entry := range map[string]string{
		"protocol": `protocol "scsi:iscsi"`,
		"device":   "device {\nvendor \"LIO-ORG\"\nproduct \".*\"\n}",
	} {
		t.Run(name, func(t *testing.T) {
			s, u := begin(t)
			u.configureMultipath("blacklist {\n" + entry + "\n}\n")
			target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})

			refused(t, u.tryAttach(volumeOf("db", target, 0)), "Unsupported", "blacklist", name)
			u.WaitClean(target)
		})
	}
}

// liveThroughRepairAndResize takes LUN 0, exclusive on two portals, and LUN 1, shared on one, from attach to detach.
func (u user) liveThroughRepairAndResize(target *lab.Target) {
	u.t.Helper()
	db, single := volumeOf("db", target, 0), volumeOf("single", target, 1).via(lab.Portal1)
	writer := u.StartWriter(u.attachWhole(db, "--exclusive"))
	u.attachWhole(single)
	u.waitRideOut("db", "120s")

	u.Must("iscsiadm", "-m", "session", "-r", strconv.Itoa(u.SessionIDs(target.IQN)[0]), "--logout")
	u.scene.Until("three sessions again", func() bool { return len(u.SessionIDs(target.IQN)) == 3 })
	u.waitHealthy("db")
	target.Disk(0).Resize(64 << 20)
	equal(u.t, "the size", u.number("lunctl", "resize", "db"), 64<<20)

	writer.Finish()
	u.waitHealthy("single")
	u.CheckIO(single.device(), target.Disk(1))
	u.detach("single")
	u.proveAndDetach(db, target)
}

var twoLUNsOnTwoPortals = lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}, LUNs: []int{0, 1}}

func TestAVolumesLifeUnderCommonMultipathSettings(t *testing.T) {
	const lio = "vendor \"LIO-ORG\"\nproduct \".*\"\n"
	for name, text := range map[string]string{
		// This is what Red Hat's mpathconf --enable writes.
		"friendly names": "defaults {\nuser_friendly_names yes\nfind_multipaths yes\n}\n",
		"an alias":       "multipaths {\nmultipath {\nwwid WWID0\nalias data\n}\n}\n",
		"listed WWIDs":   "blacklist {\nwwid \".*\"\n}\nblacklist_exceptions {\nwwid WWID0\nwwid WWID1\n}\n",
		"a vendor's entry": "devices {\ndevice {\n" + lio + "path_grouping_policy failover\npath_selector \"round-robin 0\"\n" +
			"path_checker directio\ndetect_checker no\nfailback manual\nno_path_retry fail\n}\n}\n",
		"a hypervisor's overrides": "defaults {\nflush_on_last_del yes\ndev_loss_tmo 30\nskip_kpartx yes\ndeferred_remove yes\n}\n" +
			"overrides {\nno_path_retry 16\n}\n",
		"a cluster's reservation keys": "defaults {\nreservation_key file\n}\n",
	} {
		t.Run(name, func(t *testing.T) {
			s, u := begin(t)
			target := s.NewTarget(twoLUNsOnTwoPortals)
			u.configureMultipath(strings.NewReplacer("WWID0", target.Disk(0).WWID, "WWID1", target.Disk(1).WWID).Replace(text))

			u.liveThroughRepairAndResize(target)
		})
	}
}

// Red Hat and SUSE keep upstream's numbers, so their rules make a device's links before Debian's do.
func TestTheMapUnderABarrierHasNoLinksWithUpstreamsRuleOrder(t *testing.T) {
	s, u := begin(t)
	s.Defer(func() { u.Must("udevadm", "control", "--reload") })
	for debian, upstream := range map[string]string{"55-dm": "10-dm", "56-dm-mpath": "11-dm-mpath", "60-persistent-storage-dm": "13-dm-disk"} {
		u.WriteFile("/etc/udev/rules.d/"+upstream+".rules", u.ReadFile("/usr/lib/udev/rules.d/"+debian+".rules"), 0o644)
		u.WriteFile("/etc/udev/rules.d/"+debian+".rules", "", 0o644)
	}
	u.Must("udevadm", "control", "--reload")
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	db, disk := volumeOf("db", target, 0), target.Disk(0)
	fillDisk(s, disk, "ext4")

	u.attachWhole(db, "--exclusive")

	equal(t, "the map's links by UUID", only(`^disk/by-uuid/`, u.udevView(u.Maps()[disk.WWID].Device)), []string{})
	equal(t, "the barrier's links by UUID", len(only(`^disk/by-uuid/`, u.udevView(u.checkBarrier(db, disk)))), 1)
	u.detach("db")
	u.CheckClean(target)
}
