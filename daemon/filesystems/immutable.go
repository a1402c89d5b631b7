package filesystems

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	// immutableMarkers has one file for each mount point that lund has made immutable, which tells
	// that attribute from one that an administrator set. The file holds the mount point's path.
	// The packages' removal scripts read these files too.
	immutableMarkers = "/var/lib/lund/sealed"

	immutableFlag = 0x10 // FS_IMMUTABLE_FL
)

// SetImmutable implements driver.MountPoints.
func (f *Filesystems) SetImmutable(ctx context.Context, mount volume.Mount, create bool) error {
	return f.kernel.Do(ctx, "immutable "+mount.Directory, func() error {
		point, err := openBare(mount.Directory)
		missing := errors.Is(err, unix.ENOENT)
		if missing && !create {
			return nil
		}
		if missing {
			point, err = createBare(mount)
		}
		if err != nil {
			return err
		}
		defer point.Close()
		err = checkVacant(int(point.Fd()), mount)
		if volume.KindOf(err) == volume.Conflict {
			// The mount will be refused, and the administrator must be able to move the files away.
			return f.clearImmutable(point, mount.Directory)
		}
		if err != nil {
			return err
		}
		return f.setImmutable(point, mount.Directory)
	})
}

// ClearImmutable implements driver.MountPoints.
func (f *Filesystems) ClearImmutable(ctx context.Context, directory string) error {
	return f.kernel.Do(ctx, "immutable "+directory, func() error {
		if !f.hasMarker(directory) {
			return nil
		}
		point, err := openBare(directory)
		if errors.Is(err, unix.ENOENT) {
			// An immutable directory cannot be removed, so it lies on a filesystem that is not
			// mounted now. The marker stays for when it is.
			return nil
		}
		if err != nil {
			return err
		}
		defer point.Close()
		return f.clearImmutable(point, directory)
	})
}

// ImmutablePaths implements driver.MountPoints.
func (f *Filesystems) ImmutablePaths() ([]string, error) {
	entries, err := os.ReadDir(f.markers)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var directories []string
	for _, entry := range entries {
		marker := filepath.Join(f.markers, entry.Name())
		content, err := os.ReadFile(marker)
		// A marker that does not match its name is not written in full, so no attribute was set for it.
		if err == nil && f.markerOf(string(content)) == marker {
			directories = append(directories, string(content))
		}
	}
	return directories, nil
}

// setImmutable writes the marker first, so that no crash leaves an attribute that lund would not remove.
func (f *Filesystems) setImmutable(point *os.File, directory string) error {
	flags, err := unix.IoctlGetUint32(int(point.Fd()), unix.FS_IOC_GETFLAGS)
	if err != nil {
		return fmt.Errorf("cannot read its attributes: %w", err)
	}
	if flags&immutableFlag != 0 {
		return nil
	}
	err = f.writeMarker(directory)
	if err != nil {
		return fmt.Errorf("cannot write its marker: %w", err)
	}
	err = setFlags(point, flags|immutableFlag)
	if err != nil {
		return errors.Join(fmt.Errorf("cannot set the immutable attribute: %w", err), os.Remove(f.markerOf(directory)))
	}
	return point.Sync()
}

// clearImmutable removes the attribute if it is lund's, and the marker last.
func (f *Filesystems) clearImmutable(point *os.File, directory string) error {
	if !f.hasMarker(directory) {
		return nil
	}
	flags, err := unix.IoctlGetUint32(int(point.Fd()), unix.FS_IOC_GETFLAGS)
	if err != nil {
		return fmt.Errorf("cannot read its attributes: %w", err)
	}
	if flags&immutableFlag != 0 {
		err = setFlags(point, flags&^immutableFlag)
		if err != nil {
			return fmt.Errorf("cannot remove the immutable attribute: %w", err)
		}
	}
	err = point.Sync()
	if err != nil {
		return err
	}
	_ = os.Remove(f.markerOf(directory)) // one that a read-only state directory keeps goes at the next reload
	return nil
}

func setFlags(point *os.File, flags uint32) error {
	return unix.IoctlSetPointerInt(int(point.Fd()), unix.FS_IOC_SETFLAGS, int(flags))
}

// markerOf names the marker by a hash, since a path can be longer than a file name.
func (f *Filesystems) markerOf(directory string) string {
	hash := sha256.Sum256([]byte(directory))
	return filepath.Join(f.markers, hex.EncodeToString(hash[:]))
}

func (f *Filesystems) hasMarker(directory string) bool {
	_, err := os.Lstat(f.markerOf(directory))
	return !errors.Is(err, fs.ErrNotExist)
}

func (f *Filesystems) writeMarker(directory string) error {
	err := os.MkdirAll(f.markers, 0o700)
	if err != nil {
		return err
	}
	marker := f.markerOf(directory)
	err = os.WriteFile(marker, []byte(directory), 0o600)
	if err != nil {
		return errors.Join(err, os.RemoveAll(marker))
	}
	return errors.Join(syncPath(marker), syncPath(f.markers), syncPath(filepath.Dir(f.markers)))
}

func syncPath(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

func createBare(mount volume.Mount) (*os.File, error) {
	created, err := openMountPoint(mount, true)
	if err != nil {
		return nil, err
	}
	sysfs.Close(created)
	return openBare(mount.Directory)
}

// openBare opens a mount point itself, and never what is mounted on it. It follows no symbolic link.
func openBare(directory string) (*os.File, error) {
	parent, err := unix.Openat2(unix.AT_FDCWD, path.Dir(directory), &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_SYMLINKS,
	})
	if err != nil {
		return nil, fmt.Errorf("cannot open its parent: %w", err)
	}
	defer sysfs.Close(parent)
	point, err := openInSameMount(parent, path.Base(directory))
	if !errors.Is(err, unix.EXDEV) {
		return point, err
	}
	// A clone of the parent's mount that is not recursive has nothing mounted in it.
	clone, err := unix.OpenTree(parent, "", unix.AT_EMPTY_PATH|unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("cannot reach under the mount: %w", err)
	}
	defer sysfs.Close(clone)
	return openInSameMount(clone, path.Base(directory))
}

// openInSameMount fails with EXDEV if something is mounted on the name. It opens only a
// directory or a regular file, since opening a device or a FIFO has effects of its own.
func openInSameMount(parent int, name string) (*os.File, error) {
	handle, err := unix.Openat2(parent, name, &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
	if err != nil {
		return nil, fmt.Errorf("cannot open it: %w", err)
	}
	defer sysfs.Close(handle)
	var stat unix.Stat_t
	err = unix.Fstat(handle, &stat)
	if err != nil {
		return nil, err
	}
	kind := stat.Mode & unix.S_IFMT
	if kind != unix.S_IFDIR && kind != unix.S_IFREG {
		return nil, errors.New("it is neither a directory nor a regular file")
	}
	return os.Open(pathOf(handle))
}
