package filesystems

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/deviceunit"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// attribute is what one of mount(8)'s own options does to a mount's attributes.
type attribute struct{ clear, set int }

var attributes = map[string]attribute{
	"nosuid": {set: unix.MOUNT_ATTR_NOSUID}, "suid": {clear: unix.MOUNT_ATTR_NOSUID},
	"nodev": {set: unix.MOUNT_ATTR_NODEV}, "dev": {clear: unix.MOUNT_ATTR_NODEV},
	"noexec": {set: unix.MOUNT_ATTR_NOEXEC}, "exec": {clear: unix.MOUNT_ATTR_NOEXEC},
	"nodiratime": {set: unix.MOUNT_ATTR_NODIRATIME}, "diratime": {clear: unix.MOUNT_ATTR_NODIRATIME},
	"nosymfollow": {set: unix.MOUNT_ATTR_NOSYMFOLLOW},
	"noatime":     {unix.MOUNT_ATTR__ATIME, unix.MOUNT_ATTR_NOATIME},
	"strictatime": {unix.MOUNT_ATTR__ATIME, unix.MOUNT_ATTR_STRICTATIME},
	"relatime":    {clear: unix.MOUNT_ATTR__ATIME}, "atime": {clear: unix.MOUNT_ATTR__ATIME},
	// These come with lines from fstab, and ask for nothing here.
	"ro": {}, "rw": {}, "defaults": {}, "auto": {}, "noauto": {}, "nofail": {}, "nouser": {}, "_netdev": {},
}

// sortOptions parts the mount's attributes from the options that the filesystem reads.
func sortOptions(mount volume.Mount) (attrs int, options []string) {
	if mount.IsReadOnly() {
		attrs = unix.MOUNT_ATTR_RDONLY
	}
	for _, option := range mount.Options {
		if a, ok := attributes[option]; ok {
			attrs = attrs&^a.clear | a.set
		} else {
			options = append(options, option)
		}
	}
	return attrs, options
}

// Mount implements driver.Mounter. The mount is built apart from the tree and then moved onto
// a descriptor, so it appears whole, and no link can send it elsewhere. Each option reaches the
// kernel by itself.
func (f *Filesystems) Mount(ctx context.Context, device, fs string, mount volume.Mount) error {
	return f.kernel.Do(ctx, "mount "+mount.Directory, func() error {
		if !mount.Block {
			return f.mountFilesystem(device, fs, mount)
		}
		tree, err := f.bindDevice(device, mount)
		if err != nil {
			return err
		}
		defer sysfs.Close(tree)
		return putInPlace(tree, mount)
	})
}

