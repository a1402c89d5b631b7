package filesystems

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/directio"
	"github.com/lund-storage/lund/daemon/volume"
)

// Nothing in a btrfs shows that it is mounted, so lund keeps the mark itself. It is one line of text in the block before
// the superblock. btrfs never uses its first 64 KiB, and mkfs.btrfs clears them.
const (
	btrfsMarkOffset = btrfsSuperblockOffset - block
	btrfsMarkFormat = "lund mount mark 1 id=%s mounted=%t\n"
)

var errMarkBlockTaken = volume.Errorf(volume.Unsupported, "the 4 KiB before the btrfs superblock are in use, as by a boot loader, "+
	"so lund cannot mark the filesystem as mounted; mount it by hand or from fstab")

func readBtrfsMark(disk io.ReaderAt) (mark Mark, _ error) {
	data, err := directio.Read(disk, btrfsMarkOffset, 2*block)
	if err != nil {
		return Mark{}, err
	}
	content, _ := btrfsContent(data[block:])
	if content.FS == "" {
		return Mark{}, errors.New("the disk has no btrfs superblock")
	}
	if zero(data[:block]) {
		return Mark{}, nil
	}
	_, err = fmt.Sscanf(unix.ByteSliceToString(data[:block]), btrfsMarkFormat, &mark.ID, &mark.Mounted)
	if err != nil {
		return Mark{}, errMarkBlockTaken
	}
	return mark, nil
}

// editBtrfsMark writes nothing if the mark stays the same, or if its block holds something else.
func (f *Filesystems) editBtrfsMark(device string, edit func(Mark) Mark) error {
	path := filepath.Join(f.dev, device)
	disk, err := directio.Open(path)
	if err != nil {
		return err
	}
	defer disk.Close()
	old, err := readBtrfsMark(disk)
	if err != nil {
		return err
	}
	mark := edit(old)
	if mark == old {
		return nil
	}
	return directio.WriteBlock(path, btrfsMarkOffset, fmt.Appendf(nil, btrfsMarkFormat, mark.ID, mark.Mounted))
}

// mountMarkedBtrfs writes the mark first, since some kernels refuse writes to a device that is mounted.
// If the mount fails, the disk gets its old mark back.
func (f *Filesystems) mountMarkedBtrfs(device string, mount func() error) error {
	var before Mark
	err := f.editBtrfsMark(device, func(old Mark) Mark {
		before = old
		return Mark{Mounted: true, ID: NewMarkID()}
	})
	if err != nil {
		return fmt.Errorf("cannot mark the filesystem as mounted: %w", err)
	}
	err = mount()
	if err != nil {
		return errors.Join(err, f.editBtrfsMark(device, func(made Mark) Mark {
			return Mark{Mounted: before.Mounted, ID: cmp.Or(before.ID, made.ID)}
		}))
	}
	return nil
}

// ClearMark implements driver.Mounter.
func (f *Filesystems) ClearMark(ctx context.Context, device, fs, id string) error {
	if fs != volume.Btrfs || f.btrfsDirectoryOf(device) != "" {
		return nil
	}
	return f.kernel.Do(ctx, "read mark "+device, func() error {
		return f.editBtrfsMark(device, func(mark Mark) Mark {
			return Mark{Mounted: mark.Mounted && mark.ID != id, ID: mark.ID}
		})
	})
}
