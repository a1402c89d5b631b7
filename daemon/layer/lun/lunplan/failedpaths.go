package lunplan

import (
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
)

// multipathd reinstates a failed path as soon as anything answers there, without asking whether that is
// still the same LUN. So lund orders it to keep a path failed from the moment that the path goes down,
// and reinstates the path itself once an INQUIRY has confirmed the WWID.

// mustFail reports whether such an order is needed now.
func (s *State) mustFail(p Path) bool {
	entry, inMap := s.InMap(p)
	isKeptFailed := p.Memory.Order == OrderInForce && !entry.Active
	inUseUnconfirmed := entry.Active && s.unconfirmed(p)
	mustNotCarry := !p.Answering() || p.Diagnosis.Drained || inUseUnconfirmed || s.isAnotherDisk(p)
	return inMap && mustNotCarry && !isKeptFailed && s.Record.Phase == records.Attached
}

// isAnotherDisk reports whether the last INQUIRY on a path returned another WWID than the volume's.
func (s *State) isAnotherDisk(p Path) bool {
	return p.Memory.Identity != nil && p.Memory.Identity.WWID != s.Memory.WWID
}

// AwaitsFailing reports whether a path to another disk is still in use. Its removal and the count of its
// misdirected writes wait for one more pass, in which it has been failed.
func (s *State) AwaitsFailing(p Path) bool {
	entry, _ := s.InMap(p)
	return entry.Active && s.isAnotherDisk(p) && s.mustFail(p) && !s.failedByLund(p) && s.GoingUp() && !s.Fenced()
}

// failedByLund reports whether multipathd may have lund's order to keep the path failed.
func (s *State) failedByLund(p Path) bool {
	entry, inMap := s.InMap(p)
	order := p.Memory.Order
	return inMap && (order == OrderInForce || order == OrderSent || (order == OrderUnknown && !entry.Active))
}

// unconfirmed reports whether lund has failed a path, and does not know that it leads to the volume.
func (s *State) unconfirmed(p Path) bool {
	return s.failedByLund(p) && (p.Memory.Identity == nil || p.Memory.Identity.WWID != s.Memory.WWID)
}

// UnconfirmedDisks lists the disks that have to be set offline before the map is reloaded. A new table has all its paths
// in use until multipathd fails these again, and queued writes would go down them. The plan sets them running afterwards.
func (s *State) UnconfirmedDisks() (disks []host.Disk) {
	for _, p := range s.Paths {
		if s.unconfirmed(p) || s.AwaitsFailing(p) {
			disks = append(disks, *p.Disk)
		}
	}
	return disks
}

// DisksAwayDuringRemap lists the disks that have to be deleted before the map is reloaded: those whose connection is
// down, once another path has shown that the array has remapped the LUN. The kernel does not let such a disk be set
// offline, and an array's portals tend to return together, so the reload that removes one path could put the next in use.
func (s *State) DisksAwayDuringRemap() (disks []host.Disk) {
	if !s.GoingUp() || !s.any(s.showsRemap) {
		return nil
	}
	for _, p := range s.Paths {
		_, inMap := s.InMap(p)
		if inMap && !p.Answering() && p.Disk.State != host.DiskOffline {
			disks = append(disks, *p.Disk)
		}
	}
	return disks
}

// showsRemap reports whether a path of the map now leads to another disk, or to none.
func (s *State) showsRemap(p Path) bool {
	_, inMap := s.InMap(p)
	return inMap && p.Diagnosis.Next == RemoveDisk
}

// awaitsInquiry reports whether an unconfirmed path is about to say which disk it is, which spares it being set offline.
func (s *State) awaitsInquiry() bool {
	return s.any(func(p Path) bool {
		return s.unconfirmed(p) && p.Diagnosis.Next == Identify && p.Diagnosis.Failure.Err == nil
	})
}

// NeedsReinstating reports whether lund has failed a disk that is someone else's and outlives the volume,
// so that nobody else would reinstate it. One that is known to be another disk stays failed.
func (s *State) NeedsReinstating(p Path) bool {
	return !s.GoingUp() && s.failedByLund(p) && s.keepsDisk(p) && !s.isAnotherDisk(p)
}

// planHandOver gives the failed paths back to multipathd, so that they can return even where the guard does
// not take over. One that is back already, and may be another disk, stays out of use. Each gets one try.
func (s *State) planHandOver() (steps []Step, done bool) {
	for _, p := range s.Paths {
		mayBeAnotherDisk := p.SessionUp() && s.unconfirmed(p)
		tried := s.Steps[reconcile.Key{Op: HandBackPath, Subject: p.ID}].Tries > 0
		if s.failedByLund(p) && !mayBeAnotherDisk && !tried {
			steps = append(steps, s.pathStep(HandBackPath, p))
		}
	}
	// A step on the barrier has to end, or the writer would wait for the next lund.
	return steps, len(steps) == 0 && !s.barrierBusy() && !s.Steps.AnyRunning(FailPath)
}
