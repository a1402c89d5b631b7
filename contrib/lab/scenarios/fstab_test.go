//go:build lab

package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

func (u user) waitUnit(unit, state string) {
	u.t.Helper()
	u.scene.Until(unit+" to be "+state, func() bool { return u.unitState(unit) == state })
}

// keepFstab undoes the scene's changes to /etc/fstab at its end, and removes their directories.
func (u user) keepFstab(directories ...string) {
	u.t.Helper()
	u.scene.Defer(func() {
		u.Must("systemctl", "daemon-reload")
		for _, directory := range directories {
			u.scene.Until(directory+" to be removable", func() bool { return u.Run("rm", "--force", "--dir", directory).Code == 0 })
		}
	})
	u.WriteFile("/etc/fstab", u.Run("cat", "/etc/fstab").Stdout, 0o644)
}

// bootWithALateArray keeps the array away until systemd would have given up on a device.
func (u user) bootWithALateArray(host *lab.SecondHost) {
	u.t.Helper()
	u.everyLink(lab.Link.Cut)
	host.Boot()
	u.scene.Until("lund to start", func() bool { return u.unitState("lund") == "active" })
	// The lateness is the fault itself, and so a fixed time.
	const lateness = 2 * time.Minute
	start := time.Now()
	u.scene.Within(2*lateness, "the array to be late", func() error {
		if time.Since(start) < lateness {
			return fmt.Errorf("it has been away for only %s", time.Since(start))
		}
		return nil
	})
	u.everyLink(lab.Link.Heal)
}

func TestSystemdKnowsAVolumesDeviceWhileItIsAttached(t *testing.T) {
	s, u := begin(t)
	array := newShelf(s)
	for _, c := range []struct {
		name, unit string
		flags      []string
	}{
		{"db", "dev-lund-db", nil},
		{"my db:1", `dev-lund-my\x2520db\x253A1`, exclusive},
	} {
		v, disk := array.blank(c.name, "")
		s.Host.Shell(`echo type=83 | sfdisk --quiet "$1"`, disk.File)
		device := u.Must(v.attachCommand(c.flags...)...)

		u.waitUnit(c.unit+".device", "active")
		u.waitUnit(c.unit+`\x2dpart1.device`, "active")
		equal(t, "the partition's size", u.number("blockdev", "--getsize64", device+"-part1"), disk.Size-1<<20)

		u.detach(c.name)
		u.waitUnit(c.unit+".device", "inactive")
		u.waitUnit(c.unit+`\x2dpart1.device`, "inactive")
	}
	u.WaitClean(array.Target)
}

func TestASwapLineCannotHangTheBoot(t *testing.T) {
	s, u := begin(t)
	array := newShelf(s)
	swap, _ := array.blank("swap", "")
	u.attach(swap, "--persistent")
	u.keepFstab()
	timeLimit := func(name string) string {
		return u.Must("systemctl", "show", "--value", "--property=JobRunningTimeoutUSec", "dev-lund-"+name+".device")
	}

	u.Shell(`printf '/dev/lund/swap none swap _netdev 0 0\n/dev/lund/db /srv/db ext4 _netdev 0 0\n' >>/etc/fstab; systemctl daemon-reload`)

	contains(t, "what waits for the swap", u.Must("systemctl", "show", "--property=Before", "dev-lund-swap.swap"), "swap.target")
	equal(t, "the time limits", []bool{timeLimit("swap") == "infinity", timeLimit("db") == "infinity"}, []bool{false, true})
	contains(t, "the doctor's findings", u.Run("lunctl", "doctor", "--json").Stdout, "boot-swap")
	u.detach("swap")
	u.CheckClean(array.Target)
}

