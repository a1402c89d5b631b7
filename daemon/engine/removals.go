package engine

import (
	"context"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// scanPatience is short so that a call that times out can say what it was waiting for. The scan is repeated.
const scanPatience = 3 * time.Second

// blindPatience bounds the wait for a map whose entry lund never saw, which only an idle udev would end.
// It is longer than the three minutes that udev gives an event.
const blindPatience = 5 * time.Minute

// removals are the maps whose going udev may not have heard of. multipathd would take a late
// removal for that of the next map of the name, and turn its queueing off.
type removals struct {
	host wholeHost

	mu      sync.Mutex
	unheard map[lunKey]removal
}

// lunKey stands in for the WWID, which is not known until a scan has let multipathd see the disk.
type lunKey struct {
	target string
	lun    uint64
}

func lunKeyOf(spec volume.Spec) lunKey { return lunKey{strings.ToLower(spec.Target), spec.LUN} }

type removal struct {
	wwid  string
	entry host.UdevEntry
	at    time.Time
}

func (r removal) expired() bool {
	return r.entry == host.UdevEntry{} && time.Since(r.at) > blindPatience
}

var errUdevBehind = volume.Errorf(volume.Timeout, "udev is behind, and has yet to hear that this disk's last map is gone")

// note also forgets those that have been heard of, since their LUNs may never come back.
func (r *removals) note(ctx context.Context, key lunKey, gone removal) {
	r.mu.Lock()
	earlier := maps.Clone(r.unheard)
	r.unheard[key] = gone
	r.mu.Unlock()
	for key, gone := range earlier {
		_ = r.check(ctx, key, gone, 0)
	}
}

// await comes before any step that could lead to a new map.
func (r *removals) await(ctx context.Context, key lunKey) error {
	r.mu.Lock()
	gone, found := r.unheard[key]
	r.mu.Unlock()
	if !found {
		return nil
	}
	return r.check(ctx, key, gone, scanPatience)
}

func (r *removals) check(ctx context.Context, key lunKey, gone removal, limit time.Duration) error {
	// A forced detach leaves a map to its last close. Until then there can be no new one.
	mp, err := r.host.Map(gone.wwid)
	if err != nil || mp != nil && mp.Failed {
		return err
	}
	if mp == nil && !gone.expired() && !r.host.AwaitRemoval(ctx, gone.wwid, gone.entry, limit) {
		return errUdevBehind
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unheard[key] == gone {
		delete(r.unheard, key)
	}
	return nil
}
