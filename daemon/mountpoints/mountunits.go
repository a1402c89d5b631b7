package mountpoints

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// A write can also land on the root disk if fstab or a .mount unit is to mount the volume, so those
// directories are claimed too. If a unit names a UUID or a logical volume, lund can tell that it is on a volume only
// while it is mounted. At other times, as after a reboot, lund keeps the claim if it has made the directory immutable before.

const (
	// systemdClaimant stands in the table in place of a volume's name. No volume can have it.
	systemdClaimant = ""
	// eventRest makes a storm of events cost one look a second.
	eventRest = time.Second
	// listRetry is the pause after systemd has not answered.
	listRetry = 30 * time.Second
)

// mountUnits is what systemd last said that it mounts.
type mountUnits struct {
	known  atomic.Bool // systemd has answered the last question
	wakeUp chan struct{}

	mu     sync.Mutex // held from a look to the last claim that follows from it
	list   []host.MountUnit
	mounts map[string]int // by directory: the ID of the mount that was last seen there
}

// Sweep asks systemd for its mounts, and then applies all claims.
func (k *Keeper) Sweep() {
	k.listMountUnits()
	k.lookAtMounts()
	k.ApplyBelow("/")
}

// Notify takes note of an event. It does not wait.
func (k *Keeper) Notify(event host.Event) {
	if event.Kind != host.NetworkChanged && event.Kind != host.SessionChanged {
		k.mountUnits.wake()
	}
}

func (u *mountUnits) wake() {
	select {
	case u.wakeUp <- struct{}{}:
	default:
	}
}

// FollowMountUnits keeps the claims of systemd's mounts up to date, until ctx ends. Start it after the first Sweep.
func (k *Keeper) FollowMountUnits(ctx context.Context) {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	watcher.Go(func() {
		k.host.MountUnits.WatchUnitFiles(ctx, func() {
			k.applyWithInner(k.listMountUnits())
			k.mountUnits.wake()
		})
	})
	for blocking.Sleep(ctx, eventRest) == nil {
		if !k.mountUnits.known.Load() && blocking.Sleep(ctx, listRetry) == nil {
			k.Sweep()
			continue
		}
		select {
		case <-k.mountUnits.wakeUp:
			k.applyWithInner(k.lookAtMounts())
		case <-ctx.Done():
		}
	}
}

func (k *Keeper) applyWithInner(directories []string) {
	for _, directory := range directories {
		k.Apply(directory)
		k.ApplyBelow(directory)
	}
}

// listMountUnits claims for each unit that is known to be on a volume. It returns the directories of the old list and the new.
func (k *Keeper) listMountUnits() (directories []string) {
	units := &k.mountUnits
	units.mu.Lock()
	defer units.mu.Unlock()
	ctx, cancel := context.WithTimeout(k.life, callTimeout)
	defer cancel()
	list, err := k.host.MountUnits.NetworkMountUnits(ctx)
	var immutable []string
	if err == nil {
		immutable, err = k.host.MountPoints.ImmutablePaths()
	}
	if err != nil {
		units.known.Store(false)
		k.warn(err, "cannot tell what systemd mounts on volumes; lund keeps trying", "file", "/etc/fstab")
		return nil
	}
	// The system's own directories, such as that of a root filesystem on iSCSI, must stay writable.
	isReserved := func(unit host.MountUnit) bool { return volume.Mount{Directory: unit.Directory}.Check() != nil }
	list = slices.DeleteFunc(slices.Clone(list), isReserved)
	for _, unit := range list {
		directories = append(directories, unit.Directory)
		if unit.NamesVolume || slices.Contains(immutable, unit.Directory) {
			k.claimForSystemd(unit.Directory)
		}
	}
	for _, earlier := range units.list {
		if !slices.Contains(directories, earlier.Directory) {
			k.table.unclaim(systemdClaimant, earlier.Directory)
			directories = append(directories, earlier.Directory)
		}
	}
	units.list = list
	units.known.Store(true)
	return directories
}

// lookAtMounts claims or unclaims for each mounted unit, by what its device rests on. It returns the directories whose mount or claim is new.
func (k *Keeper) lookAtMounts() (changed []string) {
	units := &k.mountUnits
	units.mu.Lock()
	defer units.mu.Unlock()
	seen := map[string]int{}
	for _, unit := range units.list {
		there, _ := k.host.Mounter.MountsAt(unit.Directory) // a table that cannot be read shows nothing new
		if len(there) == 0 {
			continue
		}
		mount := there[len(there)-1]
		wasClaimed := k.table.claimed(systemdClaimant, unit.Directory)
		switch backing := k.backingOf(mount); {
		case backing == host.OnVolume:
			k.claimForSystemd(unit.Directory)
		case backing == host.OnOtherDisks && !unit.NamesVolume:
			k.table.unclaim(systemdClaimant, unit.Directory)
		}
		seen[unit.Directory] = mount.ID
		if mount.ID != units.mounts[unit.Directory] || wasClaimed != k.table.claimed(systemdClaimant, unit.Directory) {
			changed = append(changed, unit.Directory)
		}
	}
	units.mounts = seen
	return changed
}

func (k *Keeper) backingOf(mount host.Mounted) host.Backing {
	switch {
	case mount.Orphan, mount.FS == "autofs":
		return host.OnNothing
	case mount.Device == "":
		return host.OnOtherDisks // such as NFS
	}
	return k.host.MountUnits.BackingOf(mount.Device)
}

// claimForSystemd sets NonEmpty because systemd also mounts over files. It sets Dormant so that lund does not
// create a missing directory, which could end up under an outer mount that is still to come.
func (k *Keeper) claimForSystemd(directory string) {
	k.table.claim(systemdClaimant, records.Mount{Mount: volume.Mount{Directory: directory, NonEmpty: true}, Dormant: true})
}
