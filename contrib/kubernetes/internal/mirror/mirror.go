// Package mirror keeps a copy of lund's volumes, so that a program can look at them often without calling lund.
package mirror

import (
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/lund-storage/lund/dbus/client"
)

// Volumes may be used from any goroutine.
type Volumes struct {
	mu      sync.Mutex
	byName  map[string]client.Volume
	current bool
}

// Follow returns when the watch ends.
func (v *Volumes) Follow(watch iter.Seq[client.Event]) {
	for event := range watch {
		v.apply(event)
	}
}

func (v *Volumes) apply(event client.Event) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.byName == nil {
		v.byName = map[string]client.Volume{}
	}
	switch event.Type {
	case client.Added, client.Changed:
		v.byName[event.Volume.Name] = event.Volume
	case client.Removed:
		delete(v.byName, event.Volume.Name)
	case client.Synced:
		v.current = true
	case client.Lost:
		v.current = false
	}
}

// All returns none while lund is away.
func (v *Volumes) All() []client.Volume {
	v.mu.Lock()
	defer v.mu.Unlock()
	if !v.current {
		return nil
	}
	return slices.Collect(maps.Values(v.byName))
}
