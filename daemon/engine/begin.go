package engine

import (
	"cmp"
	"context"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer/lun/lunplan"
	"github.com/lund-storage/lund/daemon/lifecycle"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// attachRequest is an attach, with what was learned about the host before the worker is involved.
type attachRequest struct {
	spec volume.Spec
	wait volume.Wait

	declaration    string         // the hash of the file's spec, if it is a declaration
	adopted        []host.Session // those of a disk that was attached by hand
	multipathdRuns bool
	lacksInterface error // it counts only if the attach has to use that interface
}

func (e *Engine) newAttachRequest(ctx context.Context, spec volume.Spec, wait volume.Wait) attachRequest {
	return attachRequest{spec: spec, wait: wait, multipathdRuns: e.daemons.CheckMultipathd(ctx), lacksInterface: e.luns.CheckInterfaces(spec)}
}

// begin writes the record of a new attach, or wakes a dormant one.
func (w *worker) begin(request attachRequest) error {
	rec, err := w.firstRecord(request)
	if err != nil {
		return err
	}
	at := w.at
	if at == nil {
		at = w.newAttachment(records.Record{Spec: rec.Spec}, false)
	}
	err = at.lun.Prepare(&rec, request.multipathdRuns, request.adopted)
	if err == nil {
		err = at.stack.Replace(rec)
	}
	if err != nil {
		w.account.DropWWID()
		return err
	}
	w.at = at
	at.log().Info("attaching", "lun", rec.Spec.LUN, "paths", len(rec.Presence.Paths))
	return nil
}

func (w *worker) firstRecord(request attachRequest) (records.Record, error) {
	rec, err := w.recordWithSettings(request)
	if err == nil {
		rec, err = lifecycle.Next(rec, lifecycle.AttachAsked{Boot: w.e.host.Machine.BootID(), Wait: request.wait})
	}
	if err == nil {
		err = rec.Spec.Check()
	}
	// The mount is in the first record, so that after a crash its directory still finds the volume.
	if err == nil && request.spec.Mount != nil && request.declaration == "" {
		_, err = rec.AddMount(*request.spec.Mount)
	}
	return rec, err
}

// recordWithSettings returns a new record, or the dormant one with the request's settings.
func (w *worker) recordWithSettings(request attachRequest) (records.Record, error) {
	spec, isDeclared := request.spec, request.declaration != ""
	if w.at == nil {
		rec := records.Record{LUN: records.LUN{WWID: spec.WWID}, Declared: isDeclared, Declaration: request.declaration}
		if request.lacksInterface == nil && w.e.catalog.Len() >= volume.MaxVolumes {
			return rec, volume.Errorf(volume.InvalidArgs, "the limit of %d volumes is reached", volume.MaxVolumes)
		}
		return lifecycle.WithSpec(rec, spec), request.lacksInterface
	}
	dormant := w.at.record()
	rec, err := lifecycle.Woken(dormant, spec), lunplan.CheckNotFenced(dormant)
	switch {
	case request.adopted != nil:
		rec = lifecycle.WithSpec(dormant, spec)
		rec.LUN.Discovered = nil
	case spec.Given.Interfaces:
		err = cmp.Or(err, request.lacksInterface)
	}
	if !isDeclared {
		rec.Previous = dormant.Settings()
	}
	return rec, err
}
