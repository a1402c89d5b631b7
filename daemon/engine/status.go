package engine

import (
	"reflect"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// status is the volume as the latest pass has seen it.
func (w *worker) status() volume.Status {
	at, rec := w.at, w.at.record()
	status := rec.Outline()
	status.Health = volume.Down
	switch {
	case rec.Phase == records.Dormant:
		status.Reason = "not attached since the host restarted"
	case rec.Phase == records.Releasing:
		status.Reason = at.releaseReason()
	case w.intent().Goal != layer.Up:
		status.Reason = at.stack.Doing()
	default:
		status.Health = volume.Healthy
	}
	err := at.stack.Describe(&status)
	if err != nil {
		status = rec.Outline()
		status.Health, status.Reason = volume.HealthFailed, err.Error()
		return status
	}
	if rec.AutoDetachPending && at.autoDetach.last.Err != nil {
		layer.Worsen(&status, volume.Degraded, "its last mount has gone, but it cannot be detached: "+at.autoDetach.last.Err.Error())
	}
	if w.trouble.Err() != nil {
		layer.Worsen(&status, volume.Degraded, w.trouble.Err().Error())
	}
	return status
}

// publish makes the latest pass public.
func (w *worker) publish() {
	if w.at == nil {
		w.published.Store(nil)
		w.stalled.Store(false)
		w.hasSessionDown.Store(false)
		w.e.catalog.Remove(w.name)
		return
	}
	w.published.Store(new(w.at.record()))
	w.stalled.Store(w.at.lun.State().Stalled())
	w.hasSessionDown.Store(w.at.lun.State().HasSessionDown())
	old, _ := w.e.catalog.Loaded(w.name)
	status := w.status()
	if reflect.DeepEqual(old, status) {
		return
	}
	w.e.catalog.Set(status)
	isNews := status.State == volume.Attached && (status.Health != old.Health || status.State != old.State) && !w.stop.begun()
	switch {
	case isNews && status.Health != volume.Healthy:
		w.log().Warn(string(status.Health), "reason", status.Reason)
	case isNews && old.State == volume.Attached:
		w.log().Info(string(status.Health))
	}
}
