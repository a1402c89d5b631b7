package multipath

import (
	"context"
	"errors"
)

// A reconfigure does not clear queue_if_no_path on a map that has no no_path_retry. A map that queued only
// because of the overrides would therefore queue for ever once they are unloaded, and lund turns that off.

var errMayHaveLostSettings = errors.New("it has no working path, so multipathd may only have forgotten its no_path_retry")

// noteOverrides stores whether multipathd has the overrides. If it has just unloaded them,
// it turns queueing off for the maps that they have left queueing.
func (r *rideOuts) noteOverrides(ctx context.Context, loaded bool, listed map[string]mapQueueing) {
	wereUnloaded := r.overrides.loaded && !loaded
	r.overrides.loaded = loaded
	if !wereUnloaded {
		return
	}
	requests := r.snapshot()
	for wwid, seen := range listed {
		queuesUnasked := seen.unset && seen.queues && !r.file.keepsQueueing(wwid)
		if !queuesUnasked || requests[wwid] != nil {
			continue
		}
		err := errMayHaveLostSettings
		if seen.hasPath {
			err = r.orders.unqueueWorkingMap(ctx, wwid)
		}
		if err != nil {
			r.log.Warn("a map that is not lund's still queues; reload it in multipathd once it has a path", "wwid", wwid, "error", err)
		}
		delete(listed, wwid) // or retriesOfOtherMaps would take this queueing for the map's own setting
	}
}

// keepsQueueing reports whether the drop-in has, or would have in an outage, an entry by which the map queues.
func (d *dropIn) keepsQueueing(wwid string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	kept := d.overrides.otherMaps[wwid]
	return d.retries[wwid] != "" || (kept != "" && kept != "fail")
}
