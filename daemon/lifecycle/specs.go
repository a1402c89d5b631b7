package lifecycle

import (
	"cmp"
	"slices"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// CheckSameVolume returns Conflict if spec asks for another volume than the one that has its name.
// wwid is the volume's, which may not be in the record yet.
func CheckSameVolume(rec records.Record, wwid string, spec volume.Spec) error {
	have := rec.Spec
	switch {
	case !volume.SameTarget(have.Target, spec.Target) || have.LUN != spec.LUN:
		return volume.Errorf(volume.Conflict, "that name is LUN %d of %s; detach it first", have.LUN, have.Target)
	case spec.WWID != "" && wwid != "" && spec.WWID != wwid:
		return volume.Errorf(volume.Conflict, "that name is disk %s, not %s", wwid, spec.WWID)
	case have.ReadOnly != spec.ReadOnly:
		return volume.Errorf(volume.Conflict, "it exists with read_only=%t; detach it first", have.ReadOnly)
	case have.Exclusive != spec.Exclusive:
		return volume.Errorf(volume.Conflict, "it exists with exclusive=%t; detach it first", have.Exclusive)
	case have.Layers.Encryption.On && !spec.Layers.Encryption.On:
		return volume.Errorf(volume.Conflict, "it exists as an encrypted volume; give passphrase, or detach it first")
	case !have.Layers.Encryption.On && spec.Layers.Encryption.On:
		return volume.Errorf(volume.Conflict, "it exists without a passphrase; detach it first")
	}
	return nil
}

// CheckFixedSettings returns Conflict if a caller has given a setting that only a detach could change.
func CheckFixedSettings(have, want volume.Spec) error {
	switch {
	case want.Given.Interfaces && !volume.SameSet(have.SessionInterfaces(), want.SessionInterfaces()):
		return volume.Errorf(volume.Conflict, "it exists with interfaces=%q; detach it first", have.Interfaces)
	case want.Given.InitiatorName && !volume.SameTarget(have.InitiatorName, want.InitiatorName):
		return volume.Errorf(volume.Conflict, "it exists with initiator_name=%q; detach it first", have.InitiatorName)
	case want.Given.AutoDetach && have.AutoDetach != want.AutoDetach:
		return volume.Errorf(volume.Conflict, "it exists with auto_detach=%t; detach it first", have.AutoDetach)
	}
	return nil
}

// CheckTakesPassphrase refuses an update with a passphrase before it has changed the disk, if it could not succeed afterwards.
func CheckTakesPassphrase(rec records.Record, change volume.Change) error {
	mayMovePaths := change.SetsPaths() || change.DiscoveryCHAP != nil
	switch {
	case !rec.Spec.Layers.Encryption.On:
		return volume.Errorf(volume.Conflict, "it was attached without a passphrase, and an update encrypts nothing")
	case rec.Phase != records.Attached:
		return volume.Errorf(volume.Busy, "it is %s, and only the passphrase of an attached volume can change", rec.Phase.State())
	case change.Rotation != nil && mayMovePaths:
		// New paths that fail take the whole update back, and a passphrase that has gone cannot come back.
		return volume.Errorf(volume.InvalidArgs, "change the passphrase and the paths or CHAP credentials in separate updates")
	}
	return change.Apply(rec.Spec).Check()
}

// WithSpec returns the record with new settings for the same LUN.
func WithSpec(rec records.Record, spec volume.Spec) records.Record {
	rec = rec.Clone()
	if DiscoversAnew(rec.Spec, spec) {
		rec.LUN.Discovered = nil
	}
	spec.Mount, spec.Given, spec.Layers.Encryption.Passphrase.Text = nil, volume.Given{}, "" // they belong to one call
	rec.Spec = spec
	return rec
}

// Woken returns a dormant record with the settings of the attach that wakes it.
func Woken(dormant records.Record, spec volume.Spec) records.Record {
	merged := spec.Over(dormant.Spec)
	// The secret may have changed while the host was down, also for a caller that keeps the other settings.
	merged.CHAP = cmp.Or(spec.CHAP, merged.CHAP)
	merged.DiscoveryCHAP = cmp.Or(spec.DiscoveryCHAP, merged.DiscoveryCHAP)
	return WithSpec(dormant, merged)
}

// DiscoversAnew reports whether the portals that were discovered under the old spec no longer count.
func DiscoversAnew(old, spec volume.Spec) bool {
	return old.Discover != spec.Discover || !slices.Equal(old.Portals, spec.Portals)
}
