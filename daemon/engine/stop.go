package engine

import (
	"context"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/stack"
)

// stopRequest is a worker's knowledge that lund is stopping.
type stopRequest struct {
	since    time.Time
	shutdown bool // the whole host is going down
	// answered is set once the stop no longer waits for this volume. No step may start then, since it could be cut off at any moment.
	answered bool
}

func (s stopRequest) begun() bool { return !s.since.IsZero() }

// Stop ends the engine, and takes at most as long as ctx allows. It detaches nothing, unless
// the whole host is going down: then unused volumes are logged out, and keep their records.
func (e *Engine) Stop(ctx context.Context) {
	request := stopRequest{shutdown: e.host.Machine.ShuttingDown(ctx), since: time.Now()}
	probesGone := e.tools.prober.Stop()
	awaitReplies(ctx, e.workers.stop(func() *call {
		return &call{
			// The deadline has passed already, so a volume that cannot be read is not waited for.
			deadline: stack.Deadline{Start: request.since, End: request.since}, isStop: true,
			start: func(w *worker) { w.stop = request }, stages: []stage{(*worker).awaitStop},
			finish: func(w *worker, err error) error {
				w.stop.answered = true
				return err
			},
		}
	}))
	if request.shutdown {
		blocking.Await(ctx, probesGone)
	}
	e.end()
	blocking.Await(ctx, e.running.Wait)
}

// awaitStop waits for the handover, or for the teardown of a shutdown.
func (w *worker) awaitStop() error {
	if w.at == nil {
		return nil
	}
	rec, progress := w.at.record(), w.at.stack.Progress()
	// A soft reboot keeps the boot id, and the parked key would then pass for another host's.
	hasLeftLUN := w.stop.shutdown && (progress.Done || w.at.lun.State().Memory.Teardown.ParkTried)
	if hasLeftLUN && rec.Presence.Key != 0 && rec.Boot != "" {
		err := w.at.stack.Save(func(r *records.Record) { r.Boot = "" })
		if err != nil {
			w.log().Warn("cannot record that the LUN is parked", "error", err)
		}
	}
	// The step that was refused has logged why the volume stays.
	isSpared := progress.Refusal.Err != nil && !progress.Refusal.At.Before(w.stop.since)
	if progress.Done || isSpared {
		return nil
	}
	return layer.NotYet(nil)
}