func putInPlace(tree int, mount volume.Mount) error {
	point, err := openMountPoint(mount, true)
	if err != nil {
		return err
	}
	defer sysfs.Close(point)
	err = unix.MoveMount(tree, "", point, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
	if err != nil {
		return fmt.Errorf("cannot put the mount in place: %w", err)
	}
	return nil
}

// bindDevice sets no attributes: a read-only mount would not keep anyone from writing to a
// device, so that is left to the device itself.
func (f *Filesystems) bindDevice(device string, mount volume.Mount) (int, error) {
	if mount.IsReadOnly() && !f.readOnly(device) {
		return 0, errors.New("the device is not read-only")
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, filepath.Join(f.dev, device), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return 0, fmt.Errorf("cannot bind the device: %w", err)
	}
	return tree, nil
}

func (f *Filesystems) readOnly(device string) bool {
	return sysfs.Number(f.sys, "class/block", device, "ro") != 0
}

func (f *Filesystems) mountFilesystem(device, fs string, mount volume.Mount) error {
	if f.readOnly(device) {
		return f.mountReadOnlyDevice(device, fs, mount)
	}
	marked, err := f.writableHere(device, fs)
	if err != nil {
		return err
	}
	if fs == volume.Btrfs && !marked {
		return f.mountMarkedBtrfs(device, func() error { return f.mountWritableDevice(device, fs, mount, true) })
	}
	return f.mountWritableDevice(device, fs, mount, marked)
}

func (f *Filesystems) mountReadOnlyDevice(device, fs string, mount volume.Mount) error {
	attrs, options := sortOptions(mount)
	tree, err := f.createMount(device, fs, attrs, append(options, "ro"), true)
	if err != nil {
		return err
	}
	defer sysfs.Close(tree)
	return putInPlace(tree, mount)
}

func (f *Filesystems) mountWritableDevice(device, fs string, mount volume.Mount, marked bool) error {
	err := f.makeWritable(device)
	if err != nil {
		return err
	}
	attrs, options := sortOptions(mount)
	tree, err := f.createMount(device, fs, attrs, options, false)
	if err != nil {
		return err
	}
	defer sysfs.Close(tree)
	if !marked {
		// The mount is not in the tree yet, so nobody writes before the disk shows it.
		err = markMounted(tree, fs, NewMarkID(), options)
		if err != nil {
			return err
		}
	}
	return putInPlace(tree, mount)
}

// createMount returns a descriptor for a new mount that is not yet in the tree.
func (f *Filesystems) createMount(device, fs string, attrs int, options []string, readOnly bool) (int, error) {
	config, err := configure(fs, append(options, "source="+f.source(device, fs)))
	if err != nil {
		return 0, err
	}
	defer sysfs.Close(config)
	err = unix.FsconfigCreate(config)
	btrfsRefusal := explainBtrfsRefusal(err, readOnly)
	switch {
	case err == nil:
		return unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, attrs)
	case fs == volume.Btrfs && btrfsRefusal != nil:
		return 0, btrfsRefusal
	case errors.Is(err, unix.EINVAL) && fs == volume.XFS && !slices.Contains(options, "nouuid"):
		// XFS refuses a clone whose origin is mounted. Its check of the UUID guards against two ways to one
		// disk, which the volume's WWID and the mount mark rule out.
		return f.createMount(device, fs, attrs, append(options, "nouuid"), readOnly)
	case errors.Is(err, unix.EROFS) && readOnly:
		return 0, errors.New("it is mounted on another host or was not unmounted cleanly, and replaying its journal would write; " +
			"give the option norecovery to see it as it is")
	case errors.Is(err, unix.EBUSY):
		return 0, volume.Errorf(volume.Busy, "something else holds the device, or has it mounted in another way")
	case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOSYS):
		return 0, cmp.Or(f.explainByGeometry(device, fs), explainRefusal(fs, err))
	default:
		return 0, explainRefusal(fs, err)
	}
}

// explainRefusal gives the cause and the cure for the kernel's refusal of a mount.
func explainRefusal(fs string, err error) error {
	repair := map[string]string{volume.Ext4: "e2fsck -f", volume.XFS: "xfs_repair", volume.Btrfs: "btrfs check"}[fs]
	switch {
	case errors.Is(err, unix.EUCLEAN), errors.Is(err, unix.EBADMSG):
		return fmt.Errorf("the kernel has found the filesystem damaged; run %s on the volume's device, and mount it again", repair)
	case errors.Is(err, unix.EINVAL), errors.Is(err, unix.EROFS), errors.Is(err, unix.ENOSYS):
		return fmt.Errorf("this kernel cannot mount the filesystem with these options (%w); if it also fails with no options, "+
			"the filesystem has features that need a newer kernel, or a damaged superblock that %s can mend", err, repair)
	case errors.Is(err, unix.EIO):
		return errors.New("I/O to the disk failed during the mount; lunctl status shows whether its paths work and the array takes writes")
	}
	return fmt.Errorf("the kernel refused the filesystem: %w", err)
}

// CheckOptions implements driver.Mounter.
func (*Filesystems) CheckOptions(fs string, mount volume.Mount) error {
	_, options := sortOptions(mount)
	config, err := configure(fs, options)
	if err == nil {
		sysfs.Close(config)
	}
	return err
}

