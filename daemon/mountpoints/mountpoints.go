// Package mountpoints keeps writes off the directories that volumes are mounted on.
//
// While a record or systemd lists a mount, the mount point under it has the immutable attribute. A write that
// misses the volume then fails, and does not land on the root disk. When the last mount goes, the
// volume's unit is stopped before the attribute is cleared, so that no service that requires the
// unit is left running on an ordinary directory.
package mountpoints

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/claims"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	// callTimeout ends the wait for a mount point that lies on a filesystem in an outage, or for systemd.
	callTimeout = 10 * time.Second
	// sweepWait is how long a start or a reload waits for all mount points.
	sweepWait = 5 * time.Second
	// unitStopWait is how long an unmount or a detach waits for the services that require the
	// volume's unit. One of them may be the caller, in its ExecStop, and cannot stop before it has its answer.
	unitStopWait = 20 * time.Second
	// unitStopTimeout is how long the attribute outlasts such a call. It is far beyond systemd's default of 90 s for a stop.
	unitStopTimeout = 30 * time.Minute
)

// Host is what the keeper needs of the machine.
type Host struct {
	MountPoints driver.MountPoints
	Mounter     driver.Mounter
	Units       driver.VolumeUnits
	MountUnits  driver.MountUnits
}

// Keeper looks after the mount points of all volumes.
type Keeper struct {
	life     context.Context //nolint:containedctx // the stop of a unit outlives the call that asked for it
	host     Host
	registry *claims.Registry
	log      *slog.Logger
	// hasUnreadable reports whether some record could not be read, so that its directories are unknown.
	hasUnreadable func() bool

	table      table
	mountUnits mountUnits
	unmounts   unmounts
	// Whoever has a directory's lock reads the claims and then changes the host, so the last change follows the latest claims.
	locks blocking.Locks[string]
}

// New returns a keeper with no claims.
func New(life context.Context, h Host, registry *claims.Registry, hasUnreadable func() bool, log *slog.Logger) *Keeper {
	return &Keeper{
		life: life, host: h, registry: registry, hasUnreadable: hasUnreadable, log: log,
		table:      table{claims: map[string]map[string]records.Mount{}, stopping: map[string]int{}},
		unmounts:   unmounts{byDirectory: map[string]chan struct{}{}},
		mountUnits: mountUnits{wakeUp: make(chan struct{}, 1)},
	}
}

// Claim notes whether a mount of this record needs its directory immutable. It does not touch the host.
func (k *Keeper) Claim(rec records.Record, mount records.Mount) {
	if rec.ProtectsMountPoint(mount.Mount) {
		k.table.claim(rec.Spec.Name, mount)
	} else {
		k.table.unclaim(rec.Spec.Name, mount.Directory)
	}
}

// Unclaim ends a volume's claim on a directory, if it has one. It does not touch the host.
func (k *Keeper) Unclaim(name, directory string) { k.table.unclaim(name, directory) }

// Claimed reports whether a directory is kept immutable for a volume.
func (k *Keeper) Claimed(name, directory string) bool { return k.table.claimed(name, directory) }

// Apply sets or clears the attribute, as the claims on the directory ask. A failure is only logged:
// a filesystem that has no such attribute must stop neither a mount nor an unmount.
func (k *Keeper) Apply(directory string) {
	ctx, cancel := context.WithTimeout(k.life, callTimeout)
	defer cancel()
	unlock, err := k.locks.Lock(ctx, directory)
	if err != nil {
		return // the one who has the lock is stuck on this directory, and logs that
	}
	defer unlock()
	switch mount, stopping := k.table.wantedOn(directory); {
	case mount != nil && k.MissingOuterMount(directory) != "":
		// The directory belongs on the outer volume, and gets the attribute when that is mounted.
	case mount != nil:
		err = k.host.MountPoints.SetImmutable(ctx, mount.Mount, !mount.Dormant)
		k.warn(err, "cannot make the mount point immutable, so it takes writes while the volume is not mounted", "directory", directory)
	case !stopping:
		err = k.host.MountPoints.ClearImmutable(ctx, directory)
		k.warn(err, "the mount point stays immutable; lund tries again at its next reload", "directory", directory)
	}
}

func (k *Keeper) warn(err error, message, field, value string) {
	if err != nil && k.life.Err() == nil {
		k.log.Warn(message, field, value, "error", err)
	}
}

// MissingOuterMount returns the directory of a volume that is not mounted, if this one lies in any.
func (k *Keeper) MissingOuterMount(directory string) string {
	for _, outer := range slices.Concat(k.registry.DirectoriesAbove(directory), k.table.directoriesAbove(directory)) {
		there, err := k.host.Mounter.MountsAt(outer)
		if err != nil || len(there) == 0 {
			return outer
		}
	}
	return ""
}

// InnerMount returns a directory inside this one on which a volume other than the named one is mounted, if there is any.
func (k *Keeper) InnerMount(name, directory string) string {
	for _, inner := range k.table.directories() {
		if inner == directory || !volume.Within(inner, directory) || k.Claimed(name, inner) {
			continue
		}
		there, _ := k.host.Mounter.MountsAt(inner) // if it cannot be read, the outer unmount still fails with Busy
		if len(there) > 0 {
			return inner
		}
	}
	return ""
}

// ApplyBelow is Apply for every directory below this one that is claimed or immutable.
// It covers what an upgrade, a crash or a changed declaration has left to do.
func (k *Keeper) ApplyBelow(top string) {
	immutable, err := k.host.MountPoints.ImmutablePaths()
	if err != nil {
		k.log.Warn("cannot list the immutable mount points", "error", err)
	}
	if k.hasUnreadable() || !k.mountUnits.known.Load() {
		immutable = nil // any of them may be the directory of such a record, or of a line in fstab
	}
	var sweep sync.WaitGroup
	for _, directory := range volume.Unique(slices.Concat(immutable, k.table.directories())) {
		if directory != top && volume.Within(directory, top) {
			sweep.Go(func() { k.Apply(directory) })
		}
	}
	waitAtMost(sweepWait, sweep.Wait)
}

// waitAtMost lets work go on in the background once the limit has passed.
func waitAtMost(limit time.Duration, work func()) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	blocking.Await(ctx, work)
}

// Release ends a volume's claims on directories. With stopUnit, they stay immutable
// until the volume's unit has stopped, which may be after this returns.
func (k *Keeper) Release(name string, directories []string, stopUnit bool) {
	k.table.countStopping(directories, +1)
	for _, directory := range directories {
		k.table.unclaim(name, directory)
	}
	waitAtMost(unitStopWait, func() {
		if stopUnit {
			k.stopUnit(name)
		}
		k.table.countStopping(directories, -1)
		for _, directory := range directories {
			k.Apply(directory)
		}
	})
}

func (k *Keeper) stopUnit(name string) {
	ctx, cancel := context.WithTimeout(k.life, unitStopTimeout)
	defer cancel()
	k.warn(k.host.Units.StopVolumeUnit(ctx, name), "cannot stop the volume's lund-volume@ unit", "volume", name)
}

// MountUnitRequires reports whether the administrator mounts the volume from fstab. Its unit
// then stands for the device, whatever becomes of a mount that lund made beside that one.
func (k *Keeper) MountUnitRequires(ctx context.Context, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	required, err := k.host.Units.MountUnitRequires(ctx, name)
	return err == nil && required
}
