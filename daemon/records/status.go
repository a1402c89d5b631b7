package records

import (
	"github.com/lund-storage/lund/daemon/volume"
)

// State is the phase as callers see it.
func (p Phase) State() volume.State {
	if p == Undoing || p == Releasing {
		return volume.Detaching
	}
	return volume.State(p)
}

// Outline is the part of a status that the record alone gives.
func (r Record) Outline() volume.Status {
	spec := r.Spec
	status := volume.Status{
		Name: spec.Name, Target: spec.Target, LUN: spec.LUN, Portals: spec.Portals, Discover: spec.Discover, WWID: r.LUN.WWID,
		Size: r.LUN.Size, ReadOnly: spec.ReadOnly, Exclusive: spec.Exclusive, Persistent: spec.Persistent, Labels: spec.Labels,
		RideOut: spec.RideOut, State: r.Phase.State(), AutoDetach: spec.AutoDetach, UnmountedFrom: r.UnmountedFrom,
		Encrypted: spec.Layers.Encryption.On, ActivateLVM: spec.Layers.ActivateLVM,
		PassphraseFile: spec.Layers.Encryption.Passphrase.File, AutoRecover: spec.Layers.AutoRecover,
		Adopted: r.Adopted(), Declared: r.Declared, Access: spec.Access(),
	}
	for _, m := range r.Mounts {
		status.Mounts = append(status.Mounts, volume.MountStatus{Directory: m.Directory, ReadOnly: m.IsReadOnly(), Block: m.Block, State: volume.Mounting})
	}
	return status
}
