package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// While a record lists a mount, the mount point under it is sealed: it has the immutable
// attribute. A write that misses the volume then fails, and does not land on the root disk.
// When the last mount goes, the volume's unit is stopped before the seal is removed, so that
// no service that requires the unit is left running on an ordinary directory.

const (
	// sealTimeout ends the wait for a mount point that lies on a filesystem in an outage.
	sealTimeout = 10 * time.Second
	// sweepPatience is how long a start or a reload waits for all mount points.
	sweepPatience = 5 * time.Second
	// unitStopPatience is how long an unmount or a detach waits for the services that require the
	// volume's unit. One of them may be the caller, in its ExecStop, and cannot stop before it has its answer.
	unitStopPatience = 20 * time.Second
	// unitStopTimeout is how long the seal outlasts such a call. It is far beyond systemd's default of 90 s for a stop.
	unitStopTimeout = 30 * time.Minute
)

// needsSeal reports whether a mount's directory is lund's to protect. Those of the Kubernetes
// drivers are not, since kubelet must always be able to remove them. The drivers give once,
// except for a block volume, whose bind must be made again when its device is replaced.
func needsSeal(spec volume.Spec, mount volume.Mount) bool {
	kubeletsDevice := mount.Block && spec.Labels[volume.DriverLabel] == volume.CSIDriver
	return !mount.Once && !kubeletsDevice
}

// claimMountPoint notes whether a mount of this record needs its directory sealed. It does not touch the host.
func (e *Engine) claimMountPoint(spec volume.Spec, mount records.Mount) {
	if needsSeal(spec, mount.Mount) {
		e.mountPoints.claim(spec.Name, mount)
	} else {
		e.mountPoints.unclaim(spec.Name, mount.Directory)
	}
}

// applySeal seals or unseals a directory, as the claims on it ask. A failure is only logged:
// a filesystem that has no such attribute must stop neither a mount nor an unmount.
func (e *Engine) applySeal(directory string) {
	ctx, cancel := context.WithTimeout(e.life, sealTimeout)
	defer cancel()
	unlock, err := e.mountPoints.lock(ctx, directory)
	if err != nil {
		return // the one who has the turn is stuck on this directory, and logs that
	}
	defer unlock()
	mount, stopping := e.mountPoints.wantedOn(directory)
	switch {
	case mount != nil && e.missingOuterMount(directory) != "":
		// The directory belongs on the outer volume, and is sealed when that is mounted.
	case mount != nil:
		err = e.host.SetImmutable(ctx, mount.Mount, !mount.Dormant)
		if err != nil && e.life.Err() == nil {
			e.log.Warn("cannot make the mount point immutable, so it takes writes while the volume is not mounted", "directory", directory, "error", err)
		}
	case !stopping:
		err = e.host.ClearImmutable(ctx, directory)
		if err != nil && e.life.Err() == nil {
			e.log.Warn("the mount point stays immutable; lund tries again at its next reload", "directory", directory, "error", err)
		}
	}
}

// missingOuterMount returns the directory of a volume that is not mounted, if this one lies in any.
func (e *Engine) missingOuterMount(directory string) string {
	for _, outer := range slices.Concat(e.registry.around(directory), e.mountPoints.around(directory)) {
		there, err := e.host.MountsAt(outer)
		if err != nil || len(there) == 0 {
			return outer
		}
	}
	return ""
}

// sweepSeals applies the claims to every directory below this one that is claimed or sealed.
// It covers what an upgrade, a crash or a changed declaration has left to do.
func (e *Engine) sweepSeals(below string) {
	sealed, err := e.host.ImmutablePaths()
	if err != nil {
		e.log.Warn("cannot list the immutable mount points", "error", err)
	}
	if e.hasUnreadableRecords() {
		sealed = nil // any of them may be the directory of such a record
	}
	directories := slices.Concat(sealed, e.mountPoints.directories())
	slices.Sort(directories)
	var sweep sync.WaitGroup
	for _, directory := range slices.Compact(directories) {
		if directory != below && volume.Within(directory, below) {
			sweep.Go(func() { e.applySeal(directory) })
		}
	}
	e.runWithPatience(sweepPatience, sweep.Wait)
}

// runWithPatience waits for work until patience runs out, and then lets it go on in the background.
func (e *Engine) runWithPatience(patience time.Duration, work func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-done:
	case <-time.After(patience):
	}
}

// releaseMountPoints ends a volume's claims on directories. With stopUnit, they stay sealed
// until the volume's unit has stopped, which may be after this returns.
func (e *Engine) releaseMountPoints(name string, directories []string, stopUnit bool) {
	stopped := e.mountPoints.keepWhileStopping(directories)
	for _, directory := range directories {
		e.mountPoints.unclaim(name, directory)
	}
	e.runWithPatience(unitStopPatience, func() {
		if stopUnit {
			e.stopVolumeUnit(name)
		}
		stopped()
		for _, directory := range directories {
			e.applySeal(directory)
		}
	})
}

func (e *Engine) stopVolumeUnit(name string) {
	ctx, cancel := context.WithTimeout(e.life, unitStopTimeout)
	defer cancel()
	err := e.host.StopVolumeUnit(ctx, name)
	if err != nil && e.life.Err() == nil {
		e.log.Warn("cannot stop the volume's lund-volume@ unit", "volume", name, "error", err)
	}
}

// releaseUnmounted is the end of an unmount.
func (e *Engine) releaseUnmounted(ctx context.Context, a *assessment, p place) {
	name := a.rec.Spec.Name
	stopUnit := a.isLastMount(p) && !e.mountUnitRequires(ctx, name)
	e.releaseMountPoints(name, []string{p.Directory}, stopUnit)
}

// mountUnitRequires reports whether the administrator mounts the volume from fstab. Its unit
// then stands for the device, whatever becomes of a mount that lund made beside that one.
func (e *Engine) mountUnitRequires(ctx context.Context, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, sealTimeout)
	defer cancel()
	required, err := e.host.MountUnitRequires(ctx, name)
	return err == nil && required
}

// isLastMount reports whether a mount that is leaving is the last one that the volume's unit
// stands for. A read-only mount, as for a backup, is no substitute for a writable one.
func (s *situation) isLastMount(leaving place) bool {
	counts := func(p place) bool { return needsSeal(s.rec.Spec, p.Mount.Mount) && !p.Fresh && !p.Dormant }
	anotherStays := slices.ContainsFunc(s.places, func(p place) bool {
		substitutes := leaving.IsReadOnly() || !p.IsReadOnly()
		stays := !p.Leaving || p.mounted != nil
		return p.Directory != leaving.Directory && counts(p) && substitutes && stays
	})
	return counts(leaving) && !anotherStays
}

// releaseTornDown is the end of a teardown. A volume that becomes dormant keeps its directories
// sealed, and so does one that is only put away for a shutdown.
func (e *Engine) releaseTornDown(a *assessment) {
	if a.closing || a.rec.Probe {
		return
	}
	becomesDormant := a.rec.Phase == records.Undoing && a.rec.Established
	var directories []string
	for _, p := range a.places {
		if p.claimed && !becomesDormant || p.givesUpDirectory() {
			directories = append(directories, p.Directory)
		}
	}
	e.releaseMountPoints(a.rec.Spec.Name, directories, a.rec.Phase == records.Detaching)
}
