package filesystems

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// CheckMountPoint implements driver.Mounter.
func (f *Filesystems) CheckMountPoint(ctx context.Context, mount volume.Mount) error {
	// PID 1's namespace cannot always be read; then there is nothing to go by.
	if ours, hosts := sysfs.Inode("/proc/self/ns/mnt"), sysfs.Inode("/proc/1/ns/mnt"); hosts != 0 && ours != hosts {
		return volume.Errorf(volume.HostNotReady,
			"lund has a mount namespace of its own, so nobody would see the mount; take ProtectSystem, PrivateTmp and the like out of its unit")
	}
	return f.kernel.Do(ctx, "mount "+mount.Directory, func() error {
		fd, err := openMountPoint(mount, false)
		if errors.Is(err, unix.ENOENT) {
			return nil
		} else if err == nil {
			sysfs.Close(fd)
		}
		return err
	})
}

// openMountPoint walks to a path one name at a time, following no link, and returns a descriptor
// that stays that very place whatever is renamed afterwards.
func openMountPoint(mount volume.Mount, create bool) (int, error) {
	fd, err := unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	names := strings.Split(mount.Directory, "/")[1:]
	for i, name := range names {
		kind := uint32(unix.S_IFDIR)
		if mount.Block && i == len(names)-1 {
			kind = unix.S_IFREG
		}
		next, err := step(fd, name, kind, create)
		sysfs.Close(fd)
		if err != nil {
			return 0, fmt.Errorf("%s: %w", volume.Quote("/"+strings.Join(names[:i+1], "/")), err)
		}
		fd = next
	}
	if err := checkVacant(fd, mount); err != nil {
		sysfs.Close(fd)
		return 0, err
	}
	return fd, nil
}

func step(dir int, name string, kind uint32, create bool) (int, error) {
	const flags = unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC
	fd, err := unix.Openat(dir, name, flags, 0)
	if errors.Is(err, unix.ENOENT) && create {
		if kind == unix.S_IFDIR {
			err = unix.Mkdirat(dir, name, 0o755)
		} else {
			err = unix.Mknodat(dir, name, kind|0o600, 0)
		}
		if err == nil || errors.Is(err, unix.EEXIST) {
			fd, err = unix.Openat(dir, name, flags, 0)
		}
	}
	if err != nil {
		return 0, err
	}
	var stat unix.Stat_t
	err = unix.Fstat(fd, &stat)
	switch {
	case err != nil:
	case stat.Mode&unix.S_IFMT == kind:
		return fd, nil
	case stat.Mode&unix.S_IFMT == unix.S_IFLNK:
		err = volume.Errorf(volume.InvalidArgs, "it is a symbolic link; give the path that it leads to")
	case kind == unix.S_IFDIR:
		err = volume.Errorf(volume.InvalidArgs, "it is not a directory")
	default:
		err = volume.Errorf(volume.InvalidArgs, "it is not a regular file, which a block mount needs")
	}
	sysfs.Close(fd)
	return 0, err
}

// checkVacant refuses to hide files, which are often a service's data that missed its volume.
func checkVacant(fd int, mount volume.Mount) error {
	if mount.NonEmpty {
		return nil
	}
	file, err := os.Open(pathOf(fd))
	if err != nil {
		return err
	}
	defer file.Close()
	if mount.Block {
		_, err = file.Read(make([]byte, 1))
	} else {
		_, err = file.ReadDir(1)
	}
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case err == nil:
		return volume.Errorf(volume.Conflict, "%s is not empty; move what it holds, or give nonempty to hide it", volume.Quote(mount.Directory))
	}
	return err
}

func pathOf(fd int) string { return fmt.Sprintf("/proc/self/fd/%d", fd) }
