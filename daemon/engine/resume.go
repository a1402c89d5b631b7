package engine

import (
	"slices"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/catalog"
	"github.com/lund-storage/lund/daemon/claims"
	"github.com/lund-storage/lund/daemon/lifecycle"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// endlessWait has no timeout. It is for an attach that has no caller, as at boot.
func (e *Engine) endlessWait() volume.Wait {
	return volume.Wait{MinPaths: 1, Grace: e.Defaults().Wait.Grace}
}

// resumeAll takes up the stored records, and returns the goroutines to run for them.
func (e *Engine) resumeAll(loaded []records.Record, unreadable []records.Unreadable) (runs []func()) {
	for _, rec := range lifecycle.InUseFirst(loaded, e.host.Machine.BootID()) {
		started, failure := e.claimStored(rec)
		switch {
		case failure != nil:
			unreadable = append(unreadable, *failure)
		case rec.Probe:
			runs = append(runs, e.tools.prober.Resume(started))
		default:
			w := e.newWorker(rec.Spec.Name)
			w.resume(started)
			e.workers.add(w)
			runs = append(runs, w.run)
		}
	}
	for _, u := range unreadable {
		e.catalog.SetUnreadable(u)
		status := catalog.Placeholder(u)
		e.log.Error(status.Reason, "volume", status.Name)
	}
	return runs
}

// claimStored returns what a stored record means now. That need not be saved yet: it is saved with the first
// change, which comes before the host is touched. A record is not taken up if its LUN has gone to another name.
func (e *Engine) claimStored(stored records.Record) (records.Record, *records.Unreadable) {
	rec, err := lifecycle.Next(stored, lifecycle.Started{Boot: e.host.Machine.BootID(), Declared: *e.declared.Load(), Wait: e.endlessWait()})
	claimsLUN := rec.LUN.WWID != "" && rec.Phase != records.Releasing && !rec.Probe
	if err == nil && claimsLUN {
		err = e.stacks.Claims.Account(claims.Owner{Name: rec.Spec.Name}).Claim(claims.WWID(rec.LUN.WWID))
	}
	if err != nil {
		file := volume.FileName(rec.Spec.Name)
		return rec, &records.Unreadable{File: file, Path: file, ReadFailed: true, Err: err}
	}
	return rec, nil
}

// resume takes up a stored record.
func (w *worker) resume(rec records.Record) {
	w.at = w.newAttachment(rec, true)
	err := w.account.ClaimRecord(rec)
	if err != nil {
		w.log().Error("two records claim one disk", "error", err)
	}
	if rec.Phase == records.Attaching {
		w.at.addRecordedTerms()
	}
	status := rec.Outline()
	status.Health, status.Reason = volume.Down, "lund has just started"
	w.e.catalog.Set(status)
}

// keepRereading tries the records that could not be read at the start. They may be whole, and their volumes in use.
func (e *Engine) keepRereading() {
	for len(e.catalog.NotRead()) > 0 && blocking.Sleep(e.stacks.Ctx, e.currentSettings().RetryInterval) == nil {
		for _, file := range e.catalog.NotRead() {
			e.reread(file)
		}
	}
}

// reread takes a record up as a start would have. It does nothing for one that was read.
func (e *Engine) reread(file string) {
	isNotRead := func() bool { return slices.Contains(e.catalog.NotRead(), file) }
	if !isNotRead() {
		return
	}
	e.rereading.Lock()
	defer e.rereading.Unlock()
	stored, failure := e.store.Reload(file)
	if !isNotRead() {
		return
	}
	if stored != nil {
		failure = e.resumeLate(*stored)
	}
	if failure != nil {
		e.catalog.SetUnreadable(*failure)
	} else {
		e.catalog.RemoveUnreadable(file)
	}
}

// resumeLate hands a record to its worker. Every call that finds the record readable comes after that.
func (e *Engine) resumeLate(stored records.Record) *records.Unreadable {
	rec, failure := e.claimStored(stored)
	switch {
	case failure != nil:
		return failure
	case rec.Probe:
		e.running.Go(e.tools.prober.Resume(rec))
		return nil
	}
	// If lund is stopping, the next process takes it up.
	_ = e.post(rec.Spec.Name, &call{start: func(w *worker) {
		w.resume(rec)
		w.log().Info("its record can be read again")
	}})
	return nil
}

// checkRecord is catalog.CheckRecord, after another try at a record that could not be read.
func (e *Engine) checkRecord(name string) (damage, refusal error) {
	e.reread(volume.FileName(name))
	return e.catalog.CheckRecord(name)
}
