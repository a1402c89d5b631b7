package block

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lund-storage/lund/daemon/devmapper"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/sysfs/sysfstest"
	"github.com/lund-storage/lund/daemon/volume"
)

type files = sysfstest.Files

const rootMount = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"

// machine has disk sdb under map dm-0 under partition dm-1. A device node is a file that
// holds its number.
type machine struct {
	*Devices
	sysfstest.Tree
	busyUntil time.Time // dm-1 is open until then
}

func newMachine(t *testing.T) *machine {
	m := &machine{Tree: sysfstest.New(t)}
	m.Devices = &Devices{sys: m.Path("sys"), proc: m.Path("proc"), dev: m.Path("dev"), udevData: m.Path("udev")}
	m.numberOf = func(path string) string { return sysfs.Text(m.Root, strings.TrimPrefix(path, m.Root)) }
	m.status = func(uuid string) (devmapper.Device, error) {
		if uuid == "mpath-36" || time.Now().Before(m.busyUntil) {
			return devmapper.Device{Opens: 1}, nil
		}
		return devmapper.Device{}, nil
	}
	m.Put("sys/class/block", files{
		"sdb/dev": "8:16", "sdb/holders/dm-0": "",
		"dm-0/dev": "253:0", "dm-0/dm/uuid": "mpath-36", "dm-0/holders/dm-1": "", "dm-0/uevent": "",
		"dm-1/dev": "253:1", "dm-1/dm/uuid": "part1-mpath-36",
	})
	m.Put("dev", files{"sdb": "8:16", "dm-0": "253:0", "dm-1": "253:1"})
	m.Put("proc/self", files{"mountinfo": rootMount, "ns/mnt": "-> mnt:[1]"})
	return m
}

func (m *machine) process(pid int, comm, cgroup, device string) {
	m.Put(fmt.Sprint("proc/", pid), files{"comm": comm, "cgroup": cgroup, "fd/3": "-> " + m.Path("dev", device), "fd/4": "-> " + m.Path("dev", device)})
}

func (m *machine) wantUsers(t *testing.T, device string, want ...string) {
	t.Helper()
	got, err := m.Users(t.Context(), []string{device})
	slices.Sort(got)
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v\nwant %q", got, err, want)
	}
}

func TestUsersAreNamedOnceThroughMapsAndPartitions(t *testing.T) {
	m := newMachine(t)
	mounts := rootMount + "2 1 253:1 / /mnt/a\\012b rw - ext4 /dev/dm-1 rw\n3 1 0:50 / /btrfs rw - btrfs /dev/dm-0 rw\n"
	m.Put("proc", files{
		"self/mountinfo": mounts + "4 1 0:5 /dm-0 /raw rw - devtmpfs udev rw\n",
		"swaps":          "Filename Type\n/dev/dm-1 partition 1 0 -2\n",
		"9000007/comm":   "pod", "9000007/ns/mnt": "-> mnt:[2]", "9000007/mountinfo": mounts + "9 1 253:1 / /data rw - ext4 x rw\n",
	})
	m.Put("sys/class/block", files{
		"dm-1/holders/dm-2": "", "dm-2/dm/uuid": "LVM-x", "dm-2/dm/name": "vg-lv", "loop0/loop/backing_file": "/dev/dm-0",
	})
	m.process(9000008, "dd", "", "dm-0")
	m.wantUsers(t, "sdb", "LVM volume vg-lv", "loop device loop0", "process dd (pid 9000008)", "swap on dm-1",
		"the mount at /btrfs", "the mount at /data in the namespace of process pod (pid 9000007)", "the mount at /mnt/a b", "the mount at /raw")
}

func TestTheStackItselfIsNoUser(t *testing.T) {
	m := newMachine(t)
	m.process(9000001, "multipathd", "", "sdb")
	m.process(9000002, "blkid", "0::/system.slice/systemd-udevd.service/udev", "sdb")
	m.process(9000012, "pvs", "0::/system.slice/lund.service", "sdb")
	m.process(9000013, "vgchange", "0::/system.slice/lund-lvm-ABC.service", "sdb")
	m.process(os.Getpid(), "lund", "", "sdb")
	m.wantUsers(t, "sdb")
	m.wantUsers(t, "gone")
}

func TestClosedMapNeedsNoSearch(t *testing.T) {
	m := newMachine(t)
	m.process(9000008, "dd", "", "dm-0") // would be found by one
	m.wantUsers(t, "dm-0")
}

func TestNamelessOpenCountsOnlyIfItLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t)
		m.busyUntil = time.Now().Add(sysfs.UdevProbeTime / 2)
		m.wantUsers(t, "dm-0")
		m.busyUntil = time.Now().Add(time.Hour)
		if got, err := m.Users(t.Context(), []string{"dm-0"}); len(got) != 1 || !strings.Contains(got[0], "dm-1") {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func TestASlowProbeIsWaitedForAndAStuckOneIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t)
		m.process(9000002, "(udev-worker)", "", "dm-1")
		m.busyUntil = time.Now().Add(slowProbeTime / 2)
		m.wantUsers(t, "dm-0")
		m.busyUntil = time.Now().Add(time.Hour)
		m.wantUsers(t, "dm-0", "udev or LVM, whose probe of dm-1 does not end")
	})
}

