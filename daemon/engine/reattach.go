package engine

import (
	"cmp"
	"errors"
	"slices"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// An attach of a volume that exists has to do all that it was given, or fail.

// conflict says how spec asks for another volume than the one that has its name.
func conflict(rec records.Record, wwid string, spec volume.Spec) error {
	switch have := rec.Spec; {
	case !volume.SameTarget(have.Target, spec.Target) || have.LUN != spec.LUN:
		return volume.Errorf(volume.Conflict, "that name is LUN %d of %s; detach it first", have.LUN, have.Target)
	case spec.WWID != "" && wwid != "" && spec.WWID != wwid:
		return volume.Errorf(volume.Conflict, "that name is disk %s, not %s", wwid, spec.WWID)
	case have.ReadOnly != spec.ReadOnly:
		return volume.Errorf(volume.Conflict, "it exists with read_only=%t; detach it first", have.ReadOnly)
	case have.Exclusive != spec.Exclusive:
		return volume.Errorf(volume.Conflict, "it exists with exclusive=%t; detach it first", have.Exclusive)
	}
	return nil
}

// errNeedsUpdate ends an attach call that has given settings which the volume does not have yet.
var errNeedsUpdate = errors.New("the volume has other settings")

// takeSettings starts to give a volume the call's settings, and reports whether the call may join it now.
func (c *attachCall) takeSettings(w *worker, rec records.Record) (mayJoin bool, _ error) {
	err := c.checkFixedSettings(rec)
	if err != nil {
		return false, err
	}
	c.change = c.spec.ChangeOf(rec.Spec)
	unproven := awaitsProofByCaller(rec) || rec.Phase == records.Attached && rec.Previous != nil
	mayBeTakenBack := unproven && c.change.Changes(rec.Previous.Spec)
	if !mayBeTakenBack && !c.change.Changes(rec.Spec) {
		return true, nil
	}
	err = c.checkFeasible(w, rec)
	switch {
	case err != nil:
		return false, err
	case rec.Phase == records.Attached:
		return false, errNeedsUpdate
	case rec.Wait.Timeout == 0 && !awaitsProofByCaller(rec):
		c.replaces = new(rec.Clone())
		return true, w.respecify(c.change.Apply(rec.Spec), func(r *records.Record) { r.Previous = rec.Settings() })
	case c.expired(w):
		return false, errOtherSettings
	}
	return false, nil
}

var errOtherSettings = volume.Errorf(volume.Busy, "an attach of it with other settings has not finished")

// awaitsProofByCaller reports whether a volume that attaches without end, as at boot, has a caller's new settings.
// It has no device yet, so only that caller's success proves them.
func awaitsProofByCaller(rec records.Record) bool {
	return rec.Phase == records.Attaching && rec.Wait.Timeout == 0 && rec.Previous != nil
}

// awaitOtherCaller keeps a call from succeeding or failing by settings that another call may yet take back.
func (c *attachCall) awaitOtherCaller(w *worker) (bool, error) {
	if c.expired(w) {
		return c.fail(w, errOtherSettings)
	}
	return false, nil
}

// checkFeasible refuses, before any setting is changed, a call that would fail after the change.
func (c *attachCall) checkFeasible(w *worker, rec records.Record) error {
	rec = rec.Clone()
	rec.Spec = c.change.Apply(rec.Spec)
	err := checkMinPaths(rec.Spec, w.wantedRoutes(rec), c.wait.MinPaths)
	if err == nil && c.spec.Mount != nil {
		_, err = withMount(&rec, *c.spec.Mount)
	}
	return err
}

// checkFixedSettings returns Conflict for what only a detach could change.
func (c *attachCall) checkFixedSettings(rec records.Record) error {
	have, want := rec.Spec, c.spec
	switch {
	case want.Given.Interfaces && !volume.SameSet(interfacesOf(have), interfacesOf(want)):
		return volume.Errorf(volume.Conflict, "it exists with interfaces=%q; detach it first", have.Interfaces)
	case want.Given.InitiatorName && !volume.SameTarget(have.InitiatorName, want.InitiatorName):
		return volume.Errorf(volume.Conflict, "it exists with initiator_name=%q; detach it first", have.InitiatorName)
	case want.Given.AutoDetach && have.AutoDetach != want.AutoDetach:
		return volume.Errorf(volume.Conflict, "it exists with auto_detach=%t; detach it first", have.AutoDetach)
	}
	return nil
}

// woken returns a dormant record with the settings of the attach that wakes it.
func woken(dormant records.Record, spec volume.Spec) records.Record {
	rec := dormant.Clone()
	rec.Spec = spec.Over(dormant.Spec)
	// The secret may have changed while the host was down, also for a caller that keeps the other settings.
	rec.Spec.CHAP = cmp.Or(spec.CHAP, rec.Spec.CHAP)
	rec.Spec.DiscoveryCHAP = cmp.Or(spec.DiscoveryCHAP, rec.Spec.DiscoveryCHAP)
	if discoversAnew(dormant.Spec, rec.Spec) {
		rec.LUN.Discovered = nil
	}
	return rec
}

// discoversAnew reports whether the portals that were discovered under the old spec no longer count.
func discoversAnew(old, spec volume.Spec) bool {
	return old.Discover != spec.Discover || !slices.Equal(old.Portals, spec.Portals)
}

// dropUnprovenSettings is for a volume that goes on attaching after the caller who gave it new settings has failed.
func (w *worker) dropUnprovenSettings(rec records.Record) error {
	hasCaller := slices.ContainsFunc(callsOf[*attachCall](w), func(c *attachCall) bool { return c.replaces != nil })
	if hasCaller || !awaitsProofByCaller(rec) {
		return nil
	}
	err := w.save((*records.Record).TakeBack)
	if err == nil {
		w.discovered = false
		w.log.Info("the settings of a failed attach are taken back")
	}
	return err
}
