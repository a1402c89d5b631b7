package lifecycle_test

import (
	"reflect"
	"testing"

	"github.com/lund-storage/lund/daemon/lifecycle"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	gone      = records.Gone
	attaching = records.Attaching
	attached  = records.Attached
	detaching = records.Detaching
	undoing   = records.Undoing
	dormant   = records.Dormant
	releasing = records.Releasing
	no        = records.Phase("cannot happen")
)

var (
	phases  = [...]records.Phase{gone, attaching, attached, detaching, undoing, dormant, releasing}
	restart = lifecycle.Started{Boot: "this boot"}
	reboot  = lifecycle.Started{Boot: "the next boot"}
)

type trait func(*records.Record)

func established(r *records.Record) { r.Established = true }
func persistent(r *records.Record)  { r.Spec.Persistent = true }
func declared(r *records.Record)    { r.Declared = true }
func fenced(r *records.Record)      { r.LUN.Fenced = "lund host 0002" }
func forced(r *records.Record)      { r.Force = true }
func toRelease(r *records.Record)   { r.Release, r.Spec.Exclusive = true, true }
func probe(r *records.Record)       { r.Probe = true }

func unmountingItsLastMount(r *records.Record) {
	r.Spec.AutoDetach = true
	r.Mounts = []records.Mount{{Mount: volume.Mount{Directory: "/a"}, Leaving: true}}
}

func record(phase records.Phase, traits ...trait) records.Record {
	rec := records.Record{Phase: phase, Boot: restart.Boot, Spec: volume.Spec{Name: "db"}}
	for _, apply := range traits {
		apply(&rec)
	}
	return rec
}

func TestEveryEventInEveryPhase(t *testing.T) {
	type row = [len(phases)]records.Phase
	for name, c := range map[string]struct {
		event  lifecycle.Event
		traits []trait
		want   row // from each of phases
	}{
		"attach":                  {lifecycle.AttachAsked{}, nil, row{attaching, no, no, no, no, attaching, no}},
		"success":                 {lifecycle.AttachSucceeded{}, nil, row{no, attached, no, no, no, no, no}},
		"failure":                 {lifecycle.AttachFailed{}, nil, row{no, undoing, no, no, no, no, no}},
		"detach":                  {lifecycle.DetachAsked{}, nil, row{no, detaching, detaching, detaching, undoing, detaching, releasing}},
		"forced detach":           {lifecycle.DetachAsked{Force: true}, nil, row{no, detaching, detaching, detaching, detaching, detaching, releasing}},
		"refusal":                 {lifecycle.DetachRefused{}, nil, row{no, no, no, attached, no, no, no}},
		"refusal when forced":     {lifecycle.DetachRefused{}, []trait{forced}, row{no, no, no, no, no, no, no}},
		"torn down":               {lifecycle.TornDown{}, nil, row{no, no, no, gone, gone, no, no}},
		"torn down, established":  {lifecycle.TornDown{}, []trait{established}, row{no, no, no, gone, dormant, no, no}},
		"torn down, to release":   {lifecycle.TornDown{}, []trait{toRelease}, row{no, no, no, releasing, releasing, no, no}},
		"end of the release":      {lifecycle.ReleaseEnded{}, nil, row{no, no, no, no, no, no, gone}},
		"restart":                 {restart, []trait{established, persistent}, row{no, attaching, attached, detaching, undoing, dormant, releasing}},
		"restart of a probe":      {restart, []trait{probe}, row{no, undoing, undoing, undoing, undoing, undoing, undoing}},
		"reboot":                  {reboot, []trait{established}, row{no, undoing, undoing, detaching, undoing, dormant, releasing}},
		"reboot, persistent":      {reboot, []trait{established, persistent}, row{no, attaching, attaching, detaching, attaching, attaching, releasing}},
		"reboot, first attach":    {reboot, []trait{persistent}, row{no, attaching, attached, detaching, undoing, dormant, releasing}},
		"reboot, fenced":          {reboot, []trait{established, persistent, fenced}, row{no, undoing, undoing, detaching, undoing, dormant, releasing}},
		"reboot, file deleted":    {reboot, []trait{established, persistent, declared}, row{no, undoing, undoing, detaching, undoing, dormant, releasing}},
		"reboot, last mount gone": {reboot, []trait{established, unmountingItsLastMount}, row{no, detaching, detaching, detaching, detaching, detaching, detaching}},
	} {
		t.Run(name, func(t *testing.T) {
			var got row
			for i, phase := range phases {
				next, err := lifecycle.Next(record(phase, c.traits...), c.event)
				got[i] = next.Phase
				if err != nil {
					got[i] = no
				}
			}
			if got != c.want {
				t.Errorf("from %q\n got %q\nwant %q", phases, got, c.want)
			}
		})
	}
}

func TestWhichDetachReleases(t *testing.T) {
	exclusive := func(r *records.Record) { r.Spec.Exclusive = true }
	for name, c := range map[string]struct {
		rec   records.Record
		event lifecycle.DetachAsked
		want  bool
	}{
		"one that asks":                   {record(attached, exclusive), lifecycle.DetachAsked{Release: true}, true},
		"none of a shared volume":         {record(attached), lifecycle.DetachAsked{Release: true}, false},
		"one that repeats such a detach":  {record(detaching, toRelease), lifecycle.DetachAsked{}, true},
		"no forced one that does not ask": {record(detaching, toRelease), lifecycle.DetachAsked{Force: true}, false},
	} {
		next, err := lifecycle.Next(c.rec, c.event)
		if err != nil || next.Release != c.want {
			t.Errorf("%s: release is %t: %v", name, next.Release, err)
		}
	}
}

func TestARebootTakesBackUnprovenSettingsAndLeavesTheOldRecordAlone(t *testing.T) {
	build := func() records.Record {
		rec := record(attached, established)
		rec.Previous = rec.Settings()
		rec.Spec.Persistent = true
		rec.Mounts = []records.Mount{{Mount: volume.Mount{Directory: "/a"}}}
		rec.Presence.IdentityConfirmed = true
		return rec
	}
	rec := build()
	next, err := lifecycle.Next(rec, reboot)
	if err != nil || next.Phase != undoing || next.Spec.Persistent || next.Presence.IdentityConfirmed || !next.Mounts[0].Dormant {
		t.Errorf("got %+v: %v", next, err)
	}
	if !reflect.DeepEqual(rec, build()) {
		t.Errorf("the old record is now %+v", rec)
	}
}
