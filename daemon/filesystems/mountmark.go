package filesystems

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// MountMark implements driver.Mounter.
func (f *Filesystems) MountMark(ctx context.Context, device, fs string) (host.MountMark, error) {
	mark, err := f.ReadMark(ctx, device, fs)
	if err != nil {
		return host.MountMark{}, err
	}
	here, err := f.writableHere(device, fs)
	return host.MountMark{Mounted: mark.Mounted, ID: mark.ID, Here: here}, err
}

// writableHere reports whether this kernel has a writable superblock for the device.
//
// sysfs also lists one that lives on in another mount namespace or after a lazy unmount. Such a
// one is taken to be writable: if it is not, the kernel refuses a writable mount beside it.
func (f *Filesystems) writableHere(device, fs string) (bool, error) {
	dir := filepath.Join(f.sys, "fs", fs, device)
	if fs == volume.Btrfs {
		dir = f.btrfsDirectoryOf(device)
	}
	_, err := os.Stat(dir)
	if os.IsNotExist(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	table, err := f.current()
	if err != nil {
		return false, err
	}
	for _, mounts := range table {
		for _, m := range mounts {
			readOnly := strings.HasPrefix(m.VFSOptions+",", "ro,")
			if readOnly && m.FSType == fs && f.describe(m).Device == device {
				return false, nil
			}
		}
	}
	return true, nil
}
