package engine

import (
	"maps"
	"slices"

	"github.com/lund-storage/lund/daemon/records"
)

// A record that could not be read at the start may be whole, and its volume in use.
// lund tries it again until it can be read, and then takes the volume up as a start would have.

func (e *Engine) keepRereading() {
	for len(e.unreadFiles()) > 0 && e.pause(e.settings.Load().RetryInterval) {
		for _, file := range e.unreadFiles() {
			e.reread(file)
		}
	}
}

func (e *Engine) unreadFiles() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	files := slices.Collect(maps.Keys(e.unreadable))
	return slices.DeleteFunc(files, func(file string) bool { return !e.unreadable[file].ReadFailed })
}

// reread does nothing for a record that was read.
func (e *Engine) reread(file string) {
	if !slices.Contains(e.unreadFiles(), file) {
		return
	}
	e.rereading.Lock()
	defer e.rereading.Unlock()
	rec, failure := e.store.Reload(file)

	e.mu.Lock()
	earlier := e.unreadable[file]
	if !earlier.ReadFailed || e.stopping {
		e.mu.Unlock()
		return
	}
	delete(e.unreadable, file)
	if failure != nil {
		e.unreadable[file] = *failure
	}
	if rec != nil {
		// Every later call for the name comes after this one.
		e.post(rec.Spec.Name, resumeCall{e.afterReboot(*rec, e.declared)})
	}
	e.mu.Unlock()
	if failure == nil || !failure.ReadFailed {
		e.changed(placeholder(earlier).Name)
	}
}

type resumeCall struct{ rec records.Record }

func (c resumeCall) advance(w *worker, _ *assessment) (bool, error) {
	w.resume(c.rec)
	w.log.Info("its record can be read again")
	return true, nil
}
