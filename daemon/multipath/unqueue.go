package multipath

import (
	"context"
	"maps"
)

// A reconfigure does not clear queue_if_no_path on a map that has no no_path_retry. A map that queued only
// because of the overrides would therefore queue for ever once they are unloaded, and lund turns that off.

// noteOverrides stores whether multipathd has the overrides, and which maps they have left queueing.
func (r *rideOuts) noteOverrides(loaded bool, listed map[string]mapQueueing) {
	o, requests := &r.overrides, r.snapshot()
	queuesUnasked := func(wwid string) bool {
		seen := listed[wwid]
		return seen.unset && seen.queues && requests[wwid] == nil && !r.file.keepsQueueing(wwid)
	}
	// The unload can come between the question about the configuration and the listing.
	if loaded || o.loaded {
		for wwid := range listed {
			o.leftQueueing[wwid] = true
		}
	}
	maps.DeleteFunc(o.leftQueueing, func(wwid string, _ bool) bool { return !queuesUnasked(wwid) })
	o.loaded = loaded
}

// unqueueLeftMaps is repeated at each pass, since a map without a working path has to wait for one.
func (r *rideOuts) unqueueLeftMaps(ctx context.Context) {
	if r.overrides.loaded {
		return
	}
	for wwid := range r.overrides.leftQueueing {
		err := r.orders.unqueueWorkingMap(ctx, wwid)
		if err != nil {
			r.log.Warn("a map that is not lund's still queues; reload it in multipathd", "wwid", wwid, "error", err)
		}
	}
}

// keepsQueueing reports whether the drop-in has, or would have in an outage, an entry by which the map queues.
func (d *dropIn) keepsQueueing(wwid string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	kept := d.overrides.otherMaps[wwid]
	return d.retries[wwid] != "" || (kept != "" && kept != "fail")
}
