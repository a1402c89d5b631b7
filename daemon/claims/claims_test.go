package claims_test

import (
	"errors"
	"testing"

	"github.com/lund-storage/lund/daemon/claims"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

func record(phase records.Phase, wwid string) records.Record {
	spec := volume.Spec{Target: "iqn.2026-01.org.example:array", Portals: []volume.Portal{{Host: "192.0.2.1", Port: 3260}}}
	return records.Record{Phase: phase, Spec: spec, LUN: records.LUN{WWID: wwid}}
}

func TestWhoMayShareALUN(t *testing.T) {
	var (
		a, b          = claims.Owner{Name: "a"}, claims.Owner{Name: "b"}
		fence, fence2 = claims.Owner{Name: "1", Operation: "fenced"}, claims.Owner{Name: "2", Operation: "fenced"}
		active        = record(records.Attached, "3a")
		dormant       = record(records.Dormant, "3a")
	)
	for name, c := range map[string]struct {
		first   claims.Owner
		has     records.Record
		second  claims.Owner
		wants   records.Record
		refusal volume.Kind
		passes  bool
	}{
		"two volumes":                     {a, active, b, active, volume.Conflict, false},
		"a volume and a dormant one":      {a, dormant, b, active, volume.Conflict, false},
		"a dormant volume's LUN number":   {a, dormant, b, record(records.Attached, "3b"), "", false},
		"detaching that dormant volume":   {b, record(records.Attached, "3b"), a, record(records.Detaching, "3a"), "", false},
		"an operation on a volume":        {a, active, fence, active, volume.Conflict, false},
		"an operation on a dormant one":   {a, dormant, fence, active, "", false},
		"an operation during a release":   {a, record(records.Releasing, "3a"), fence, active, "", false},
		"an attach during an operation":   {fence, active, a, active, volume.Busy, true},
		"an operation during another one": {fence, active, fence2, active, volume.Busy, true},
	} {
		t.Run(name, func(t *testing.T) {
			registry := claims.NewRegistry()
			first, second := registry.Account(c.first), registry.Account(c.second)
			err := first.ClaimRecord(c.has)
			if err != nil {
				t.Fatal(err)
			}
			err = second.ClaimRecord(c.wants)
			if volume.KindOf(err) != c.refusal || errors.Is(err, claims.ErrOperationUnderWay) != c.passes {
				t.Fatalf("got %v", err)
			}
			first.Close()
			err = second.ClaimRecord(c.wants)
			if err != nil {
				t.Fatalf("once the first has gone: %v", err)
			}
		})
	}
}

func TestAWWIDThatIsNotRecordedYetOutlastsASave(t *testing.T) {
	registry := claims.NewRegistry()
	account := registry.Account(claims.Owner{Name: "a"})
	err := errors.Join(account.ClaimWWID("3a"), account.ClaimRecord(record(records.Attaching, "")))
	if err != nil || !registry.IsClaimed(claims.WWID("3a")) {
		t.Fatalf("the WWID is not claimed: %v", err)
	}
	account.DropWWID()
	if registry.IsClaimed(claims.WWID("3a")) {
		t.Fatal("the WWID is still claimed")
	}
}
