package filesystems

import (
	"bytes"
	"compress/bzip2"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/lund-storage/lund/daemon/volume"
)

// image is a disk that testdata/marks.sh made with a real kernel. It takes only what a direct read may ask.
type image []byte

func (m image) ReadAt(p []byte, offset int64) (int, error) {
	if offset%block != 0 || len(p)%block != 0 {
		return 0, syscall.EINVAL
	}
	return bytes.NewReader(m).ReadAt(p, offset)
}

func loadImage(t testing.TB, name string) image {
	t.Helper()
	file, err := os.Open("testdata/" + name + ".bz2")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	data, err := io.ReadAll(bzip2.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// xfsLog returns the part of an image that is its log.
func (m image) xfsLog(t *testing.T) (xfsDisk, []byte) {
	t.Helper()
	x, err := newXFSDisk(m, m)
	if err != nil {
		t.Fatal(err)
	}
	return x, m[x.blockOffset(x.logStart):][:x.logSectors()*xfsLogSector]
}

func markOf(t *testing.T, disk io.ReaderAt, fs string) Mark {
	t.Helper()
	mark, err := readMark(disk, fs)
	if err != nil {
		t.Fatal(err)
	}
	return mark
}

func TestExtMarkShowsAMountAndTellsItFromTheNext(t *testing.T) {
	for _, fs := range []string{"ext2", "ext4"} {
		mounted := markOf(t, loadImage(t, fs+"-mounted"), volume.Ext4)
		unmounted := markOf(t, loadImage(t, fs+"-unmounted"), volume.Ext4)
		remounted := markOf(t, loadImage(t, fs+"-remounted"), volume.Ext4)
		if !mounted.Mounted || unmounted != (Mark{ID: mounted.ID}) || !remounted.Mounted || remounted.ID == mounted.ID {
			t.Errorf("%s gave %+v, then %+v, then %+v", fs, mounted, unmounted, remounted)
		}
	}
}

func TestExtMarkDiffersAfterFsckHasResetTheCount(t *testing.T) {
	disk := loadImage(t, "ext4-mounted")
	first := markOf(t, disk, volume.Ext4)
	disk[ext4SuperblockOffset+ext4MountTime]++
	if markOf(t, disk, volume.Ext4) == first {
		t.Errorf("a later mount with the same count gave %+v again", first)
	}
}

func TestXFSMarks(t *testing.T) {
	for name, want := range map[string]Mark{
		"xfs-new":               {},
		"xfs-mounted":           {Mounted: true, ID: "inline"},
		"xfs-covered":           {Mounted: true, ID: "inline"},
		"xfs-unmounted":         {ID: "extents"},
		"xfs-wrapped-mounted":   {Mounted: true, ID: "btree"},
		"xfs-wrapped-unmounted": {ID: "btree"},
	} {
		got := markOf(t, loadImage(t, name), volume.XFS)
		if got != want {
			t.Errorf("%s gave %+v, want %+v", name, got, want)
		}
	}
}

func TestZeroedXFSLogIsClean(t *testing.T) {
	disk := loadImage(t, "xfs-mounted")
	_, log := disk.xfsLog(t)
	clear(log)
	if markOf(t, disk, volume.XFS).Mounted {
		t.Error("it counts as mounted")
	}
}

// moveHead turns a wrapped log as if it had been written from another starting point.
func moveHead(t *testing.T, disk image, to int64) {
	t.Helper()
	x, log := disk.xfsLog(t)
	cycle, err := x.logCycle(0)
	if err != nil || cycle < 2 {
		t.Fatalf("the log is in cycle %d: %v", cycle, err)
	}
	head, err := x.logHead(cycle)
	if err != nil {
		t.Fatal(err)
	}
	split := (head - to + x.logSectors()) % x.logSectors() * xfsLogSector
	copy(log, slices.Concat(log[split:], log[:split]))
	for sector := range x.logSectors() {
		stamp := log[sector*xfsLogSector:]
		if binary.BigEndian.Uint32(stamp) == xfsLogRecordMagic {
			stamp = stamp[4:]
		}
		binary.BigEndian.PutUint32(stamp, cycle)
		if sector >= to {
			binary.BigEndian.PutUint32(stamp, cycle-1)
		}
	}
}

func TestXFSLogHeadNearTheEndOfTheRing(t *testing.T) {
	for name, mounted := range map[string]bool{"xfs-wrapped-mounted": true, "xfs-wrapped-unmounted": false} {
		disk := loadImage(t, name)
		x, _ := disk.xfsLog(t)
		for _, head := range []int64{1, 2, 3, xfsMaxRecordSectors, x.logSectors() - 1, x.logSectors()} {
			moveHead(t, disk, head)
			if markOf(t, disk, volume.XFS).Mounted != mounted {
				t.Errorf("%s with its head at sector %d: want Mounted to be %t", name, head, mounted)
			}
		}
	}
}

func TestXFSLogWrittenPastItsUnmountRecordIsDirty(t *testing.T) {
	const head = 1000
	disk := loadImage(t, "xfs-wrapped-unmounted")
	moveHead(t, disk, head)
	x, log := disk.xfsLog(t)
	cycle, err := x.logCycle(0)
	if err != nil {
		t.Fatal(err)
	}
	binary.BigEndian.PutUint32(log[head*xfsLogSector:], cycle)
	if !markOf(t, disk, volume.XFS).Mounted {
		t.Error("it counts as unmounted")
	}
}

// failingDisk answers a number of reads, and fails the next.
type failingDisk struct {
	io.ReaderAt
	good int
}

func (d *failingDisk) ReadAt(p []byte, offset int64) (int, error) {
	d.good--
	if d.good == -1 {
		return 0, syscall.EIO
	}
	return d.ReaderAt.ReadAt(p, offset)
}

func TestAnyFailedReadFailsTheMark(t *testing.T) {
	disk := loadImage(t, "xfs-wrapped-mounted")
	for good := 0; ; good++ {
		failing := &failingDisk{disk, good}
		mark, err := readMark(failing, volume.XFS)
		if failing.good >= 0 {
			return // it needed no more reads than that
		}
		if !errors.Is(err, syscall.EIO) {
			t.Fatalf("a failure after %d reads gave %+v, %v", good, mark, err)
		}
	}
}

func TestDisksThatHaveNoMark(t *testing.T) {
	externalLog := loadImage(t, "xfs-new")
	clear(externalLog[48:56])
	for _, c := range []struct {
		disk     image
		fs, want string
	}{
		{make(image, mib), volume.Ext4, "no ext4 superblock"},
		{loadImage(t, "ext4-mounted"), volume.XFS, "no xfs superblock"},
		{loadImage(t, "xfs-mounted")[:mib], volume.XFS, "cannot read the disk"},
		{externalLog, volume.XFS, "another device"},
	} {
		mark, err := readMark(c.disk, c.fs)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %+v, %v; want an error with %q", mark, err, c.want)
		}
	}
}

// damagedDisk overwrites some bytes of one of the reads.
type damagedDisk struct {
	io.ReaderAt
	read, offset int
	damage       []byte
}

func (d *damagedDisk) ReadAt(p []byte, offset int64) (int, error) {
	n, err := d.ReaderAt.ReadAt(p, offset)
	if d.read == 0 && n > 0 {
		copy(p[d.offset%n:], d.damage)
	}
	d.read--
	return n, err
}

// Whoever can write to the disk chooses these bytes, and must not be able to crash lund or make it hang.
func FuzzXFSMark(f *testing.F) {
	disks := []image{loadImage(f, "xfs-mounted"), loadImage(f, "xfs-unmounted"), loadImage(f, "xfs-wrapped-mounted")}
	for disk := range uint8(len(disks)) {
		for read := range uint8(22) {
			f.Add(disk, read, uint16(4), bytes.Repeat([]byte{0xff}, 500))
		}
	}
	f.Fuzz(func(t *testing.T, disk, read uint8, offset uint16, damage []byte) {
		damaged := &damagedDisk{disks[int(disk)%len(disks)], int(read), int(offset), damage}
		mark, err := readMark(damaged, volume.XFS)
		if err != nil && mark != (Mark{}) {
			t.Errorf("got %+v together with %v", mark, err)
		}
	})
}
