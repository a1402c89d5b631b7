//go:build lab

package scenarios

import (
	"syscall"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

func (u user) activeLogicalVolumes() string {
	u.t.Helper()
	return u.Shell(`dmsetup info --columns --noheadings --select 'uuid=~^LVM-' --options name | grep -v '^No devices' | sort | xargs`)
}

func TestAVolumeGroupOnTwoVolumesComesAndGoesWithThem(t *testing.T) {
	s, u := begin(t)
	array := newShelf(s)
	one, _ := array.blank("one", "")
	two, _ := array.blank("two", "")
	place := u.newPlace()
	attachBoth := func() {
		u.attach(one, "--activate-lvm", "--exclusive")
		contains(t, "the first volume's reason", u.status("one").Reason, `volume group "data" is not active`)
		u.attach(two, "--activate-lvm")
		equal(t, "the logical volumes", u.activeLogicalVolumes(), "data-small data-wide")
		u.waitHealthy("one")
	}
	u.attach(one, "--activate-lvm", "--exclusive")
	u.attach(two, "--activate-lvm")
	u.Shell(`echo type=8e | sfdisk --quiet --no-reread --no-tell-kernel /dev/lund/one; udevadm trigger --settle "$(realpath /dev/lund/one)"; udevadm settle
		devices=--devices=/dev/lund/one-part1,/dev/lund/two
		vgcreate $devices data /dev/lund/one-part1 /dev/lund/two
		lvcreate $devices --size 4M --name small data /dev/lund/two
		lvcreate $devices --extents 100%FREE --name wide data
		mkfs.ext4 -q /dev/data/wide; mkfs.ext4 -q /dev/data/small; mount /dev/data/small "$1"`, place)

	// That logical volume lies wholly on the other volume.
	refused(t, u.Run("lunctl", "detach", "one"), "Busy", place)
	contains(t, "the status", u.Must("lunctl", "status", "two"), "data-small (lvm, ", ") on "+place)
	u.Must("umount", place)
	u.detach("one")
	equal(t, "the logical volumes", u.activeLogicalVolumes(), "")
	u.waitBecause("two", "degraded", "is not active")
	u.detach("two")

	u.attach(two)
	u.waitForLVM()
	equal(t, "the logical volumes without the option", u.activeLogicalVolumes(), "")
	u.detach("two")

	attachBoth()
	u.Must("dmsetup", "remove", "--retry", "data-small")
	u.restart("lund")
	u.waitHealthy("one")
	u.waitHealthy("two")
	equal(t, "the logical volumes after a restart of lund", u.activeLogicalVolumes(), "data-wide")

	u.Must("mount", "/dev/data/wide", place)
	user := u.occupy(place)
	u.detach("one", "--force")
	equal(t, "the mounts after a forced detach", u.hostMounts(place), nil)
	u.detach("two")
	refused(t, u.tryAttach(two, "--activate-lvm"), "Busy", "since a forced detach")
	user.Stop(syscall.SIGTERM)
	u.WaitClean(array.Target)
	s.Until("the last logical volume to go", func() bool { return u.activeLogicalVolumes() == "" })
}

// keepLVMConf restores LVM's configuration when the scenario ends.
func (u user) keepLVMConf() {
	u.t.Helper()
	u.Must("cp", "--archive", "/etc/lvm", "/etc/lvm.saved")
	u.scene.Defer(func() { u.Shell("cp /etc/lvm.saved/*.conf /etc/lvm; rm --recursive /etc/lvm.saved") })
}

func TestTheDoctorsFilterLetsLVMChangeAGroupOnAnExclusiveVolume(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1, lab.Portal2}})
	u.keepLVMConf()
	u.Must("vgcreate", "data", u.attachWhole(volumeOf("db", target, 0), "--exclusive", "--activate-lvm"))
	create := []string{"lvcreate", "--size=8M", "--name=db", "data"}
	contains(t, "LVM's refusal", u.Run(create...).Stderr, "duplicate PV")
	contains(t, "the doctor's findings", u.Run("lunctl", "doctor", "--json").Stdout, "lvm-duplicates", "r|^/dev/lund-hidden/|")

	u.Must("sed", "--in-place", `/^devices {/a global_filter = [ "r|^/dev/lund-hidden/|" ]`, "/etc/lvm/lvm.conf")

	u.Must(create...)
	u.Must("multipathd", "reconfigure", "all")
	target.Disk(0).Resize(2 * lab.DefaultSize)
	u.Shell("lunctl resize db; pvresize /dev/lund/db; lvextend --extents +100%FREE data/db")
	equal(t, "LVM's warnings", u.Run("pvs").Stderr, "")
	equal(t, "what the group lies on", u.Shell(`realpath $(pvs --noheadings --options pv_name)`), u.Must("realpath", "/dev/lund/db"))
	contains(t, "the doctor's findings", u.Run("lunctl", "doctor").Stdout, "LVM does not read the maps")
	u.detach("db", "--release")
	u.CheckClean(target)
	equal(t, "the links of hidden maps", u.Glob("/dev/lund-hidden/*"), nil)
}

func TestAThinPoolOnAnEncryptedVolumeAndItsClone(t *testing.T) {
	s, u := begin(t)
	array := newShelf(s)
	disk := s.NewDisk(lab.DiskSpec{Size: 96 << 20})
	db := array.put("db", disk)
	flags := u.passphraseFlags(firstPassphrase, "--activate-lvm")
	u.attach(db, append(flags, "--format")...)
	u.Shell(`vgcreate data /dev/lund/db; lvcreate --size 32M --thinpool pool data; lvcreate --virtualsize 8M --thin --name thin data/pool
		echo "$1" | dd of=/dev/data/thin conv=fsync status=none`, note)
	u.detach("db")
	equal(t, "the logical volumes", u.activeLogicalVolumes(), "")
	u.Must("modprobe", "--remove", "dm_thin_pool") // as after a reboot
	copied := s.NewDisk(lab.DiskSpec{Size: disk.Size})
	u.Must("dd", "if="+disk.File, "of="+copied.File, "bs=1M", "conv=notrunc,sparse")

	u.attach(db, flags...)
	equal(t, "the thin volume's data", u.Must("head", "--lines=1", "/dev/data/thin"), note)
	refused(t, u.tryAttach(array.put("clone", copied), flags...), "Conflict", "vgimportclone")
	equal(t, "the thin volume's data after that", u.Must("head", "--lines=1", "/dev/data/thin"), note)

	u.detach("db")
	u.CheckClean(array.Target)
}

func TestTheLVMAndFstabGuide(t *testing.T) {
	s, u := begin(t)
	host, u := u.onSecondHost()
	target := newManualTarget(s, manualIQN, lab.CHAP{})
	u.keepFstab("/srv/db")
	u.keepLVMConf()

	guide{page: "docs/guide-lvm.md", hosts: map[string]user{"": u}, reboot: func() {
		u.writeNote("/srv/db")
		host.Reboot()
		u.waitBooted()
		u.waitHealthy("db")
		u.checkNote("/srv/db")
		u.checkRefusesWrites("/srv/db")
	}}.follow(t)

	u.CheckClean(target)
}
