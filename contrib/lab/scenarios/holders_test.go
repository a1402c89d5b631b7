//go:build lab

package scenarios

import (
	"strings"
	"syscall"
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

func TestMountInAnotherNamespaceIsBusy(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	db := volumeOf("db", target, 0)
	u.Must("mkfs.ext4", "-q", u.attachWhole(db))
	container := u.Start("unshare", "--mount", "sh", "-ec", `mount "$0" /mnt; echo mounted; exec sleep infinity`, db.device())
	container.WaitForOutput("mounted")

	refused(t, u.Run("lunctl", "detach", "db"), "Busy", "/mnt")

	container.Stop(syscall.SIGTERM)
	u.proveAndDetach(db, target)
}

// waitForLVM waits for the activations that udev's rules start in the background.
func (u user) waitForLVM() {
	u.t.Helper()
	u.Must("udevadm", "settle")
	u.scene.Until("LVM to be done", func() bool {
		return u.Shell(`systemctl list-jobs --quiet "$1"; systemctl list-units --quiet --state=running "$1"`, "lvm-activate-*") == ""
	})
}

func TestGuestsPartitionsAndVolumeGroupDoNotPinTheDevice(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	s.Defer(func() { u.Run("dmsetup", "remove", "--retry", "guest-root") })
	loop := u.Shell(`echo type=8e | sfdisk --quiet "$1"; losetup --find --show --offset 1M "$1"`, target.Disk(0).File)
	u.Shell(`vgcreate guest "$1"; lvcreate --activate n --zero n --size 8M --name root guest`, loop)
	u.waitForLVM()
	// LVM activates a group only the first time that it sees it, so it is made to forget this one.
	u.Shell(`vgchange --activate n guest; losetup --detach "$1"; rm -f /run/lvm/*_online/* /run/lvm/pvs_lookup/*`, loop)

	u.attachWhole(volumeOf("vm", target, 0))

	u.waitForLVM()
	if devices := u.Must("dmsetup", "ls"); strings.Contains(devices, "guest-root") {
		t.Fatalf("the host has activated the guest's volume:\n%s", devices)
	}
	u.detach("vm")
	u.CheckClean(target)
}

func TestDetachWhileUdevProbesTheMap(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}})
	db := volumeOf("db", target, 0)

	for range 3 {
		probes := u.Start("sh", "-c", `while udevadm trigger --settle "$0"; do echo probed; done`, u.attach(db))
		probes.WaitForOutput("probed")

		u.detach("db")

		probes.Stop(syscall.SIGKILL)
		u.CheckClean(target)
	}
}

func TestBlacklistedDiskIsRefusedRatherThanUsedBare(t *testing.T) {
	s, u := begin(t)
	target := s.NewTarget(lab.TargetSpec{})
	s.Defer(func() { u.restart("multipathd") })
	u.WriteFile("/etc/multipath.conf", "blacklist {\n\twwid "+target.Disk(0).WWID+"\n}\n", 0o644)
	u.restart("multipathd")

	refused(t, u.tryAttach(volumeOf("db", target, 0), "--timeout", "15s"), "Unsupported", "blacklist")

	u.WaitClean(target)
}
