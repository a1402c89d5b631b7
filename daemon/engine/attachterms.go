package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/lun/lunplan"
	"github.com/lund-storage/lund/daemon/layer/mounts/mountplan"
	"github.com/lund-storage/lund/daemon/lifecycle"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/stack"
	"github.com/lund-storage/lund/daemon/volume"
)

// An attach goes on for as long as anyone wants it. It succeeds as soon as one party's terms are met,
// and is taken back when the last party gives up. The parties are the callers who are waiting, and the
// record itself if lund has loaded it or a file has declared it.

// attachTerms are what one party wants of an attach.
type attachTerms struct {
	wait     volume.Wait
	deadline stack.Deadline
	mount    *mountplan.Request // nil if it wants none
	// provesSettings says that this party has given the volume new settings.
	provesSettings bool

	enoughSince time.Time // when min_paths was met
	hasPaths    bool      // only the mount is left, which decides even if a path goes meanwhile
}

func (at *attachment) addTerms(wait volume.Wait, deadline stack.Deadline) *attachTerms {
	terms := &attachTerms{wait: wait, deadline: deadline}
	at.attaches = append(at.attaches, terms)
	return terms
}

// addRecordedTerms lets an attach that has no caller end as it would have for one.
func (at *attachment) addRecordedTerms() {
	rec := at.record()
	deadline := stack.NewDeadline(rec.Wait.Timeout)
	at.recordedTerms = at.addTerms(rec.Wait, deadline)
	i := slices.IndexFunc(rec.Mounts, func(m records.Mount) bool { return m.Fresh && !m.Dormant })
	if i >= 0 && !rec.Unattended() {
		at.recordedTerms.mount = at.mounts.Open(rec.Mounts[i].Mount, deadline.Start, deadline.End, true)
	}
}

// judgePaths returns nil once the volume has a device with the paths that the terms ask for.
func (at *attachment) judgePaths(terms *attachTerms) error {
	s, device := at.lun.State(), at.stack.Device()
	since, givesUp := terms.deadline.Start, !terms.deadline.End.IsZero()
	if awaitsProofByCaller(s.Record) && !terms.provesSettings {
		return layer.NotYet(errOtherSettings) // that caller may yet take them back
	}
	err := s.Fatal()
	if err == nil && givesUp {
		err = s.Misconfiguration(since)
	}
	if err != nil {
		return err
	}
	if s.HasPaths(terms.wait.MinPaths) && device.Usable() {
		return at.awaitOtherPaths(terms)
	}
	terms.enoughSince = time.Time{}
	if !givesUp {
		return layer.NotYet(nil)
	}
	timeout := s.TooFewPaths(terms.wait.MinPaths, fmt.Sprintf("gave up after %s: ", terms.deadline.Limit()), device.Problem)
	return cmp.Or(s.AttachRefusal(terms.wait, since), layer.NotYet(timeout))
}

// awaitOtherPaths gives the paths beyond min_paths their grace.
func (at *attachment) awaitOtherPaths(terms *attachTerms) error {
	s := at.lun.State()
	if terms.enoughSince.IsZero() {
		terms.enoughSince = s.Now
	}
	end := terms.enoughSince.Add(terms.wait.Grace)
	hasTime := s.Now.Before(end) && !terms.deadline.Passed()
	if hasTime && s.Record.Phase == records.Attaching && s.PathsComing(terms.deadline.Start) {
		at.stack.WakeAt(end)
		return layer.NotYet(nil)
	}
	return nil
}

// judgeMount follows judgePaths, and returns nil once the terms' mount is in place.
func (at *attachment) judgeMount(terms *attachTerms) error {
	if terms.mount == nil {
		return nil
	}
	if !terms.hasPaths {
		terms.hasPaths, at.inService = true, true
	}
	return at.mounts.State().MountVerdict(*terms.mount)
}

// establish ends the phase Attaching.
func (w *worker) establish() error {
	at := w.at
	if at.record().Phase != records.Attaching {
		return nil
	}
	err := at.stack.SaveEvent(lifecycle.AttachSucceeded{})
	if err != nil {
		return err
	}
	err = w.e.catalog.ForgetDamage(w.name)
	if err != nil {
		at.log().Warn("cannot delete the damaged record", "error", err)
	}
	at.log().Info("attached", "device", w.e.host.Links.LinkPath(w.name), "wwid", at.lun.WWID())
	return nil
}

// removeTerms ends one party's part in an attach, with its error. It reports whether that has turned the attach around.
func (w *worker) removeTerms(at *attachment, terms *attachTerms, cause error) (undone bool, err error) {
	at.attaches = volume.Without(at.attaches, terms)
	defer at.mounts.Close(terms.mount)
	rec := at.record()
	if cause == nil || at.ended || !rec.Phase.GoingUp() {
		return false, cause
	}
	isAttaching := rec.Phase == records.Attaching
	if isAttaching && terms.hasPaths && at.mounts.State().Busy() && rec.LUN.Fenced == "" {
		// A format is not taken back for being slow. The volume stays, and the mount goes on.
		return false, errors.Join(cause, w.establish())
	}
	isLast := isAttaching && len(at.attaches) == 0
	// A volume that becomes dormant again keeps a directory that it never came to, so that an unmount still finds it.
	if terms.mount != nil && (terms.hasPaths || !isLast) {
		err = at.mounts.Withdraw(terms.mount)
	}
	if isLast {
		at.log().Error("attach failed", "error", cause)
		at.stack.Undo()
	}
	return isLast, errors.Join(cause, err)
}

// superviseAttach judges the record's own terms.
func (w *worker) superviseAttach() error {
	at, terms := w.at, w.at.recordedTerms
	if awaitsProofByCaller(at.record()) {
		return at.dropUnprovenSettings()
	}
	if terms == nil {
		return nil
	}
	ended, err := terms.deadline.Settle(at.judgeRecordedTerms(), w.waker)
	if !ended {
		return nil
	}
	if err == nil {
		err = w.establish()
		if err != nil && terms.deadline.End.IsZero() {
			return err // it never gives up, so the save is tried again
		}
	}
	at.recordedTerms = nil
	_, _ = w.removeTerms(at, terms, err) // it logs a failure, and nobody else is listening
	return nil
}

func (at *attachment) judgeRecordedTerms() error {
	if at.record().Phase != records.Attaching {
		return nil
	}
	err := lunplan.CheckNotFenced(at.record())
	if err == nil && !at.recordedTerms.hasPaths {
		err = at.judgePaths(at.recordedTerms)
	}
	if err != nil {
		return err
	}
	return at.judgeMount(at.recordedTerms)
}
