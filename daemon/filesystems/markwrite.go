package filesystems

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// The inode flags that forbid a change of extended attributes: FS_IMMUTABLE_FL and FS_APPEND_FL.
const protectingFlags = 0x10 | 0x20

// NewMarkID returns an ID for markMounted. Since the caller chooses an XFS mount's ID, it can
// record the ID before the disk has it.
func NewMarkID() string { return rand.Text() }

// markMounted makes the disk show a new mount: once it returns, ReadMark says Mounted, with the
// given ID for XFS. It does nothing for ext4, where the kernel has done both, with an ID of its own.
//
// Call it between fsmount and move_mount, with fsmount's descriptor and the mount's options, unless
// the device is read-only. A mount with the read-only attribute needs it too, and keeps that attribute.
// If it fails, close the descriptor: the filesystem may have been left read-only.
//
// Do not call it if this host already had the filesystem mounted writable. All mounts of a device
// share one superblock, and this makes that read-only for a moment. The mark of the first mount
// stands for them all.
func markMounted(tree int, fs, id string, options []string) error {
	if fs != volume.XFS {
		return nil
	}
	err := whileWritable(tree, func() error { return markXFS(tree, id, options) })
	if err != nil {
		return fmt.Errorf("cannot mark the filesystem as mounted: %w", err)
	}
	return nil
}

// whileWritable lifts a detached mount's read-only attribute, if it has one, for the time of a call.
func whileWritable(tree int, call func() error) error {
	var stat unix.Statfs_t
	err := unix.Fstatfs(tree, &stat)
	if err != nil {
		return err
	}
	if stat.Flags&unix.ST_RDONLY == 0 {
		return call()
	}
	err = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY})
	if err != nil {
		return err
	}
	err = call()
	return errors.Join(err, unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
}

func markXFS(tree int, id string, options []string) error {
	root, err := unix.Openat(tree, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer sysfs.Close(root)
	flags, err := unix.IoctlGetUint32(root, unix.FS_IOC_GETFLAGS)
	if err != nil {
		return err
	}
	err = setMarkID(root, flags, id)
	if err != nil {
		return err
	}

	// So far the ID is only in the log, where ReadMark does not look. A remount to read-only writes
	// all metadata to its home location. So would a freeze, but that would outlast a crash of lund.
	err = remount(tree, "ro", options)
	if err != nil {
		return err
	}
	err = remount(tree, "rw", options)
	if err != nil {
		return err
	}

	// The log is clean now, and would stay so until someone wrote. Setting the flags to what they
	// are is a transaction that changes nothing but the ctime.
	err = setInodeFlags(root, flags)
	if err != nil {
		return err
	}
	return unix.Fsync(root)
}

// setMarkID works on a full filesystem too, since a trusted attribute may use the reserved blocks.
func setMarkID(root int, flags uint32, id string) error {
	set := func() error { return unix.Fsetxattr(root, "trusted."+xfsMarkName, []byte(id), 0) }
	if flags&protectingFlags == 0 {
		return set()
	}
	err := setInodeFlags(root, flags&^protectingFlags)
	if err != nil {
		return err
	}
	err = set()
	return errors.Join(err, setInodeFlags(root, flags))
}

func setInodeFlags(fd int, flags uint32) error {
	return unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(flags))
}

// remount makes an XFS superblock "ro" or "rw".
func remount(tree int, mode string, options []string) error {
	config, err := unix.Fspick(tree, "", unix.FSPICK_CLOEXEC|unix.FSPICK_EMPTY_PATH)
	if err != nil {
		return err
	}
	defer sysfs.Close(config)

	// inode32 is the one option that XFS drops at a remount that does not repeat it.
	flags := []string{mode}
	if slices.Contains(options, "inode32") {
		flags = append(flags, "inode32")
	}
	for _, flag := range flags {
		err = unix.FsconfigSetFlag(config, flag)
		if err != nil {
			return err
		}
	}
	err = unix.FsconfigReconfigure(config)
	if err != nil {
		return fmt.Errorf("cannot remount it %s: %w", mode, err)
	}
	return nil
}
