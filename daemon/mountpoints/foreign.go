package mountpoints

import (
	"context"
	"fmt"
	"time"

	"github.com/lund-storage/lund/daemon/claims"
	"github.com/lund-storage/lund/daemon/volume"
)

// An unmount that finds no volume is a success only if nothing is mounted there.

// CheckNoForeignMount refuses a directory that has a mount which lund did not make.
func (k *Keeper) CheckNoForeignMount(directory string) error {
	there, err := k.host.Mounter.MountsAt(directory)
	isMountedAnew := k.registry.IsClaimed(claims.Directory(directory))
	if err != nil || len(there) == 0 || isMountedAnew {
		return err
	}
	top := there[len(there)-1]
	if top.Device != "" && k.hasUnreadable() {
		return volume.Errorf(volume.Failed, "the mount there may be that of a volume whose record cannot be read; see lunctl list")
	}
	return volume.Errorf(volume.Conflict, "%s is mounted there, but not by lund; use umount", top.Source)
}

// CheckNoMountBehind refuses a path that stands for a mount without being its directory. Such a
// path is not followed, since the caller has been authorized for the directory that it named.
// isListed reports whether a volume has a directory, mounted or not.
func (k *Keeper) CheckNoMountBehind(ctx context.Context, path string, timeout time.Duration, isListed func(directory string) bool) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	to, err := k.host.Mounter.FollowLinks(ctx, path)
	switch {
	case err != nil:
		return fmt.Errorf("cannot tell where it leads: %w", err)
	case to.BlockDevice:
		return volume.Errorf(volume.InvalidArgs, "it is a device; give the directory that it is mounted on, which lunctl status shows")
	case to.Path == path:
		return nil
	}
	there, err := k.host.Mounter.MountsAt(to.Path)
	if len(there) > 0 || isListed(to.Path) {
		return volume.Errorf(volume.InvalidArgs, "it leads through a symbolic link to the mount on %s; give that directory", volume.Quote(to.Path))
	}
	return err
}
