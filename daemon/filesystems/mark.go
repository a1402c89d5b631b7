package filesystems

import (
	"context"
	"fmt"
	"io"
	"path/filepath"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/directio"
	"github.com/lund-storage/lund/daemon/volume"
)

// Mark is what a disk shows of the last writable mount of its filesystem, by any host.
//
// "Writable" is said of the kernel's superblock. A read-only mount of a writable device counts,
// since lund makes only the mount read-only; a mount of a read-only device does not.
type Mark struct {
	// Mounted says that the filesystem is mounted writable, or was when its host crashed.
	Mounted bool
	// ID tells one writable mount from the next, and is only good for comparing. It stays the same
	// while the mount lasts, and after a crash or an unmount.
	//
	// For ext4 the kernel changes it at every writable mount, and at a remount from ro to rw.
	// For XFS and btrfs only lund changes it, and it is empty until then.
	ID string
}

// ReadMark reads the mark of an ext2, ext3, ext4 (fs is volume.Ext4 for all three), XFS or btrfs
// filesystem. It reads the disk itself, so it gives the same answer on every host, whether the
// filesystem is mounted there or not, and that is also the answer after a power loss.
//
// To learn whether another host has the filesystem, call it before Fsck: e2fsck replays the
// journal and clears the mark. To learn this host's ID, call it after the mount.
func (f *Filesystems) ReadMark(ctx context.Context, device, fs string) (Mark, error) {
	return blocking.Call(ctx, &f.kernel, "read mark "+device, func() (Mark, error) {
		file, err := directio.Open(filepath.Join(f.dev, device))
		if err != nil {
			return Mark{}, err
		}
		defer file.Close()
		mark, err := readMark(file, fs)
		if err != nil {
			return Mark{}, fmt.Errorf("cannot tell whether the filesystem is mounted: %w", err)
		}
		return mark, nil
	})
}

func readMark(disk io.ReaderAt, fs string) (Mark, error) {
	if fs == volume.Btrfs {
		return readBtrfsMark(disk)
	}
	start, err := directio.Read(disk, 0, block)
	if err != nil {
		return Mark{}, err
	}
	found := superblock(start).FS
	switch {
	case found == "" || found != fs:
		return Mark{}, fmt.Errorf("the disk has no %s superblock", fs)
	case fs == volume.XFS:
		return readXFSMark(disk, start)
	default:
		return ext4Mark(start), nil
	}
}
