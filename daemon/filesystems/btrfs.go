package filesystems

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/program"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// The place of struct btrfs_super_block, and offsets in it.
const (
	btrfsSuperblockOffset = 64 << 10

	btrfsFSID       = 0x20
	btrfsMagic      = 0x40
	btrfsTotalBytes = 0x70
	btrfsNumDevices = 0x88
)

// mkfs.btrfs writes the second magic until it has finished.
const btrfsFinished, btrfsUnfinished = "_BHRfS_M", "!BHRfS_M"

// btrfsContent recognises btrfs in the block that would be its superblock.
func btrfsContent(super []byte) (_ host.Content, found bool) {
	le := binary.LittleEndian
	magic := string(super[btrfsMagic:][:len(btrfsFinished)])
	switch {
	case magic != btrfsFinished && magic != btrfsUnfinished:
		return host.Content{}, false
	case le.Uint64(super[btrfsNumDevices:]) > 1:
		return host.Content{Other: "one of the several devices of a btrfs"}, true
	}
	return host.Content{
		FS: volume.Btrfs, UUID: uuid.UUID(super[btrfsFSID:]).String(), Size: le.Uint64(super[btrfsTotalBytes:]),
		Unfinished: magic == btrfsUnfinished,
	}, true
}

// newerBtrfsFeature needs Linux 6.1. mkfs.btrfs refuses even to turn it off if it does not know it.
const newerBtrfsFeature = "block-group-tree"

func formatBtrfs(ctx context.Context, path, id string, over bool) error {
	// Older versions take the page size for the sector size, which only a like host can mount.
	args := []string{"--quiet", "--nodiscard", "--uuid", id, "--sectorsize", "4096"}
	// This fails if the feature is unknown, and writes nothing.
	err := run(ctx, volume.Btrfs, 0, "mkfs.btrfs", "--features", "^"+newerBtrfsFeature, "--version")
	if err == nil {
		args = append(args, "--features", "^"+newerBtrfsFeature)
	} else if program.StatusOf(err) == 0 {
		return err
	}
	if over {
		args = append(args, "--force")
	}
	return run(ctx, volume.Btrfs, 0, "mkfs.btrfs", append(args, path)...)
}

// btrfsDirectoryOf returns the directory in sysfs of the mounted btrfs that has a device, or "".
func (f *Filesystems) btrfsDirectoryOf(device string) string {
	ids, _ := sysfs.List(f.sys, "fs/btrfs")
	for _, id := range ids {
		dir := filepath.Join(f.sys, "fs/btrfs", id)
		_, err := os.Lstat(filepath.Join(dir, "devices", device))
		if err == nil {
			return dir
		}
	}
	return ""
}

// btrfsDeviceOf returns the device of a btrfs mount, or "". btrfs gives its mounts anonymous device numbers, so only the source names it.
func (f *Filesystems) btrfsDeviceOf(m *mountinfo.Info) string {
	name := filepath.Base(m.Source)
	if filepath.Base(filepath.Dir(m.Source)) != "mapper" {
		resolved, _ := filepath.EvalSymlinks(m.Source)
		name = filepath.Base(resolved)
	}
	// A name in /dev/mapper is looked up in sysfs, since udev takes its link away now and then.
	devices, _ := filepath.Glob(filepath.Join(f.sys, "fs/btrfs/*/devices/*"))
	for _, dir := range devices {
		isNamed := filepath.Base(dir) == name || sysfs.Text(dir, "dm/name") == name
		if isNamed && sysfs.Text(dir, "dev") != "" {
			return filepath.Base(dir)
		}
	}
	return ""
}

// isWholeSubvolume tells a mount of a btrfs from someone's bind mount of a subdirectory.
func isWholeSubvolume(m *mountinfo.Info) bool {
	return m.Root == "/" || slices.Contains(strings.Split(m.VFSOptions, ","), "subvol="+m.Root)
}

// growBtrfs names the device's number in the filesystem, which is not 1 after a btrfs replace.
func (f *Filesystems) growBtrfs(ctx context.Context, m host.Mounted) error {
	numbers, _ := sysfs.List(f.btrfsDirectoryOf(m.Device), "devinfo")
	if len(numbers) != 1 {
		return fmt.Errorf("the btrfs has %d devices; grow this one with btrfs filesystem resize", len(numbers))
	}
	return run(ctx, m.FS, 0, "btrfs", "filesystem", "resize", numbers[0]+":max", m.Directory)
}

// btrfsFailure returns EROFS if errors have turned a btrfs read-only. The mount's own options still say rw then, so it asks statfs.
func btrfsFailure(m host.Mounted) error {
	var stat unix.Statfs_t
	err := unix.Statfs(m.Directory, &stat)
	if err == nil && stat.Flags&unix.ST_RDONLY != 0 {
		return unix.EROFS
	}
	return err
}

// explainBtrfsRefusal returns the cause of a refusal that is particular to btrfs, or nil.
func explainBtrfsRefusal(err error, readOnly bool) error {
	switch {
	case errors.Is(err, unix.EEXIST):
		return volume.Errorf(volume.Conflict, "this kernel knows another btrfs with the same UUID, such as the origin of a snapshot; "+
			"give this one a new UUID with btrfstune -m on the volume's device")
	case errors.Is(err, unix.ENOENT):
		return volume.Errorf(volume.InvalidArgs, "options: the btrfs has no such subvolume")
	case errors.Is(err, unix.EIO) && readOnly:
		return errors.New("it is mounted on another host or was not unmounted cleanly, and replaying its log would write; " +
			"give the option rescue=nologreplay to see it as it is")
	}
	return nil
}
