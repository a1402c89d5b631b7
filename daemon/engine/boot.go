package engine

import (
	"slices"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// patiently is the wait of a volume that nobody is waiting for: it never gives up.
func (e *Engine) patiently() volume.Wait {
	return volume.Wait{MinPaths: 1, Grace: e.Defaults().Wait.Grace}
}

// afterReboot turns a record from an earlier boot into what it means now. The result need not
// be saved yet: it is saved with the first change, which comes before the host is touched.
func (e *Engine) afterReboot(rec records.Record, declared volume.Declarations) records.Record {
	if rec.Probe {
		rec.Phase = records.Undoing
	}
	if rec.Boot == e.host.BootID() {
		return rec
	}
	rec.Boot, rec.Presence, rec.Force = e.host.BootID(), records.Presence{}, false
	rec.TakeBack()
	restoreDormantMounts(&rec)
	unmounting := slices.ContainsFunc(rec.Mounts, func(m records.Mount) bool { return m.Leaving })
	for _, m := range rec.Mounts {
		// A mount that stays clears this again.
		if m.Leaving && !m.Fresh && needsSeal(rec.Spec, m.Mount) {
			rec.UnmountedFrom = m.Directory
		}
	}
	persistent := rec.Spec.Persistent && !withdrew(declared, rec) && rec.LUN.Fenced == ""
	rec.Mounts = slices.DeleteFunc(rec.Mounts, func(m records.Mount) bool { return m.Leaving || m.Declared && dropped(declared, rec, m) })
	if !persistent {
		layMountsDormant(&rec)
	}
	if rec.Spec.AutoDetach && (rec.AutoDetachPending || unmounting && len(rec.Mounts) == 0) {
		rec.Phase = records.Detaching
	}
	switch {
	case rec.Phase == records.Detaching, rec.Phase == records.Releasing, rec.Phase == records.Undoing && !rec.Established:
	case persistent && rec.Established:
		rec.Phase, rec.Wait = records.Attaching, e.patiently()
	case !persistent && rec.Phase != records.Dormant:
		rec.Phase = records.Undoing // only the ride-out setting outlives a reboot
	}
	return rec
}

// layMountsDormant keeps the directories that have been mounted, without asking for them again.
func layMountsDormant(rec *records.Record) {
	restoreDormantMounts(rec)
	rec.Mounts = slices.DeleteFunc(rec.Mounts, func(m records.Mount) bool { return m.Leaving })
	for i := range rec.Mounts {
		rec.Mounts[i].Dormant = true
	}
}

// restoreDormantMounts puts back each dormant mount whose replacement has failed.
func restoreDormantMounts(rec *records.Record) {
	for i, m := range rec.Mounts {
		if m.Leaving && m.WasDormant {
			rec.Mounts[i] = records.Mount{Mount: m.Mount, Dormant: true}
		}
	}
}

// resume takes up a stored record.
func (w *worker) resume(rec records.Record) {
	w.adopt(rec)
	w.resumed, w.doubt = true, realDoubt
	w.claimDisks()
	for _, m := range rec.Mounts {
		w.e.claimMountPoint(rec.Spec, m)
	}
	for _, route := range rec.Presence.Paths {
		w.claimSession(keyOf(route))
		// A name keeps its address until that fails. The later route is the newer.
		if !route.Portal.Address().IsValid() && route.Address.IsValid() {
			w.resolved[route.Portal] = route.Address
		}
	}
	if rec.Phase == records.Attaching {
		w.attachUnattended(rec.Wait)
	}
	if rec.Probe {
		return
	}
	status := w.outline()
	status.Reason = "lund has just started"
	w.e.mu.Lock()
	defer w.e.mu.Unlock()
	w.e.statuses[w.name] = status
}

// attachUnattended stands in for a caller, so that the attach ends as it would have for one.
func (w *worker) attachUnattended(wait volume.Wait) {
	c := &attachCall{request: request{spec: w.rec.Spec, wait: wait}, clock: newClock(wait.Timeout), joined: true, retried: true, unattended: true}
	if i := slices.IndexFunc(w.rec.Mounts, func(m records.Mount) bool { return m.Fresh && !m.Dormant }); i >= 0 && wait.Timeout > 0 {
		c.mounting = &mountCall{mount: w.rec.Mounts[i].Mount, clock: c.clock, asked: true}
	}
	w.calls = append(w.calls, newPending(c))
}