func TestUnmountTakesOnlyTheDevicesMounts(t *testing.T) {
	const ours = "2 1 253:1 / /mnt/a rw - ext4 x rw\n3 1 253:1 /sub /b rw - ext4 x rw\n"
	for other, want := range map[string][]string{
		"4 1 0:9 / /mnt/ab rw - tmpfs x rw\n": {"/b", "/mnt/a"},
		"4 2 0:9 / /mnt/a rw - tmpfs x rw\n":  {"/b"},
		"4 1 0:9 / /mnt rw - tmpfs x rw\n":    {"/b"},
	} {
		m := newMachine(t)
		table := slices.Collect(strings.Lines(rootMount + ours + other))
		m.Put("proc/self", files{"mountinfo": strings.Join(table, "")})
		var got []string
		m.unmount = func(path string, _ int) error {
			got = append(got, path)
			table = slices.DeleteFunc(table, func(line string) bool { return strings.Fields(line)[4] == path })
			m.Put("proc/self", files{"mountinfo": strings.Join(table, "")})
			return nil
		}
		err := m.Unmount(t.Context(), "dm-0")
		if !slices.Equal(got, want) || (len(want) == 1) != (volume.KindOf(err) == volume.Busy) {
			t.Errorf("beside %q: unmounted %q, %v", other, got, err)
		}
	}
}

func TestFlushFailsUnlessTheDeviceIsGone(t *testing.T) {
	m := newMachine(t)
	m.Remove("dev/sdb")
	if err := m.Flush(t.Context(), "sdb"); err == nil {
		t.Error("a disk that cannot be opened counts as flushed")
	}
	m.Remove("sys/class/block/sdb")
	if err := m.Flush(t.Context(), "sdb"); err != nil {
		t.Error(err)
	}
}

func TestAnnounceAddsWhatUdevNeverSaw(t *testing.T) {
	m := newMachine(t)
	for _, want := range []string{"add", "change"} {
		err := m.TriggerUdev("dm-0")
		if got := sysfs.Text(m.dir("dm-0"), "uevent"); got != want || err != nil {
			t.Errorf("got %q, %v", got, err)
		}
		m.Put("udev", files{"b253:0": ""})
	}
}

func TestLinksDangleRatherThanMislead(t *testing.T) {
	const name = "../a b"
	m := newMachine(t)
	m.Put("dev/disk/by-id", files{"scsi-36": "-> ../../sdb", "dm-uuid-mpath-36": "-> ../../dm-0"})
	m.Put("sys/dev/block", files{"8:16": "-> ../../class/block/sdb", "253:0": "-> ../../class/block/dm-0"})
	for top, want := range map[host.DeviceKind]string{host.PlainDisk: "sdb", host.MultipathMap: "dm-0", host.WriteBarrier: ""} {
		if err := m.Link(name, "36", top); err != nil || m.Linked(name) != want {
			t.Errorf("got %q, %v", m.Linked(name), err)
		}
	}
	if err := m.Link(name, "../../../sda", host.MultipathMap); err == nil {
		t.Error("a WWID was taken for a path")
	}
	m.Remove("dev/disk")
	if got := m.Linked(name); got != "" {
		t.Errorf("the link leads to %s", got)
	}
	for range 2 {
		err := m.Unlink(name)
		if left, _ := os.ReadDir(filepath.Dir(m.LinkPath(name))); err != nil || len(left) > 0 {
			t.Errorf("left %v, %v", left, err)
		}
	}
}

func TestUdevIsAwaitedOnlyWhileItMayBeBehindWithARemoval(t *testing.T) {
	const entry, queue = "udev/b253:0", "queue"
	seen := files{entry: "S:mapper/36\nI:100\n"}
	for name, c := range map[string]struct {
		before, after files
		done          bool
	}{
		"behind":                  {seen, files{entry: "I:100\n", queue: ""}, false},
		"in the middle of it":     {seen, files{"dev/disk/by-id/dm-uuid-mpath-36": "", queue: ""}, false},
		"idle":                    {seen, seen, true},
		"busy with other devices": {seen, files{queue: ""}, true},
		"at the number's next":    {seen, files{entry: "I:200\n", queue: ""}, true},
		"behind with its making":  {nil, files{queue: ""}, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			m := newMachine(t)
			m.Put("", c.before)
			removed := m.UdevEntry("dm-0")
			if c.before != nil {
				m.Remove(entry)
			}
			m.Put("", c.after)
			if done := m.AwaitRemoval(t.Context(), "36", removed, time.Minute); done != c.done {
				t.Errorf("%s: got %t", name, done)
			}
		})
	}
}

func TestUdevLagsUntilItsEntryIsThatOfTodaysDevice(t *testing.T) {
	for entry, want := range map[string]bool{"": true, "I:1\nE:LUND_DISKSEQ=7\n": true, "I:1\nE:LUND_DISKSEQ=71\n": false, "I:1\n": false} {
		m := newMachine(t)
		m.Put("sys/class/block/dm-0", files{"dev": "253:0\n", "diskseq": "71\n"})
		if entry != "" {
			m.Put("udev", files{"b253:0": entry})
		}
		if got := m.UdevLags("dm-0"); got != want {
			t.Errorf("%q: got %t", entry, got)
		}
	}
}

func TestAProcessThatHasOnlyTheGenericDeviceIsAUser(t *testing.T) {
	m := newMachine(t)
	m.Put("", files{"sys/class/block/sdb/device/scsi_generic/sg1/dev": "21:1", "dev/sg1": "c21:1", "dev/sg2": "c21:2"})
	m.process(9000008, "qemu", "", "sg1")
	m.process(9000009, "smartd", "", "sg2")
	m.wantUsers(t, "sdb", "process qemu (pid 9000008)")
}
