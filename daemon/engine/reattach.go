package engine

import (
	"slices"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/lun/pathplan"
	"github.com/lund-storage/lund/daemon/lifecycle"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// An attach of a volume that exists has to do all that it was given, or fail.

var errOtherSettings = volume.Errorf(volume.Busy, "an attach of it with other settings has not finished")

// offerSettings returns nil if the call may join the volume as it is, or has given it the caller's settings.
func (c *attachCall) offerSettings(w *worker) error {
	at, spec := w.at, c.request.spec
	rec := at.record()
	err := lifecycle.CheckSameVolume(rec, at.lun.WWID(), spec)
	if err != nil || c.updated || rec.LUN.Fenced != "" {
		return err
	}
	err = lifecycle.CheckFixedSettings(rec.Spec, spec)
	if err != nil {
		return err
	}
	c.change = spec.ChangeOf(rec.Spec)
	isUnproven := awaitsProofByCaller(rec) || (rec.Phase == records.Attached && rec.Previous != nil)
	mayBeTakenBack := isUnproven && c.change.Changes(rec.Previous.Spec)
	if !mayBeTakenBack && !c.change.Changes(rec.Spec) {
		return nil
	}
	err = c.checkFeasible(at)
	switch {
	case err != nil:
		return err
	case rec.Phase == records.Attached:
		return errNeedsUpdate
	case rec.Unattended() && !awaitsProofByCaller(rec):
		c.replaced = &rec
		return at.changeSettings(c.change.Apply(rec.Spec), func(r *records.Record) { r.Previous = rec.Settings() })
	}
	return layer.NotYet(errOtherSettings)
}

// checkFeasible refuses, before any setting is changed, a call that would fail after the change.
func (c *attachCall) checkFeasible(at *attachment) error {
	rec := at.record().Clone()
	rec.Spec = c.change.Apply(rec.Spec)
	err := pathplan.CheckMinPaths(rec.Spec, at.lun.WantedPaths(rec), c.request.wait.MinPaths)
	if err == nil && c.request.spec.Mount != nil {
		_, err = rec.AddMount(*c.request.spec.Mount)
	}
	return err
}

// awaitsProofByCaller reports whether a volume that attaches without end, as at boot, has a caller's new settings.
// It has no device yet, so only that caller's success proves them.
func awaitsProofByCaller(rec records.Record) bool {
	return rec.Phase == records.Attaching && rec.Unattended() && rec.Previous != nil
}

// dropUnprovenSettings restores the previous settings once the caller who gave new ones has failed. The attach goes on.
func (at *attachment) dropUnprovenSettings() error {
	if slices.ContainsFunc(at.attaches, func(terms *attachTerms) bool { return terms.provesSettings }) {
		return nil
	}
	err := at.stack.Save((*records.Record).TakeBack)
	if err == nil {
		at.lun.DiscoverAgain()
		at.log().Info("the settings of a failed attach are taken back")
	}
	return err
}
