package lunplan

import (
	"time"

	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// A drained path keeps its session, its disk and its reservation key, so that it can take over at once if
// the others fail. lund fails it in the map, and sets its disk offline, since a reload of the map would
// otherwise put it in use for a moment. What such a path lacks is not repaired until the drain ends.

// returnTime is how long a path may take to work again after its drain has ended, before it counts as down.
// iscsid may be in the middle of a try at a portal that was silent.
const returnTime = time.Minute

func (s *State) hasDrain(p Path) bool { return s.Settings.Drains.Cover(s.pathStatus(p)) }

// needsDrainedPaths reports whether the volume has only drained paths left. A volume that returns
// after a reboot first tries its other paths, and a first attach never uses a drained path.
func (s *State) needsDrainedPaths() bool {
	if s.any(func(p Path) bool { return serves(p) && !s.hasDrain(p) }) {
		return false
	}
	isUntried := func(p Path) bool { return p.Wanted && !s.hasDrain(p) && p.Diagnosis.Failure.Err == nil }
	isReturning := s.Record.Established && s.Record.Phase == records.Attaching
	return s.Record.Phase == records.Attached || (isReturning && !s.any(isUntried))
}

// applyDrains replaces the diagnoses of the drained paths.
func (s *State) applyDrains() {
	if len(s.Settings.Drains) == 0 || s.needsDrainedPaths() {
		return
	}
	for i, p := range s.Paths {
		// The write barrier stays suspended until a registration has ended.
		if s.hasDrain(p) && !isRegistering(p) {
			s.Paths[i].Diagnosis = s.diagnoseDrained(p)
		}
	}
}

func (s *State) diagnoseDrained(p Path) Diagnosis {
	d := Diagnosis{Drained: true, Failure: reconcile.Failure{Err: volume.ErrDrained, At: s.Now}}
	entry, inMap := s.InMap(p)
	protectsMap := p.Diagnosis.Next == RemoveDisk || p.Diagnosis.Next == ForgetPath
	switch {
	case protectsMap:
		d.Next, d.Removal = p.Diagnosis.Next, p.Diagnosis.Removal
	case inMap && !entry.Active && p.Answering():
		d.Next = SetOffline
	}
	return d
}

// afterDrain gives a path whose drain has just ended its time to return.
func (r PathReport) afterDrain(d Diagnosis, now time.Time) PathReport {
	if r.drained && !d.Drained {
		r.returnBy = now.Add(returnTime)
	}
	if d.Drained || d.Works || !now.Before(r.returnBy) {
		r.returnBy = time.Time{}
	}
	r.drained = d.Drained
	return r
}

// isPlannedAbsence reports whether the path is drained, or is returning from that.
func (r PathReport) isPlannedAbsence() bool { return r.drained || !r.returnBy.IsZero() }

// isExpected reports whether the volume is degraded without this path.
func isExpected(p Path) bool { return p.Wanted && !p.Memory.Report.isPlannedAbsence() }
