package lun

import (
	"context"
	"errors"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// The write barrier is a dm-linear device on an exclusive volume's map. While it is suspended, no write is in flight.

const (
	// drainTimeout and presentTimeout bound the writer's pause when a registration does not work out.
	drainTimeout   = 3 * time.Second
	presentTimeout = 10 * time.Second
	// probePoll is short because the writer waits. The kernel's probe of a disk takes a few commands.
	probePoll = 5 * time.Millisecond
)

// register gives one more path the volume's key. That lets this host write whoever holds the LUN,
// so it happens only behind the suspended barrier. It is one step, which an orderly stop waits for.
// Whatever it leaves when it fails or dies, the plan puts right.
func (j job) register(ctx context.Context) error {
	err := j.awaitEarlierDetach(ctx)
	if err == nil {
		err = j.suspendBarrier(ctx)
	}
	if err != nil {
		return err
	}
	keyWasSent := j.path.Record.Registering
	disk, err := j.presentDisk(ctx)
	if err == nil && !keyWasSent {
		err = j.saveRegistration(ctx, 0, true)
	}
	_, isLost := errors.AsType[*fencing.LostError](err)
	switch {
	case err != nil && (isLost || keyWasSent || ctx.Err() != nil):
		return err
	case err != nil:
		return j.giveUpRegistration(ctx, err)
	}
	return j.sendKey(ctx, *disk)
}

func (j job) sendKey(ctx context.Context, disk host.Disk) error {
	err := fencing.RegisterPath(ctx, j.fencePath(disk), j.state.Record.Presence.Key)
	if errors.Is(err, fencing.ErrRegistrationRefused) && j.saveRegistration(ctx, 0, false) == nil {
		return j.giveUpRegistration(ctx, err)
	}
	if err == nil {
		err = j.saveRegistration(ctx, j.path.Session.ID, false)
	}
	if err != nil {
		return err
	}
	return j.resumeAfterRegistration(ctx)
}

func (j job) saveRegistration(ctx context.Context, session int, registering bool) error {
	return j.env.Recorder.SaveFromStep(ctx, func(r *records.Record) {
		r.EditPath(j.path.Record, func(entry *records.Path) { entry.RegisteredOn, entry.Registering = session, registering })
	})
}

// giveUpRegistration removes the disk of a path that has no key after all, and then lets the writer go on.
func (j job) giveUpRegistration(ctx context.Context, cause error) error {
	disk, err := j.host.Disks.Disk(*j.path.Session, j.path.Record.LUN)
	if disk != nil {
		err = j.host.Disks.RemoveDisk(ctx, *disk)
	}
	if err != nil {
		return cause
	}
	return errors.Join(cause, j.resumeAfterRegistration(ctx))
}

func (j job) resumeAfterRegistration(ctx context.Context) error {
	s := j.state
	if s.Barrier == nil || s.Barrier.Failed || s.Map == nil || !s.MayResumeBarrier(j.path.ID) {
		return nil
	}
	return j.host.Barriers.ResumeBarrier(ctx, *s.Map)
}

// presentDisk makes the path's disk appear, and checks that it is the volume's and that this host still holds the LUN.
func (j job) presentDisk(ctx context.Context) (*host.Disk, error) {
	// The scan is waited out: the kernel would finish one that was given up, and add the disk behind a resumed barrier.
	err := j.host.Disks.ScanPath(ctx, *j.path.Session, j.path.Record.LUN, j.state.EstablishedWWID())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, presentTimeout)
	defer cancel()
	disk, err := j.awaitDiskName(ctx)
	if err == nil {
		err = j.host.confirmWWID(ctx, *disk, j.wwid())
	}
	if err != nil {
		return nil, err
	}
	return disk, j.fencePath(*disk).Holds(ctx, j.state.Record.Presence.Key)
}

func (j job) awaitDiskName(ctx context.Context) (*host.Disk, error) {
	for {
		disk, err := j.host.Disks.Disk(*j.path.Session, j.path.Record.LUN)
		switch {
		case err != nil:
			return nil, err
		case disk == nil:
			return nil, volume.Errorf(volume.Unreachable, "the disk has gone")
		case disk.Name != "":
			return disk, nil
		}
		err = blocking.Sleep(ctx, probePoll)
		if err != nil {
			return nil, err
		}
	}
}

func (j job) suspendBarrier(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	err := j.host.Barriers.SuspendBarrier(ctx, j.wwid())
	switch {
	case !errors.Is(err, context.DeadlineExceeded):
		return err
	case !j.state.Serving():
		return volume.Errorf(volume.Unreachable, "a new path cannot be registered while every old one is down with writes queued; "+
			"bring an old one back, or wait for the ride-out to fail them")
	}
	return volume.Errorf(volume.Failed, "the writes under way did not end within %s; lund will try again", drainTimeout)
}

// resumeBarrier also makes the barrier, and grows it. It has to be suspended to grow.
func (j job) resumeBarrier(ctx context.Context) error {
	barrier := j.state.Barrier
	if barrier != nil && !barrier.Suspended {
		err := j.suspendBarrier(ctx)
		if err != nil {
			return err
		}
	}
	return j.host.Barriers.ResumeBarrier(ctx, *j.state.Map)
}

func (j job) failBarrier(ctx context.Context) error {
	s := j.state
	if !s.Fenced() && (s.Intent.ShutdownGraceExpired || s.Intent.Goal == layer.Shutdown) {
		j.env.Log.Error(givingUpAtShutdown)
	}
	return j.loadErrorTarget(ctx)
}

// loadErrorTarget turns queueing off first, or the change of tables would wait for a path.
func (j job) loadErrorTarget(ctx context.Context) error {
	mp := j.state.LiveMap()
	if mp != nil {
		err := j.host.Maps.StopQueueing(ctx, *mp)
		if err != nil {
			return err
		}
	}
	return j.host.Barriers.FailBarrier(ctx, j.wwid())
}

func (j job) removeBarrier(ctx context.Context) (result, error) {
	device, forced := j.state.Barrier.Device, j.state.Record.Force
	err := j.prepareRemoval(ctx, device)
	if err != nil {
		return result{}, err
	}
	err = j.host.Barriers.RemoveBarrier(ctx, j.wwid(), false)
	switch {
	case volume.KindOf(err) != volume.Busy:
		return result{deferred: forced}, err
	case !forced:
		return result{}, j.nameUser(ctx, device, err)
	}
	err = j.loadErrorTarget(ctx)
	if err != nil {
		return result{}, err
	}
	return result{deferred: true}, j.host.Barriers.RemoveBarrier(ctx, j.wwid(), true)
}
