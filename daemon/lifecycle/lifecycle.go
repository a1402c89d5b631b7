// Package lifecycle decides every change of a volume's phase. It is pure: it takes a record and
// an event, and returns the next record. docs/architecture.md has the diagram.
package lifecycle

import (
	"fmt"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Event is a request, or something that has happened to a volume.
type Event interface {
	// amend makes the changes that go with the event, other than that of the phase.
	// The record still has the old phase.
	amend(rec *records.Record, next records.Phase)
}

type (
	// AttachAsked is a caller's attach or a declaration, for a volume that is new or dormant.
	AttachAsked struct {
		Boot string
		Wait volume.Wait
	}
	// AttachSucceeded says that the volume has met the terms of an attach.
	AttachSucceeded struct{}
	// AttachFailed says that nobody is left who wants the attach to go on.
	AttachFailed struct{}
	// DetachAsked is a detach that has passed its check, or needs none.
	DetachAsked struct{ Force, Release bool }
	// DetachRefused says that someone has opened the device since the check, and that nothing has been removed.
	DetachRefused struct{}
	// TornDown says that nothing of the volume is left on the host.
	TornDown struct{}
	// ReleaseEnded says that the LUN is free, or that its release has been given up.
	ReleaseEnded struct{}
	// Started says that lund has loaded the record, after a restart of its own or a reboot.
	Started struct {
		Boot     string
		Declared volume.Declarations
		Wait     volume.Wait // for a volume that attaches again by itself
	}
)

// Next returns the record after an event. In the phase Gone, it is to be deleted.
func Next(rec records.Record, event Event) (records.Record, error) {
	phase, allowed := nextPhase(rec, event)
	if !allowed {
		return rec, fmt.Errorf("%T cannot happen to a volume in the phase %q", event, rec.Phase)
	}
	rec = rec.Clone()
	event.amend(&rec, phase)
	rec.Phase = phase
	return rec, nil
}

// nextPhase is the transition table. It also reports whether the event can happen in the record's phase.
func nextPhase(rec records.Record, event Event) (_ records.Phase, allowed bool) {
	switch from := rec.Phase; event := event.(type) {
	case AttachAsked:
		return records.Attaching, from == records.Gone || from == records.Dormant
	case AttachSucceeded:
		return records.Attached, from == records.Attaching
	case AttachFailed:
		return records.Undoing, from == records.Attaching
	case DetachAsked:
		return phaseForDetach(from, event), from != records.Gone
	case DetachRefused:
		return records.Attached, from == records.Detaching && !rec.Force
	case TornDown:
		return phaseAfterTeardown(rec), from == records.Detaching || from == records.Undoing
	case ReleaseEnded:
		return records.Gone, from == records.Releasing
	case Started:
		return phaseAtStart(rec, event), from != records.Gone
	}
	return rec.Phase, false
}

func phaseForDetach(from records.Phase, detach DetachAsked) records.Phase {
	switch {
	case from == records.Releasing:
		return records.Releasing
	case from == records.Undoing && !detach.Force:
		// What the failed attach had found on the host is not this detach's to remove.
		return records.Undoing
	}
	return records.Detaching
}

func phaseAfterTeardown(rec records.Record) records.Phase {
	switch {
	case rec.BecomesDormant():
		return records.Dormant
	case rec.Release:
		return records.Releasing
	}
	return records.Gone
}

func phaseAtStart(rec records.Record, start Started) records.Phase {
	if rec.Probe {
		return records.Undoing // its caller went with the last process
	}
	if !start.followsReboot(rec) {
		return rec.Phase
	}
	returns := start.bringsBack(rec)
	switch {
	case start.endsLastMount(rec):
		return records.Detaching
	case rec.Phase == records.Detaching, rec.Phase == records.Releasing:
		return rec.Phase
	case returns && rec.Established:
		return records.Attaching
	case returns, rec.Phase == records.Dormant:
		return rec.Phase
	}
	return records.Undoing // multipathd's drop-in file outlives a reboot, and has to be removed
}

func (e AttachAsked) amend(rec *records.Record, _ records.Phase) {
	rec.Boot, rec.Wait = e.Boot, e.Wait
}

func (AttachSucceeded) amend(rec *records.Record, _ records.Phase) {
	rec.Established, rec.Previous = true, nil
}

func (AttachFailed) amend(*records.Record, records.Phase) {}

// A forced detach calls off the release that an earlier one has asked for.
func (e DetachAsked) amend(rec *records.Record, _ records.Phase) {
	rec.Release = (e.Release && rec.Spec.Exclusive) || (rec.Release && !e.Force)
	rec.Force = rec.Force || e.Force
}

func (DetachRefused) amend(rec *records.Record, _ records.Phase) { rec.Release = false }

func (TornDown) amend(rec *records.Record, next records.Phase) {
	// The teardown may have ended an attach or an update whose portals do not work.
	rec.TakeBack()
	rec.Presence, rec.AutoDetachPending = records.Presence{}, false
	if next == records.Dormant {
		rec.Release = false
		makeMountsDormant(rec)
	} else {
		rec.Mounts = nil
	}
}

func (ReleaseEnded) amend(*records.Record, records.Phase) {}
