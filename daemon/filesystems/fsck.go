package filesystems

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/program"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// Fsck implements driver.Mounter. XFS and btrfs repair themselves as they mount.
func (f *Filesystems) Fsck(ctx context.Context, device, fs string) error {
	if fs != volume.Ext4 {
		return nil
	}
	// An exclusive open fails while the filesystem is mounted, in any namespace.
	path := filepath.Join(f.dev, device)
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_EXCL|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EBUSY) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("cannot open %s: %w", path, err)
	}
	sysfs.Close(fd)
	const corrected = 3
	err = run(ctx, fs, corrected, "e2fsck", "-p", path)
	failure, ran := errors.AsType[*program.Error](err)
	switch {
	case !ran:
		return err
	case strings.Contains(failure.Output, "unsupported feature"):
		return checkWithoutFsck(path)
	case couldNotCheck(failure.Status) && f.hasExternalJournal(device):
		return errExternalJournal
	}
	return fmt.Errorf("the filesystem has damage that needs a person; run e2fsck -f on the volume's device, and mount it again (%w)", err)
}

// couldNotCheck reports whether e2fsck gave up before it could judge the filesystem.
func couldNotCheck(status int) bool {
	const operationalError = 8
	return status > 0 && status&operationalError != 0
}

// checkWithoutFsck is for a filesystem that is newer than this host's e2fsck. If its superblock
// records no error, e2fsck would only have replayed the journal, and the kernel does that too.
func checkWithoutFsck(path string) error {
	disk, err := os.Open(path)
	if err != nil {
		return err
	}
	defer disk.Close()
	var state [2]byte
	_, err = disk.ReadAt(state[:], ext4SuperblockOffset+ext4State)
	if err != nil {
		return fmt.Errorf("cannot read the superblock: %w", err)
	}
	if binary.LittleEndian.Uint16(state[:])&(ext4StateClean|ext4StateErrors) != ext4StateClean {
		return volume.Errorf(volume.Unsupported, "the filesystem needs a check, but has features that this host's e2fsck does not know; "+
			"upgrade e2fsprogs, or run e2fsck on a newer host")
	}
	return nil
}
