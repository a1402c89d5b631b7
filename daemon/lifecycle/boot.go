package lifecycle

import (
	"slices"

	"github.com/lund-storage/lund/daemon/records"
)

func (e Started) followsReboot(rec records.Record) bool { return rec.Boot != e.Boot }

// bringsBack reports whether the volume is one that lund attaches at boot.
func (e Started) bringsBack(rec records.Record) bool {
	rec.TakeBack()
	withdrawn := rec.Declared && e.Declared.Lacks(rec.Spec.Name)
	return rec.Spec.Persistent && !withdrawn && rec.LUN.Fenced == ""
}

// endsLastMount reports whether the reboot has cut short an unmount that auto_detach was to follow.
func (e Started) endsLastMount(rec records.Record) bool {
	rec = rec.Clone()
	rec.TakeBack()
	restoreDormantMounts(&rec)
	wasUnmounting := slices.ContainsFunc(rec.Mounts, func(m records.Mount) bool { return m.Leaving })
	noneStays := !slices.ContainsFunc(rec.Mounts, func(m records.Mount) bool { return e.keeps(rec, m) })
	return rec.Spec.AutoDetach && (rec.AutoDetachPending || (wasUnmounting && noneStays))
}

// keeps reports whether a mount is still wanted after the reboot. A file that is refused changes nothing.
func (e Started) keeps(rec records.Record, mount records.Mount) bool {
	if mount.Leaving {
		return false
	}
	spec, found := e.Declared.Find(rec.Spec.Name)
	if !mount.Declared || !found || CheckSameVolume(rec, rec.LUN.WWID, spec) != nil {
		return true
	}
	if spec.Mount == nil {
		return false
	}
	readOnly := spec.ReadOnly || spec.Mount.IsReadOnly()
	return spec.Mount.Directory == mount.Directory && readOnly == mount.IsReadOnly() && spec.Mount.Block == mount.Block
}

// A reboot has emptied the host, and has ended every call.
func (e Started) amend(rec *records.Record, next records.Phase) {
	if !e.followsReboot(*rec) {
		return
	}
	rec.Boot, rec.Presence, rec.Force = e.Boot, records.Presence{}, false
	rec.TakeBack()
	restoreDormantMounts(rec)
	for _, m := range rec.Mounts {
		// A mount that stays clears this again when it is made.
		if m.Leaving && !m.Fresh && rec.ProtectsMountPoint(m.Mount) {
			rec.UnmountedFrom = m.Directory
		}
	}
	rec.Mounts = slices.DeleteFunc(rec.Mounts, func(m records.Mount) bool { return !e.keeps(*rec, m) })
	if !e.bringsBack(*rec) {
		makeMountsDormant(rec)
	}
	if next == records.Attaching && rec.Established {
		rec.Wait = e.Wait
	}
}

// makeMountsDormant keeps the directories that have been mounted, without asking for them again.
func makeMountsDormant(rec *records.Record) {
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

// InUseFirst orders records so that, of two with one LUN, the one that has been in use, or else will be, keeps it.
func InUseFirst(all []records.Record, boot string) []records.Record {
	rank := func(rec records.Record) int {
		switch {
		case rec.Probe:
			return 3
		case rec.Boot == boot:
			return 0
		case rec.Spec.Persistent || rec.Declared:
			return 1
		}
		return 2
	}
	return slices.SortedStableFunc(slices.Values(all), func(a, b records.Record) int { return rank(a) - rank(b) })
}
