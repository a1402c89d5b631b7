//go:build lab

package scenarios

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

// diary is a service that needs the volume "db" on a directory. It syncs nothing, and holds nothing open,
// so only the order of the units keeps its entries off the bare directory.
const diary = `[Unit]
Requires=lund-volume@db.service
After=lund-volume@db.service

[Service]
ExecStartPre=sh -c 'echo started >>%[1]s/diary'
ExecStart=sleep infinity
ExecStopPost=sh -c 'echo stopped >>%[1]s/diary'

[Install]
WantedBy=multi-user.target
`

func TestServiceOnADeclaredMountThroughAReboot(t *testing.T) {
	s, u := begin(t)
	host, u := u.onSecondHost()
	array, data, podData := newShelf(s), u.newPlace(), u.newPlace()
	db, disk := array.blank("db", "ext4")
	pod, podDisk := array.used("pod", "ext4")
	s.Defer(func() { u.restart("lund") })
	u.WriteFile("/etc/lund/volumes.d/db.toml", fmt.Sprintf(
		"target = %q\nportals = [%q]\nlun = %d\ndirectory = %q\nfs = \"ext4\"\nformat = true\noptions = \"noatime,commit=600\"\n",
		db.target, lab.Portal1, db.lun, data), 0o644)
	u.WriteFile("/etc/systemd/system/diary.service", fmt.Sprintf(diary, data), 0o644)
	s.Defer(func() { u.Must("systemctl", "disable", "--now", "diary", "lund-volume@db") })
	u.restart("lund")
	u.Must("systemctl", "enable", "--now", "diary")
	u.attach(pod, "--directory", podData, "--auto-detach")
	before := u.checkMounted(data, "ext4", "noatime", "commit=600")

	u.restart("lund")

	u.waitMount("db", "mounted")
	equal(t, "the mount after a restart of lund", u.checkMounted(data, "ext4"), before)
	equal(t, "the diary after a restart of lund", u.ReadFile(data+"/diary"), "started\n")
	equal(t, "the service", u.unitState("diary"), "active")

	atMost(t, "the shutdown", host.PowerOff(), time.Minute)

	checkSound(t, s, disk, "ext4")
	checkSound(t, s, podDisk, "ext4")
	equal(t, "the diary on the array", s.Host.Must("debugfs", "-R", "cat diary", disk.File), "started\nstopped")

	stopPortals(array.Target)
	host.Boot()

	s.Until("db to be listed", func() bool { return u.Run("lunctl", "status", "db", "--json").Code == 0 })
	u.waitStatus("db", "trying in vain", func(s status) bool { return len(s.Paths) > 0 && s.Paths[0].LastError != "" })
	s.Until("the volume's unit to wait", func() bool { return u.unitState("lund-volume@db") == "activating" })
	equal(t, "the service", u.unitState("diary"), "inactive")
	equal(t, "the bare directory", u.Must("ls", "-A", data), "")
	_, afterService, _ := strings.Cut(u.Must("journalctl", "--boot=-1", "--unit=diary", "--unit=lund"), "Stopped diary")
	contains(t, "the last boot's journal after the service stopped", afterService, "Stopping lund")

	startPortals(array.Target)

	s.Until("the service to start", func() bool { return u.unitState("diary") == "active" })
	u.checkMounted(data, "ext4", "noatime")
	equal(t, "the diary", u.ReadFile(data+"/diary"), "started\nstopped\nstarted\n")

	// A mount from before the boot is not taken to be there still.
	u.waitMount("pod", "dormant")
	equal(t, "the dormant volume's mounts", u.hostMounts(podData), nil)
	u.attach(pod, "--directory", podData, "--auto-detach")
	u.checkNote(podData)
	u.unmount(podData)
	refused(t, u.Run("lunctl", "status", "pod"), "NotFound")
}