func TestTheDirectoryOfAnFstabLineTakesNoWritesWithoutItsVolume(t *testing.T) {
	s, u := begin(t)
	array := newShelf(s)
	db, _ := array.used("db", "ext4")
	logs, _ := array.used("logs", "ext4")
	place := u.newPlace()
	u.keepFstab()
	byName, byUUID := place+"/name", place+"/uuid"
	waitImmutable := func(directory string) {
		s.Until(directory+" to be immutable", func() bool { return strings.Contains(u.underMount(directory, "lsattr -ld").Stdout, "Immutable") })
	}
	u.attach(logs)
	uuid := u.Must("blkid", "--probe", "--match-tag=UUID", "--output=value", logs.device())
	u.Shell(`mkdir "$1"; touch "$1/stray"`, byName)
	u.Shell(`printf '%s %s ext4 _netdev,noauto 0 0\n' "$@" >>/etc/fstab; systemctl daemon-reload`, db.device(), byName, "UUID="+uuid, byUUID)
	waitImmutable(byName)

	u.attach(db)
	u.Must("mount", byName)
	u.Must("mount", "--mkdir", byUUID)
	u.checkNote(byName)
	waitImmutable(byUUID)
	u.Must("umount", byName, byUUID)
	u.mount("db", place+"/own")
	u.restart("lund")
	u.unmount(place + "/own")
	u.detach("db")
	u.Must("mount", byUUID)
	u.detach("logs", "--force")
	u.restart("lund")
	u.Run("umount", byUUID) // unless the detach has done so
	u.checkRefusesWrites(byName)
	u.checkRefusesWrites(byUUID)
	u.checkOrdinary(place + "/own")

	u.Shell(`sed -i '/_netdev/d' /etc/fstab; systemctl daemon-reload`)
	for _, directory := range []string{byName, byUUID} {
		s.Until(directory+" to be ordinary", func() bool { return u.Run("rm", "--recursive", directory).Code == 0 })
	}
}

func TestFstabCrypttabAndAMountUnitNameVolumesWithALateArray(t *testing.T) {
	s, u := begin(t)
	host, u := u.onSecondHost()
	array := newShelf(s)
	plain, plainDisk := array.used("plain", "ext4")
	parted, _ := array.blank("parted", "")
	locked, _ := array.blank("locked", "")
	for _, v := range []volume{plain, parted, locked} {
		u.attach(v, "--persistent")
	}
	u.Shell(`echo type=83 | sfdisk --quiet --no-reread --no-tell-kernel /dev/lund/parted; kpartx -a -p -part "$(realpath /dev/lund/parted)"; udevadm settle
		mkfs.ext4 -q /dev/lund/parted-part1
		cryptsetup luksFormat -q --pbkdf pbkdf2 --pbkdf-force-iterations 1000 /dev/lund/locked "$1"`, u.secretFile("key", "a key"))
	u.keepFstab("/srv/plain", "/srv/parted")
	u.WriteFile("/etc/crypttab", "unlocked /dev/lund/locked /root/key.secret luks\n", 0o644)
	u.Shell(`echo '/dev/lund/plain /srv/plain ext4 defaults 0 0' >>/etc/fstab; systemctl daemon-reload`)
	contains(t, "the doctor's findings", u.Run("lunctl", "doctor").Stdout, "/etc/fstab line", "/etc/crypttab line", "lacks _netdev")
	limit := u.Must("systemctl", "show", "--property=JobRunningTimeoutUSec", "--value", "dev-lund-plain.device")
	equal(t, "how long a line without _netdev holds up the boot", limit, "1min 30s")

	u.Shell(`sed -i '/lund/s/defaults/_netdev/' /etc/fstab; sed -i 's/luks$/luks,_netdev/' /etc/crypttab`)
	u.WriteFile("/etc/systemd/system/srv-parted.mount",
		"[Mount]\nWhat=/dev/lund/parted-part1\nWhere=/srv/parted\nOptions=_netdev\n[Install]\nWantedBy=remote-fs.target\n", 0o644)
	s.Defer(func() { u.Must("systemctl", "disable", "srv-parted.mount") })
	u.Shell(`systemctl daemon-reload; systemctl enable --now srv-parted.mount; systemctl start srv-plain.mount systemd-cryptsetup@unlocked`)
	equal(t, "whether the doctor still objects", strings.Contains(u.Run("lunctl", "doctor").Stdout, "tab line "), false)
	u.writeNote("/srv/parted")

	host.PowerOff()
	checkSound(t, s, plainDisk, "ext4")
	s.Until("the host to have logged out", func() bool { return array.SessionCount() == 0 })
	u.bootWithALateArray(host)

	for _, unit := range []string{"srv-plain.mount", "srv-parted.mount", "systemd-cryptsetup@unlocked.service"} {
		u.waitUnit(unit, "active")
	}
	u.checkNote("/srv/plain")
	u.checkNote("/srv/parted")
	u.checkRefusesWrites("/srv/plain")
	u.checkRefusesWrites("/srv/parted")
	contains(t, "the status", u.Must("lunctl", "status", "locked"), "unlocked (crypt, ")
	u.Must("systemctl", "stop", "srv-plain.mount", "srv-parted.mount", "systemd-cryptsetup@unlocked")
	for _, v := range []volume{plain, parted, locked} {
		u.detach(v.name)
	}
	u.WaitClean(array.Target)
}