// configure returns a descriptor for a filesystem that is yet to be mounted with these options.
func configure(fs string, options []string) (int, error) {
	config, err := unix.Fsopen(fs, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return 0, volume.Errorf(volume.HostNotReady, "the kernel cannot mount %s: %w", fs, err)
	}
	err = setOptions(config, fs, options)
	if err != nil {
		sysfs.Close(config)
		return 0, err
	}
	return config, nil
}

func setOptions(config int, fs string, options []string) (err error) {
	for _, option := range options {
		key, value, hasValue := strings.Cut(option, "=")
		if hasValue {
			err = unix.FsconfigSetString(config, key, strings.Trim(value, `"`))
		} else {
			err = unix.FsconfigSetFlag(config, key)
		}
		if err != nil {
			return volume.Errorf(volume.InvalidArgs, "options: %s does not take %s", fs, volume.Quote(option))
		}
	}
	return nil
}

// source is the name that df and findmnt will show. btrfs does not get the volume's own path,
// because its mounts are known by their source alone, and that path goes at a forced detach.
func (f *Filesystems) source(device, fs string) string {
	node := filepath.Join(f.dev, device)
	links := []string{filepath.Join(f.dev, "mapper", sysfs.Text(f.sys, "class/block", device, "dm/name"))}
	if fs != volume.Btrfs {
		links = slices.Insert(links, 0, filepath.Join(f.dev, "lund", deviceunit.NameOf(device)))
	}
	for _, link := range links {
		// A link may be stale, so it is used only if it leads to this device.
		to, _ := filepath.EvalSymlinks(link)
		if to == node {
			return link
		}
	}
	return node
}

// makeWritable turns a filesystem that so far has only read-only mounts writable. Those mounts
// stay read-only by their own attribute.
func (f *Filesystems) makeWritable(device string) error {
	table, err := f.current()
	if err != nil {
		return err
	}
	for directory, mounts := range table {
		top := mounts[len(mounts)-1]
		if !strings.HasPrefix(top.VFSOptions+",", "ro,") || !strings.HasPrefix(top.Options+",", "ro,") || f.describe(top).Device != device {
			continue
		}
		// ext4 would agree, and then write over what its journal has yet to bring back.
		if slices.Contains(strings.Split(top.VFSOptions, ","), "norecovery") || strings.Contains(top.VFSOptions, "nologreplay") {
			return volume.Errorf(volume.Conflict, "it is mounted with norecovery or nologreplay on %s; unmount that first", volume.Quote(directory))
		}
		config, err := unix.Fspick(unix.AT_FDCWD, directory, unix.FSPICK_CLOEXEC|unix.FSPICK_SYMLINK_NOFOLLOW)
		if err == nil {
			err = unix.FsconfigSetFlag(config, "rw")
			if err == nil {
				err = unix.FsconfigReconfigure(config)
			}
			sysfs.Close(config)
		}
		if err != nil {
			return volume.Errorf(volume.Busy, "it is mounted read-only on %s, and cannot be made writable there: %w", volume.Quote(directory), err)
		}
		break
	}
	return nil
}

// UnmountAt implements driver.Mounter.
func (f *Filesystems) UnmountAt(ctx context.Context, directory string, lazy bool) error {
	return f.kernel.Do(ctx, "mount "+directory, func() error {
		// The mount point itself is not opened: that would keep it busy, or fail if it is dead.
		parent, err := unix.Openat2(unix.AT_FDCWD, path.Dir(directory), &unix.OpenHow{
			Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS,
		})
		if err != nil {
			return fmt.Errorf("cannot reach the mount: %w", err)
		}
		defer sysfs.Close(parent)
		flags := unix.UMOUNT_NOFOLLOW
		if lazy {
			flags |= unix.MNT_DETACH
		}
		switch err := unix.Unmount(pathOf(parent)+"/"+path.Base(directory), flags); {
		case errors.Is(err, unix.EBUSY):
			return volume.Errorf(volume.Busy, "it is in use%s", f.usersOf(directory))
		case err != nil:
			if left, listErr := f.MountsAt(directory); listErr != nil || len(left) > 0 {
				return fmt.Errorf("cannot unmount: %w", err)
			}
		}
		return nil
	})
}
