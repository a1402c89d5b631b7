package engine

import (
	"context"
	"errors"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	// drainTimeout and presentTimeout bound the writer's pause when an admission does not work out.
	drainTimeout   = 3 * time.Second
	presentTimeout = 10 * time.Second
	// probePoll is short because the writer waits. The kernel's probe of a disk takes a few commands.
	probePoll = 5 * time.Millisecond
)

// enrol admits one path of an exclusive volume. Registering lets this host write whoever holds the
// LUN, so it happens only behind the shut gate. It is one step, which an orderly stop waits for.
// Whatever it leaves when it fails or dies, the plan puts right.
func (w *worker) enrol(a *assessment, p path) action {
	alone := !a.unsafeBeside(p.key)
	reopen := func(ctx context.Context) error {
		if !alone || a.gate == nil || a.gate.Failed || a.mp == nil {
			return nil
		}
		return w.e.host.ResumeBarrier(ctx, *a.mp)
	}
	note := func(ctx context.Context, admitted int, registering bool) error {
		return w.saveFromStep(ctx, func(r *records.Record) {
			editRoute(r, p.key, func(route *records.Path) { route.RegisteredOn, route.Registering = admitted, registering })
		})
	}
	giveUp := func(ctx context.Context, why error) error {
		if w.e.withdraw(ctx, p) != nil {
			return why
		}
		return errors.Join(why, reopen(ctx))
	}
	admit := func(ctx context.Context) error {
		if err := w.e.readyToScan(ctx, a, p); err != nil {
			return err
		}
		if err := w.e.shutGate(ctx, a); err != nil {
			return err
		}
		disk, err := w.e.present(ctx, a, p)
		if err == nil && !p.Registering {
			err = note(ctx, 0, true)
		}
		if _, lost := errors.AsType[*fencing.LostError](err); lost || err != nil && (p.Registering || ctx.Err() != nil) {
			return err
		} else if err != nil {
			return giveUp(ctx, err)
		}
		switch err := fencing.Admit(ctx, w.e.fencePath(a.rec, *disk), a.rec.Presence.Key); {
		case errors.Is(err, fencing.ErrNotAdmitted) && note(ctx, 0, false) == nil:
			return giveUp(ctx, err)
		case err != nil:
			return err
		}
		if err := note(ctx, p.session.ID, false); err != nil {
			return err
		}
		return reopen(ctx)
	}
	return func(ctx context.Context) (func(), error) {
		err := admit(ctx)
		return func() { w.noteLoss(err) }, err
	}
}

func (e *Engine) shutGate(ctx context.Context, a *assessment) error {
	ctx, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	switch err := e.host.SuspendBarrier(ctx, a.wwid); {
	case !errors.Is(err, context.DeadlineExceeded):
		return err
	case !a.serving():
		return volume.Errorf(volume.Unreachable, "a new path cannot be admitted while every old one is down with writes queued; "+
			"bring an old one back, or wait for the ride-out to fail them")
	}
	return volume.Errorf(volume.Failed, "the writes under way did not end within %s; lund will try again", drainTimeout)
}

// present makes a path's disk appear, and checks that it is the volume's and that the LUN still is too.
func (e *Engine) present(ctx context.Context, a *assessment, p path) (*host.Disk, error) {
	// The scan is waited out: the kernel would finish one that was given up, and add the disk behind an open gate.
	if err := e.host.ScanPath(ctx, *p.session, p.LUN, a.knownWWID()); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, presentTimeout)
	defer cancel()
	for {
		switch disk, err := e.host.Disk(*p.session, p.LUN); {
		case err != nil:
			return nil, err
		case disk == nil:
			return nil, volume.Errorf(volume.Unreachable, "the disk has gone")
		case disk.Name != "":
			if err := e.confirmPath(ctx, *disk, a.wwid); err != nil {
				return nil, err
			}
			return disk, e.fencePath(a.rec, *disk).Holds(ctx, a.rec.Presence.Key)
		}
		select {
		case <-time.After(probePoll):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// withdraw removes the disk of a path that has not been admitted after all.
func (e *Engine) withdraw(ctx context.Context, p path) error {
	disk, err := e.host.Disk(*p.session, p.LUN)
	if disk == nil {
		return err
	}
	return e.host.RemoveDisk(ctx, *disk)
}
