//go:build lab

// These tests mount filesystems on loop devices, so they need root and the kernel under test.
// The scenario TestMarksOnTheRealKernel runs them in a guest.

package filesystems

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// loopDisk is a filesystem in a file, which this host reaches through one loop device. A second
// loop device stands for another host: it shares no cache with the first.
type loopDisk struct {
	t                *testing.T
	fs, file         string
	device, observer string
	directory        string
	mounted          bool
}

func shell(t *testing.T, script string, args ...string) string {
	t.Helper()
	output, err := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", script, args, err, output)
	}
	return strings.TrimSpace(string(output))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newLoopDisk(t *testing.T, fs, mkfs string, sectorSize int) *loopDisk {
	t.Helper()
	d := &loopDisk{t: t, fs: fs, file: filepath.Join(t.TempDir(), "disk"), directory: t.TempDir()}
	shell(t, `truncate --size 320M "$1"; `+mkfs+` -q "$1"`, d.file)
	for _, name := range []*string{&d.device, &d.observer} {
		path := shell(t, `losetup --find --show --sector-size "$2" "$1"`, d.file, fmt.Sprint(sectorSize))
		t.Cleanup(func() { shell(t, `losetup --detach "$1"`, path) })
		*name = filepath.Base(path)
	}
	// An open device keeps its page cache, which a buffered read would be answered from.
	held, err := os.Open("/dev/" + d.observer)
	must(t, err)
	t.Cleanup(func() {
		held.Close()
		if d.mounted {
			d.unmount()
		}
	})
	return d
}

// mount returns the ID that it gave to markMounted.
func (d *loopDisk) mount(attributes int, options ...string) string {
	d.t.Helper()
	config, err := configure(d.fs, append([]string{"source=/dev/" + d.device}, options...))
	must(d.t, err)
	defer sysfs.Close(config)
	must(d.t, unix.FsconfigCreate(config))
	tree, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, attributes)
	must(d.t, err)
	defer sysfs.Close(tree)
	id := NewMarkID()
	must(d.t, markMounted(tree, d.fs, id, options))
	must(d.t, unix.MoveMount(tree, "", unix.AT_FDCWD, d.directory, unix.MOVE_MOUNT_F_EMPTY_PATH))
	d.mounted = true
	return id
}

func (d *loopDisk) unmount() {
	d.t.Helper()
	must(d.t, unix.Unmount(d.directory, 0))
	d.mounted = false
}

// crash ends the mount with no further write, as a power loss would.
func (d *loopDisk) crash() {
	d.t.Helper()
	const shutdown, noLogFlush = 0x8004587d, 2 // FS_IOC_SHUTDOWN
	root, err := unix.Open(d.directory, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	must(d.t, err)
	err = unix.IoctlSetPointerInt(root, shutdown, noLogFlush)
	sysfs.Close(root)
	must(d.t, err)
	// Linux 6.12 still writes the superblock when it unmounts an ext4 that has no journal.
	saved := filepath.Join(d.t.TempDir(), "superblock")
	shell(d.t, `dd if="$1" of="$2" bs=4096 count=1 iflag=direct`, "/dev/"+d.device, saved)
	d.unmount()
	shell(d.t, `dd if="$2" of="$1" bs=4096 oflag=direct`, "/dev/"+d.device, saved)
}

// mark returns what both hosts read, and checks whether it says mounted.
func (d *loopDisk) mark(when string, mounted bool) Mark {
	d.t.Helper()
	f := &Filesystems{dev: "/dev"}
	theirs, err := f.ReadMark(d.t.Context(), d.observer, d.fs)
	must(d.t, err)
	ours, err := f.ReadMark(d.t.Context(), d.device, d.fs)
	must(d.t, err)
	if ours != theirs || ours.Mounted != mounted {
		d.t.Fatalf("%s this host reads %+v and another %+v; want Mounted to be %t", when, ours, theirs, mounted)
	}
	return ours
}

func (d *loopDisk) checkMark(when string, want Mark) {
	d.t.Helper()
	got := d.mark(when, want.Mounted)
	if got != want {
		d.t.Fatalf("%s the mark is %+v, want %+v", when, got, want)
	}
}

func TestKernelMarkFollowsMountsAndCrashes(t *testing.T) {
	for _, c := range []struct {
		fs, mkfs   string
		sectorSize int
		options    []string
	}{
		{volume.Ext4, "mkfs.ext4", 512, nil},
		{volume.Ext4, "mkfs.ext4 -b 4096", 4096, nil},
		{volume.Ext4, "mkfs.ext3", 512, nil},
		{volume.Ext4, "mkfs.ext2", 512, nil},
		{volume.XFS, "mkfs.xfs", 512, nil},
		{volume.XFS, "mkfs.xfs -s size=4096 -i nrext64=1", 4096, nil},
		{volume.XFS, "mkfs.xfs -b size=1024 -i nrext64=0", 512, []string{"logbsize=256k"}},
		{volume.XFS, "mkfs.xfs -l su=256k", 512, nil},
	} {
		t.Run(c.mkfs, func(t *testing.T) {
			d := newLoopDisk(t, c.fs, c.mkfs, c.sectorSize)
			fresh := d.mark("after mkfs", false)

			id := d.mount(0, c.options...)
			first := d.mark("after the mount", true)
			if first.ID == fresh.ID || (c.fs == volume.XFS && first.ID != id) {
				t.Fatalf("the ID went from %q to %q, and markMounted was given %q", fresh.ID, first.ID, id)
			}
			shell(t, `echo data >"$1/file"; sync --file-system "$1"`, d.directory)
			d.checkMark("after a write", first)
			d.unmount()
			d.checkMark("after the unmount", Mark{ID: first.ID})

			d.mount(0, c.options...)
			second := d.mark("after the second mount", true)
			d.crash()
			d.checkMark("after the crash", second)

			d.mount(0, c.options...)
			third := d.mark("after the recovery", true)
			if second.ID == first.ID || third.ID == second.ID {
				t.Fatalf("three mounts had the IDs %q, %q and %q", first.ID, second.ID, third.ID)
			}
		})
	}
}

func TestKernelMarkLeavesTheMountAsAsked(t *testing.T) {
	d := newLoopDisk(t, volume.XFS, "mkfs.xfs", 512)
	d.mount(0)
	shell(t, `chattr +i "$1"`, d.directory)
	d.unmount()

	id := d.mount(unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NOEXEC, "inode32", "dirsync", "discard", "prjquota")

	d.checkMark("after the mount", Mark{Mounted: true, ID: id})
	got := shell(t, `findmnt --noheadings --output VFS-OPTIONS,FS-OPTIONS "$1"; lsattr -dl "$1"`, d.directory)
	for _, want := range []string{"ro,noexec", " rw,", "inode32", "dirsync", "discard", "prjquota", "Immutable"} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing from %s", want, got)
		}
	}
}

