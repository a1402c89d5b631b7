package block

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// mounts lists the mounts that a process sees, oldest first.
func (d *Devices) mounts(pid string) ([]*mountinfo.Info, error) {
	file, err := os.Open(filepath.Join(d.proc, pid, "mountinfo"))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return mountinfo.GetMountsFromReader(file, nil)
}

// mounted returns the member that a mount is of, or "".
func (d *Devices) mounted(f family, mount *mountinfo.Info) string {
	switch name := strings.TrimPrefix(mount.Root, "/"); {
	case mount.FSType == "devtmpfs" && f.hasName(name): // how containers are given raw devices
		return name
	case mount.Major == 0 && strings.HasPrefix(mount.Source, "/dev/"): // btrfs makes up its numbers
		return f.byNumber(d.numberOf(mount.Source))
	}
	return f.byNumber(fmt.Sprintf("%d:%d", mount.Major, mount.Minor))
}

// Unmount implements driver.Devices.
func (d *Devices) Unmount(ctx context.Context, device string) error {
	// Even a lazy unmount waits for the filesystem's last writes, if nothing else holds it.
	return d.kernel.Do(ctx, d.key("unmount", device), func() error {
		f := d.family([]string{device}, false)
		var failure error
		// The table is read afresh each time, since one unmount may propagate to others.
		for last := -1; ctx.Err() == nil; {
			mounts, err := d.mounts("self")
			if err != nil {
				return fmt.Errorf("cannot list mounts: %w", err)
			}
			n := len(mounts) - 1
			for n >= 0 && d.mounted(f, mounts[n]) == "" {
				n--
			}
			if n < 0 {
				return nil
			}
			path := mounts[n].Mountpoint
			switch {
			case mounts[n].ID == last && failure != nil:
				return fmt.Errorf("cannot unmount %s: %w", sysfs.Tidy(path), failure)
			case mounts[n].ID == last:
				return volume.Errorf(volume.Busy, "%s keeps being mounted again", sysfs.Tidy(path))
			case covered(mounts, n):
				return volume.Errorf(volume.Busy, "another filesystem is mounted over %s; unmount that first", sysfs.Tidy(path))
			}
			last, failure = mounts[n].ID, d.unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		}
		return ctx.Err()
	})
}

// covered reports whether the path of mounts[n] leads to some other mount.
func covered(mounts []*mountinfo.Info, n int) bool {
	parents := map[int]int{}
	for _, mount := range mounts {
		parents[mount.ID] = mount.Parent
	}
	beneath := map[int]bool{}
	for id := mounts[n].ID; !beneath[id]; id = parents[id] {
		beneath[id] = true
	}
	return slices.ContainsFunc(mounts[n+1:], func(later *mountinfo.Info) bool {
		return !beneath[later.ID] && strings.HasPrefix(mounts[n].Mountpoint+"/", later.Mountpoint+"/")
	})
}
