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

// compareSettings returns Conflict for what only a detach could change, and errNeedsUpdate for any other difference.
func (c *attachCall) compareSettings(rec records.Record) error {
	have, want := rec.Spec, c.spec
	switch {
	case want.Given.Interfaces && !volume.SameSet(interfacesOf(have), interfacesOf(want)):
		return volume.Errorf(volume.Conflict, "it exists with interfaces=%q; detach it first", have.Interfaces)
	case want.Given.InitiatorName && !volume.SameTarget(have.InitiatorName, want.InitiatorName):
		return volume.Errorf(volume.Conflict, "it exists with initiator_name=%q; detach it first", have.InitiatorName)
	case want.Given.AutoDetach && have.AutoDetach != want.AutoDetach:
		return volume.Errorf(volume.Conflict, "it exists with auto_detach=%t; detach it first", have.AutoDetach)
	}
	c.change = want.ChangeOf(have)
	mayBeTakenBack := rec.Previous != nil && c.change.Changes(rec.Previous.Spec)
	if mayBeTakenBack || c.change.Changes(have) {
		return errNeedsUpdate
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
		rec.Discovered = nil
	}
	return rec
}

// discoversAnew reports whether the portals that were discovered under the old spec no longer count.
func discoversAnew(old, spec volume.Spec) bool {
	return old.Discover != spec.Discover || !slices.Equal(old.Portals, spec.Portals)
}

// restoreDormantSpec takes back the settings of an attach that has failed to wake its volume.
func (c *attachCall) restoreDormantSpec(w *worker) error {
	if c.dormant == nil {
		return nil
	}
	return w.save(func(r *records.Record) { r.Spec, r.Discovered = c.dormant.Spec, c.dormant.Discovered })
}
