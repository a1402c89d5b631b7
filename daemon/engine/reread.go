package engine

import (
	"maps"
	"slices"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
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
	if rec != nil {
		failure = e.claimStoredDisk(*rec)
	}
	delete(e.unreadable, file)
	if failure != nil {
		e.unreadable[file] = *failure
	} else if rec != nil {
		// Every later call for the name comes after this one.
		e.post(rec.Spec.Name, resumeCall{e.afterReboot(*rec, e.declared)})
	}
	e.mu.Unlock()
	if failure == nil || !failure.ReadFailed {
		e.changed(placeholder(earlier).Name)
	}
}

// claimStoredDisk keeps a record from being taken up if its disk has gone to another name while it could not be read.
func (e *Engine) claimStoredDisk(rec records.Record) *records.Unreadable {
	if rec.LUN.WWID == "" || rec.Phase == records.Releasing {
		return nil
	}
	err := e.registry.claim(rec.Spec.Name, []diskKey{{wwid: rec.LUN.WWID}})
	if err == nil {
		return nil
	}
	file := volume.FileName(rec.Spec.Name)
	return &records.Unreadable{File: file, Path: file, ReadFailed: true, Err: err}
}

// inUseFirst orders records so that, of two with one disk, the one that has been in use, or else will be, keeps it.
func (e *Engine) inUseFirst(all []records.Record) []records.Record {
	rank := func(rec records.Record) int {
		switch {
		case rec.Boot == e.host.BootID():
			return 0
		case rec.Spec.Persistent || rec.Declared:
			return 1
		}
		return 2
	}
	return slices.SortedStableFunc(slices.Values(all), func(a, b records.Record) int { return rank(a) - rank(b) })
}

// checkNoUnreadOwner refuses a map that is there already, since it may be that of a record which cannot be read.
func (e *Engine) checkNoUnreadOwner(mp *host.Map) error {
	files := e.unreadFiles()
	if mp == nil || len(files) == 0 {
		return nil
	}
	return volume.Errorf(volume.Busy, "the disk is already on this host as %s, and may belong to %s, whose record is not loaded; see lunctl status",
		mp.Device, volume.Quote(slices.Min(files)))
}

type resumeCall struct{ rec records.Record }

func (c resumeCall) advance(w *worker, _ *assessment) (bool, error) {
	w.resume(c.rec)
	w.log.Info("its record can be read again")
	return true, nil
}