func TestKernelMarkFitsOnAFullFilesystem(t *testing.T) {
	d := newLoopDisk(t, volume.XFS, "mkfs.xfs", 512)
	d.mount(0)
	// With no room left in the inode either, the ID needs a block.
	must(t, unix.Removexattr(d.directory, "trusted."+xfsMarkName))
	must(t, unix.Setxattr(d.directory, "user.filler", make([]byte, 240), 0))
	filler, err := os.Create(d.directory + "/filler")
	must(t, err)
	for size, step := int64(0), int64(256*mib); step >= block; {
		if unix.Fallocate(int(filler.Fd()), 0, size, step) == nil {
			size += step
		} else {
			step /= 2
		}
	}
	must(t, filler.Close())
	d.unmount()

	id := d.mount(0)

	d.checkMark("after the mount", Mark{Mounted: true, ID: id})
}

func TestKernelMarkIsFoundAmongOtherAttributes(t *testing.T) {
	d := newLoopDisk(t, volume.XFS, "mkfs.xfs", 512)
	d.mount(0)
	must(t, unix.Setxattr(d.directory, "user."+xfsMarkName, []byte("another namespace"), 0))
	added := 0
	for _, c := range []struct {
		attributes int
		format     string
	}{{0, "local"}, {1, "extents"}, {200, "btree"}} {
		for ; added < c.attributes; added++ {
			must(t, unix.Setxattr(d.directory, fmt.Sprint("user.", added), make([]byte, 2000), 0))
			// Blocks that go to files in between keep the attribute fork's extents from merging.
			must(t, os.Symlink(strings.Repeat("x", 1000), fmt.Sprint(d.directory, "/", added)))
		}
		d.unmount()
		id := d.mount(0)
		d.checkMark("in the format "+c.format, Mark{Mounted: true, ID: id})
		format := shell(t, `xfs_db -r -c sb -c 'addr rootino' -c 'print core.aformat' "$1"`, d.file)
		if !strings.Contains(format, c.format) {
			t.Fatalf("%d attributes gave %s, want %s", added, format, c.format)
		}
	}
}

// With this stripe unit each fsync takes 256 KiB of the log, so a few hundred go around it.
func TestKernelMarkHoldsAsTheLogWraps(t *testing.T) {
	d := newLoopDisk(t, volume.XFS, "mkfs.xfs -l su=256k,size=64m", 512)
	want := Mark{Mounted: true, ID: d.mount(0)}
	file, err := os.Create(d.directory + "/file")
	must(t, err)
	defer file.Close()
	for size := range int64(300) {
		must(t, file.Truncate(size+1))
		must(t, file.Sync())
		d.checkMark(fmt.Sprint("after fsync ", size), want)
	}
	must(t, file.Close())
	d.unmount()
	d.checkMark("after the unmount", Mark{ID: want.ID})
}

// A freeze covers the log, as the kernel does by itself after a minute or so without writes.
func TestKernelMarkOutlastsCoveringTheLog(t *testing.T) {
	d := newLoopDisk(t, volume.XFS, "mkfs.xfs", 512)
	want := Mark{Mounted: true, ID: d.mount(0)}
	shell(t, `fsfreeze --freeze "$1"; fsfreeze --unfreeze "$1"`, d.directory)
	d.checkMark("with a covered log", want)
	d.crash()
	shell(t, `xfs_repair -L "$1"`, "/dev/"+d.device)
	d.checkMark("after xfs_repair has reset the log", Mark{ID: want.ID})
}
