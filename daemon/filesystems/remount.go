package filesystems

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// xfsRemountOptions are all that a remount of XFS changes. It accepts the others, and ignores them.
var xfsRemountOptions = []string{"inode32", "inode64", "sync", "async", "lazytime", "nolazytime"}

// Reconfigure implements driver.Mounter.
func (f *Filesystems) Reconfigure(ctx context.Context, m host.Mounted, options, givenBefore []string) error {
	err := f.CheckOptions(m.FS, volume.Mount{Options: options})
	if err != nil {
		return err
	}
	return f.onMount(ctx, m, func(root int, listed *mountinfo.Info) error {
		changes, err := filesystemChanges(m.FS, options, volume.SplitOptions(listed.VFSOptions), givenBefore)
		if err != nil || len(changes) == 0 {
			return err
		}
		config, err := unix.Fspick(root, "", unix.FSPICK_CLOEXEC|unix.FSPICK_EMPTY_PATH)
		if err != nil {
			return fmt.Errorf("cannot reach the filesystem: %w", err)
		}
		defer sysfs.Close(config)
		err = setOptions(config, m.FS, changes)
		if err != nil {
			return err
		}
		err = unix.FsconfigReconfigure(config)
		if errors.Is(err, unix.EINVAL) {
			return errFixedOption(m.FS, strings.Join(changes, ","))
		}
		return err
	})
}

// filesystemChanges picks the filesystem's own options that are not in force yet.
func filesystemChanges(fs string, options, listed, givenBefore []string) (changes []string, _ error) {
	_, own := sortOptions(volume.Mount{Options: options})
	for _, option := range own {
		switch {
		case slices.Contains(listed, option), volume.ChoosesSubvolume(option):
		case fs != volume.XFS || slices.Contains(xfsRemountOptions, option):
			changes = append(changes, option)
		case !slices.Contains(givenBefore, option): // the kernel spells some options its own way
			return nil, errFixedOption(fs, option)
		}
	}
	return changes, nil
}

func errFixedOption(fs, option string) error {
	return volume.Errorf(volume.Conflict, "%s cannot take on %s while it is mounted; unmount the volume everywhere first", fs, volume.Quote(option))
}

// remountFlags are mount(2)'s names for a mount's attributes. mount_setattr(2) would take those as they are, but needs Linux 5.12.
var remountFlags = map[int]uintptr{
	unix.MOUNT_ATTR_RDONLY: unix.MS_RDONLY, unix.MOUNT_ATTR_NOSUID: unix.MS_NOSUID, unix.MOUNT_ATTR_NODEV: unix.MS_NODEV,
	unix.MOUNT_ATTR_NOEXEC: unix.MS_NOEXEC, unix.MOUNT_ATTR_NODIRATIME: unix.MS_NODIRATIME, unix.MOUNT_ATTR_NOSYMFOLLOW: unix.MS_NOSYMFOLLOW,
	unix.MOUNT_ATTR_NOATIME: unix.MS_NOATIME, unix.MOUNT_ATTR_STRICTATIME: unix.MS_STRICTATIME,
}

// SetMountFlags implements driver.Mounter.
func (f *Filesystems) SetMountFlags(ctx context.Context, m host.Mounted, options []string) error {
	return f.onMount(ctx, m, func(root int, listed *mountinfo.Info) error {
		// The table shows strictatime by naming no other mode.
		inForce := append([]string{"strictatime"}, volume.SplitOptions(listed.Options)...)
		attrs, _ := sortOptions(volume.Mount{Options: slices.Concat(inForce, options)})
		flags := uintptr(unix.MS_REMOUNT | unix.MS_BIND | unix.MS_RELATIME)
		for attr, flag := range remountFlags {
			if attrs&attr != 0 {
				flags |= flag
			}
		}
		return unix.Mount("", pathOf(root), "", flags, "")
	})
}

// onMount opens the root of this very mount, in turn with lund's other work on its directory.
func (f *Filesystems) onMount(ctx context.Context, m host.Mounted, change func(root int, listed *mountinfo.Info) error) error {
	return f.kernel.Do(ctx, "mount "+m.Directory, func() error {
		root, err := unix.Openat2(unix.AT_FDCWD, m.Directory, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
		if err != nil {
			return fmt.Errorf("cannot reach the mount: %w", err)
		}
		defer sysfs.Close(root)
		table, err := f.current()
		if err != nil {
			return err
		}
		there := table[m.Directory]
		if len(there) == 0 || there[len(there)-1].ID != m.ID {
			return volume.Errorf(volume.Busy, "the mount on %s has just changed; repeat the call", volume.Quote(m.Directory))
		}
		return change(root, there[len(there)-1])
	})
}

// FollowLinks implements driver.Mounter.
func (f *Filesystems) FollowLinks(ctx context.Context, path string) (host.Destination, error) {
	return blocking.Call(ctx, &f.kernel, "follow "+path, func() (host.Destination, error) {
		var stat unix.Stat_t
		resolved, err := filepath.EvalSymlinks(path)
		if err == nil {
			err = unix.Stat(resolved, &stat)
		}
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
			return host.Destination{Path: path}, nil
		}
		return host.Destination{Path: resolved, BlockDevice: stat.Mode&unix.S_IFMT == unix.S_IFBLK}, err
	})
}