// oldHost sets a host up as open-iscsi's and multipath's own manuals would.
const oldHost = `iscsiadm -m discovery -t sendtargets -p "$2"
	iscsiadm -m node -T "$1" -o update -n node.startup -v automatic
	for lun in $3; do
		multipath -a "$lun"
	done
	iscsiadm -m node -T "$1" --login`

func TestTheGuideToMovingAHost(t *testing.T) {
	s, u := begin(t)
	host, u := u.onSecondHost()
	target := s.NewTarget(lab.TargetSpec{IQN: "iqn.2026-01.org.example:prod", Portals: []string{lab.Portal1, lab.Portal2}, LUNs: []int{0, 1, 2}})
	u.configureMultipath("defaults {\n\tuser_friendly_names yes\n}\n")
	u.WriteFile("/etc/multipath/bindings", fmt.Sprintf("mpatha %s\nmpathb %s\nmpathc %s\n", target.Disk(0).WWID, target.Disk(1).WWID, target.Disk(2).WWID), 0o600)
	u.restart("multipathd")
	u.Shell(oldHost, target.IQN, lab.Portal1, target.Disk(0).WWID+" "+target.Disk(1).WWID+" "+target.Disk(2).WWID)
	s.Until("three maps with two paths each", func() bool {
		maps := u.Maps()
		return !slices.ContainsFunc([]int{0, 1, 2}, func(lun int) bool { return len(maps[target.Disk(lun).WWID].Disks) != 2 })
	})
	places := []string{"/srv/files", "/srv/logs", "/srv/db"}
	u.keepFstab(places...)
	u.Shell(`udevadm settle; mkfs.ext4 -q /dev/mapper/mpatha; mkfs.ext4 -q -L logs /dev/mapper/mpathb
		vgcreate data /dev/mapper/mpathc; lvcreate --size 16M --name db data; mkfs.ext4 -q /dev/data/db; udevadm settle
		printf '%s ext4 _netdev 0 0\n' '/dev/mapper/mpatha /srv/files' 'LABEL=logs /srv/logs' '/dev/data/db /srv/db' >/etc/fstab
		systemctl daemon-reload; systemctl start srv-files.mount srv-logs.mount srv-db.mount`)
	var writers []*lab.Writer
	for _, place := range places {
		u.writeNote(place)
		writers = append(writers, u.startFileWriter(place))
	}

	guide{page: "docs/guide-move.md", hosts: map[string]user{"": u}, reboot: func() {
		for _, writer := range writers {
			writer.Finish()
		}
		for _, place := range places {
			u.checkRefusesWrites(place)
		}
		host.PowerOff()
		s.Until("the host to have logged out", func() bool { return target.SessionCount() == 0 })
		u.bootWithALateArray(host)
		u.waitBooted()
		for _, name := range []string{"mpatha", "mpathb", "mpathc"} {
			u.waitHealthy(name)
		}
		for _, place := range places {
			u.checkNote(place)
		}
	}}.follow(t)

	u.Shell(`lunctl export mpathc >/tmp/mpathc.toml; lund --check-config /tmp/mpathc.toml; rm /tmp/mpathc.toml
		systemctl stop srv-files.mount srv-logs.mount srv-db.mount
		for name in mpatha mpathb mpathc; do lunctl detach $name; done
		iscsiadm -m discoverydb -t sendtargets -p "$1" -o delete`, lab.Portal1)
	u.WaitClean(target)
}
