package filesystems

import (
	"bytes"
	"encoding/binary"
	"io"
	"syscall"
	"testing"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// sparseDisk is all zero but for some bytes, and cannot be read at badAt.
type sparseDisk struct {
	data  map[int64]byte
	badAt int64
}

func (d sparseDisk) ReadAt(p []byte, offset int64) (int, error) {
	covers := func(at int64) bool { return offset <= at && at < offset+int64(len(p)) }
	if offset%block != 0 || len(p)%512 != 0 {
		return 0, syscall.EINVAL // as a direct read would
	}
	if covers(d.badAt) {
		return 0, syscall.EIO
	}
	clear(p)
	for at, b := range d.data {
		if covers(at) {
			p[at-offset] = b
		}
	}
	return len(p), nil
}

func TestOneByteMakesADiskNotBlank(t *testing.T) {
	const large = 1<<40 + 512
	for _, c := range []struct{ size, at int64 }{
		{small, 0}, {small, 2047}, {small, 2048}, {small, 77*mib + 1}, {small, small - 1},
		{large, 510}, {large, 16*mib - 1}, {large, 128*mib + 56}, {large, 1 << 39}, {large, large - 1}, {large, large - 4*mib},
	} {
		disk := sparseDisk{badAt: -1}
		if content, err := inspect(disk, c.size); err != nil || !content.Blank {
			t.Fatalf("a blank disk of %d bytes gave %+v, %v", c.size, content, err)
		}
		disk.data = map[int64]byte{c.at: 1}
		if content, err := inspect(disk, c.size); err != nil || content.Blank || content.Unfinished != (c.at >= 2048) {
			t.Errorf("a byte at %d of %d gave %+v, %v", c.at, c.size, content, err)
		}
		if content, err := inspect(sparseDisk{badAt: c.at}, c.size); err == nil {
			t.Errorf("a failed read at %d of %d gave %+v", c.at, c.size, content)
		}
	}
}

func TestDiskThatEndsEarlyIsNotBlank(t *testing.T) {
	for _, size := range []int64{0, 2 * mib} {
		if content, err := inspect(io.NewSectionReader(bytes.NewReader(make([]byte, mib)), 0, mib), size); err == nil {
			t.Errorf("%d bytes gave %+v", size, content)
		}
	}
}

func TestSuperblocks(t *testing.T) {
	const uuid = "01000000-0000-0000-0000-000000000000"
	ext, xfs := make([]byte, block), make([]byte, block)
	le, be := binary.LittleEndian, binary.BigEndian
	le.PutUint16(ext[1024+0x38:], 0xef53)
	ext[1024+0x4], ext[1024+0x18], ext[1024+0x60], ext[1024+0x150], ext[1024+0x68] = 5, 2, 0x80, 1, 1
	if got := superblock(ext); got != (host.Content{FS: volume.Ext4, UUID: uuid, Size: (1<<32 + 5) * 4096}) {
		t.Errorf("got %+v", got)
	}
	ext[1024+0x60] = 0x8 // another filesystem's journal
	if got := superblock(ext); got.FS != "" {
		t.Errorf("got %+v", got)
	}
	copy(xfs, "XFSB")
	be.PutUint32(xfs[4:], 4096)
	be.PutUint64(xfs[8:], 7)
	xfs[32], xfs[126] = 1, 1
	if got := superblock(xfs); got != (host.Content{FS: volume.XFS, UUID: uuid, Size: 7 * 4096, Unfinished: true}) {
		t.Errorf("got %+v", got)
	}
}

func TestBlkidCanOnlyObject(t *testing.T) {
	ext, data := host.Content{FS: volume.Ext4}, host.Content{Unfinished: true, Other: "data"}
	for _, c := range []struct {
		read  host.Content
		blkid string
		want  host.Content
	}{
		{ext, "", ext}, {ext, "ext3", ext}, {data, "", data},
		{ext, "linux_raid_member", host.Content{Other: "linux_raid_member"}},
		{data, "zfs_member", host.Content{Other: "zfs_member"}},
		{host.Content{Blank: true}, "ext4", host.Content{Other: "ext4"}},
	} {
		if got := withSignature(c.read, c.blkid); got != c.want {
			t.Errorf("%+v and %q gave %+v", c.read, c.blkid, got)
		}
	}
}
