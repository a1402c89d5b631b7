package engine

import (
	"cmp"
	"context"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	// shutdownPoll is how often systemd is asked about a shutdown while a volume has no path.
	shutdownPoll = 2 * time.Second
	// shutdownGrace is the last chance that a shutdown gives a path to return.
	shutdownGrace = 10 * time.Second
)

// startBackgroundTasks starts the work that belongs to no one volume.
func (e *Engine) startBackgroundTasks() {
	ctx := e.stacks.Ctx
	e.running.Go(func() { e.host.Machine.Watch(ctx, e.dispatch) })
	e.running.Go(e.luns.Sessions.KeepSweeping)
	e.running.Go(func() { e.daemons.KeepChecking(ctx) })
	e.running.Go(func() { e.daemons.KeepIscsidRunning(ctx) })
	e.running.Go(func() { e.watchForShutdown(ctx) })
	e.running.Go(e.keepRereading)
}

func (e *Engine) dispatch(event host.Event) {
	e.stacks.Events.Dispatch(event)
	e.mountPoints.Notify(event)
	if event.Kind == host.Lost || event.Kind == host.SessionChanged || event.Kind == host.DiskChanged {
		e.luns.Sessions.SweepSoon()
	}
}

// watchForShutdown frees an unmount that would otherwise hold a shutdown for the whole
// ride-out. lund's own stop comes too late for that: it is ordered after the unmounts.
func (e *Engine) watchForShutdown(ctx context.Context) {
	for blocking.SleepToBeat(ctx, shutdownPoll) == nil {
		isStalled := e.workers.any(func(w *worker) bool { return w.stalled.Load() })
		if isStalled && e.host.Machine.ShuttingDown(ctx) && blocking.Sleep(ctx, shutdownGrace) == nil {
			e.shutdownGraceExpired.Store(true)
			e.workers.wakeAll(layer.Look)
			return
		}
	}
}

// Alive returns an error if a worker or a probe is stuck, and hangs if the table of either is.
func (e *Engine) Alive() error {
	err := e.tools.prober.Alive()
	for _, w := range e.workers.all() {
		err = cmp.Or(err, w.waker.CheckAlive("volume "+volume.Quote(w.name)))
	}
	return err
}
