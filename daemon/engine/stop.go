package engine

import (
	"context"
	"time"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/stack"
)

// stopRequest is a worker's knowledge that lund is stopping.
type stopRequest struct {
	since    time.Time
	shutdown bool // the whole host is going down
}

func (s stopRequest) begun() bool { return !s.since.IsZero() }

// Stop ends the engine, and takes at most as long as ctx allows. It detaches nothing, unless
// the whole host is going down: then unused volumes are logged out, and keep their records.
func (e *Engine) Stop(ctx context.Context) {
	request := stopRequest{shutdown: e.host.Machine.ShuttingDown(ctx), since: time.Now()}
	awaitReplies(ctx, e.workers.stop(func() *call {
		return &call{
			// The deadline has passed already, so a volume that cannot be read is not waited for.
			deadline: stack.Deadline{Start: request.since, End: request.since}, isStop: true,
			start: func(w *worker) { w.stop = request }, stages: []stage{(*worker).awaitStop},
		}
	}))
	e.end()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		e.running.Wait()
	}()
	select {
	case <-ended:
	case <-ctx.Done():
	}
}

// awaitStop waits for the handover, or for the teardown of a shutdown.
func (w *worker) awaitStop() error {
	if w.at == nil {
		return nil
	}
	progress := w.at.stack.Progress()
	switch refusal := progress.Refusal; {
	case refusal.Err != nil && !refusal.At.Before(w.stop.since):
		return nil // the step has logged why the volume stays
	case !progress.Done:
		return layer.NotYet(nil)
	case w.stop.shutdown && w.at.record().Presence.Key != 0:
		// A soft reboot keeps the boot id, and the parked key would pass for another host's.
		return w.at.stack.Save(func(r *records.Record) { r.Boot = "" })
	}
	return nil
}
