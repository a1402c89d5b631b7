package lun

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer/lun/lunplan"
	"github.com/lund-storage/lund/daemon/volume"
)

// The steps that come before a teardown, and make sure that it loses no write.

const givingUpAtShutdown = "giving up writes: the host is shutting down and no path works"

func (j job) checkDetach(ctx context.Context) (result, error) {
	verdict := j.flushIfUnused(ctx)
	// An array that does not even take a connection is not about to be back.
	if volume.KindOf(verdict) == volume.Unreachable && j.anyPortalAnswers(ctx) {
		return result{}, nil
	}
	return result{check: lunplan.CheckResult{Serial: j.state.Intent.DetachCheck.Serial, Err: verdict}}, ctx.Err()
}

func (j job) flushIfUnused(ctx context.Context) error {
	s := j.state
	device := s.Top().Name
	inUse := j.checkDevicesUnused(ctx, "it")
	switch {
	case device == "" || s.Record.Spec.ReadOnly || s.Fenced():
		return inUse
	case !s.Flushable() && inUse != nil: // the user may be udev, whose probe waits for a path
		return fmt.Errorf("%w; and %w", inUse, s.Unflushable())
	case !s.Flushable():
		return s.Unflushable()
	case inUse != nil:
		return inUse
	}
	err := j.flush(ctx, device)
	if err != nil {
		return volume.Errorf(volume.Failed, "the flush failed (%w), so %s", err, lunplan.StaysAttached)
	}
	return nil
}

// checkDevicesUnused covers the top device and the disks.
func (j job) checkDevicesUnused(ctx context.Context, what string) error {
	devices := j.state.DiskNames(j.state.HasOurDisk)
	top := j.state.Top().Name
	if top != "" && !slices.Contains(devices, top) {
		devices = append(devices, top)
	}
	if top != "" && j.state.Record.Spec.Layers.ActivateLVM {
		// A layer above removes these, so they are no users. Their own users are.
		devices = append(devices, host.NamesOf(j.host.Stacked.VolumeGroupsOn(top))...)
	}
	if len(devices) == 0 {
		return nil
	}
	return j.checkUnused(ctx, what, devices...)
}

// flush only logs the writes that were lost before it began. Staying attached would not bring them back.
func (j job) flush(ctx context.Context, device string) error {
	err := j.host.Devices.Flush(ctx, device)
	if errors.Is(err, host.ErrEarlierWritesLost) {
		j.env.Log.Error("earlier writes to the device had failed, and are lost")
		return nil
	}
	return err
}

func (j job) anyPortalAnswers(ctx context.Context) bool {
	var answered atomic.Bool
	var tries sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, p := range j.state.MayReturn() {
		tries.Go(func() {
			if p.SessionUp() || j.host.Initiator.Reach(ctx, p.Record.Address, p.Record.Interface) == nil {
				answered.Store(true)
				cancel()
			}
		})
	}
	tries.Wait()
	return answered.Load()
}

// flushForShutdown writes a volume out while the network is still up, whether or not it is in use.
func (j job) flushForShutdown(ctx context.Context) error {
	s := j.state
	device := s.Top().Name
	passesIO := s.Barrier == nil || (!s.Barrier.Failed && !s.Barrier.Suspended)
	if s.Serving() && passesIO {
		err := j.flush(ctx, device)
		if err != nil {
			return err
		}
	}
	return j.checkDevicesUnused(ctx, device)
}

func (j job) stopQueueing(ctx context.Context) error {
	if !j.state.Serving() {
		j.env.Log.Error(givingUpAtShutdown)
	}
	return j.host.Maps.StopQueueing(ctx, *j.state.Map)
}

// abandonSession is stopQueueing for a plain disk, whose I/O waits in its session.
func (j job) abandonSession(ctx context.Context) error {
	j.env.Log.Error(givingUpAtShutdown)
	return j.host.Initiator.Logout(ctx, *j.path.Session)
}

// force saves what it can of a volume that may be in use or cut off. Nothing here may stop
// the detach, so failures are only logged.
func (j job) force(ctx context.Context) error {
	try := func(what string, do func(context.Context) error) {
		ctx, cancel := context.WithTimeout(ctx, lunplan.LastFlush)
		defer cancel()
		err := do(ctx)
		if err != nil {
			j.env.Log.Warn("forced detach: cannot "+what, "error", err)
		}
	}
	device, mp := j.state.Top().Name, j.state.LiveMap()
	if mp != nil {
		try("stop queueing", func(ctx context.Context) error { return j.host.Maps.StopQueueing(ctx, *mp) })
	}
	try("flush", func(ctx context.Context) error { return j.host.Devices.Flush(ctx, device) })
	try("unmount", func(ctx context.Context) error { return j.host.Devices.Unmount(ctx, device) })
	return nil
}
