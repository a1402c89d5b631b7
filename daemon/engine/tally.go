package engine

import (
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// mends says which layer each step of a repair is for.
var mends = map[op]volume.Part{
	opLogin: volume.SessionPart, opScan: volume.DiskPart, opRevive: volume.DiskPart, opEnrol: volume.DiskPart,
	opAdmit: volume.MapPart, opUnhold: volume.MapPart, opMount: volume.MountPart,
}

// repairs returns the layer that a step puts back, or "" if someone has asked for the step.
func (w *worker) repairs(a *assessment, s step) volume.Part {
	if a.rec.Phase != records.Attached || w.updating() || s.op == opMount && !w.wasMounted[s.place.Directory] {
		return ""
	}
	return mends[s.op]
}

// noteRefusal counts a try at a reservation that its holder has won.
func (e *Engine) noteRefusal(err error) {
	if volume.KindOf(err) == volume.Reserved {
		e.tally.Fencing(volume.Refused)
	}
}
