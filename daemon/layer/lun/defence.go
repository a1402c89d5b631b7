package lun

import (
	"maps"
	"slices"
	"sync"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/layer/lun/lunplan"
)

// defenceReports is what the steps that run for long have seen of the reservation. They report while they run.
type defenceReports struct {
	changed func()
	paths   fencing.Defence // in which the paths take turns

	mu         sync.Mutex
	keys       []fencing.Key
	failures   map[string]string // of each path's last round, by ID; "" if it worked
	challenged string
}

func (d *defenceReports) set(path string, keys []fencing.Key, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	failure := ""
	if err != nil {
		failure, keys = err.Error(), d.keys
	}
	old, known := d.failures[path]
	if known && old == failure && slices.Equal(keys, d.keys) {
		return
	}
	if d.failures == nil {
		d.failures = map[string]string{}
	}
	d.failures[path], d.keys = failure, keys
	d.changed()
}

func (d *defenceReports) remove(path string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.failures, path)
	if len(d.failures) == 0 {
		d.keys = nil
	}
}

func (d *defenceReports) setChallenged(holder string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.challenged = holder
	d.changed()
}

func (d *defenceReports) summary() lunplan.Defence {
	d.mu.Lock()
	defer d.mu.Unlock()
	summary := lunplan.Defence{Keys: d.keys, Challenged: d.challenged}
	failures := slices.Collect(maps.Values(d.failures))
	// One path that works is enough. Its failure is "", which sorts before any other.
	if len(failures) > 0 {
		summary.Failure = slices.Min(failures)
	}
	return summary
}
