package config

import (
	"github.com/lund-storage/lund/daemon/claims"
	"github.com/lund-storage/lund/daemon/lifecycle"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Refusals says which declarations cannot be taken up, beside each other and these records.
func Refusals(declared volume.Declarations, stored []records.Record) (refusals []error) {
	registry := claims.NewRegistry()
	byName := map[string]records.Record{}
	for _, rec := range stored {
		byName[rec.Spec.Name] = rec
		if !rec.Probe && rec.Phase != records.Detaching {
			_ = registry.Account(claims.Owner{Name: rec.Spec.Name}).ClaimRecord(rec) // a clash of records is no file's fault
		}
	}
	for _, spec := range declared.Specs {
		var err error
		rec, exists := byName[spec.Name]
		if exists {
			err = lifecycle.CheckSameVolume(rec, rec.LUN.WWID, spec)
		} else {
			err = registry.Account(claims.Owner{Name: spec.Name}).ClaimRecord(firstRecord(spec))
		}
		if err != nil {
			refusals = append(refusals, volume.Cannot("take up the declaration of", spec.Name, err))
		}
	}
	return refusals
}

// firstRecord is as much of a declared volume's record as its claims need.
func firstRecord(spec volume.Spec) records.Record {
	rec := records.Record{Phase: records.Attaching, Spec: spec, LUN: records.LUN{WWID: spec.WWID}}
	if spec.Mount != nil {
		rec.Mounts = []records.Mount{{Mount: *spec.Mount}}
	}
	return rec
}
