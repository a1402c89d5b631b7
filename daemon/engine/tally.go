package engine

import (
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Tally counts what the engine does. Its methods must not block.
type Tally interface {
	Repaired(Layer)
	LoginFailed(error)
	Fencing(FenceEvent)
}

// Layer is a part of a volume that can need repair.
type Layer string

// The layers.
const (
	SessionLayer Layer = "session"
	DiskLayer    Layer = "disk"
	MapLayer     Layer = "map"
	MountLayer   Layer = "mount"
)

// FenceEvent is something that this host did or suffered in a contest for a LUN.
type FenceEvent string

// The fence events.
const (
	Challenged FenceEvent = "challenged" // it asked whether the holder lives
	Refused    FenceEvent = "refused"    // the holder kept the LUN
	TookOver   FenceEvent = "took_over"  // it evicted the holder
	Evicted    FenceEvent = "evicted"    // another host took the LUN from it
)

// mends says which layer each step of a repair is for.
var mends = map[op]Layer{
	opLogin: SessionLayer, opScan: DiskLayer, opRevive: DiskLayer, opEnrol: DiskLayer,
	opAdmit: MapLayer, opUnhold: MapLayer, opMount: MountLayer,
}

// repairs returns the layer that a step puts back, or "" if someone has asked for the step.
func (w *worker) repairs(a *assessment, s step) Layer {
	if a.rec.Phase != records.Attached || w.updating() || s.op == opMount && !w.wasMounted[s.place.Directory] {
		return ""
	}
	return mends[s.op]
}

// noteRefusal counts a try at a reservation that its holder has won.
func (e *Engine) noteRefusal(err error) {
	if volume.KindOf(err) == volume.Reserved {
		e.tally.Fencing(Refused)
	}
}
