package lunplan

import (
	"slices"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
)

// Plan lists every step that could usefully run in a stage, and reports whether the stage is done.
// Whether a step is running already, or has to wait, follows from its policy.
func (s *State) Plan(stage layer.Stage) (steps []Step, done bool) {
	if s.Intent.Goal == layer.Off {
		return nil, true
	}
	switch stage {
	case layer.Build:
		return s.planBuild(), false
	case layer.Unobserved:
		return s.planUnobserved(), false
	case layer.HandOver:
		return s.planHandOver()
	case layer.Unblock:
		steps, done = s.planUnblock()
	case layer.Remove:
		steps, done = s.planRemove()
	case layer.Tidy:
		done = s.Memory.Teardown.Tidied
		if !done {
			steps = []Step{s.volumeStep(Tidy)}
		}
	case layer.Wait:
	}
	// The LUN is defended for as long as anything could write to it.
	if s.barrierWorks() {
		steps = append(s.planDefence(), steps...)
	}
	return steps, done
}

func (s *State) planBuild() []Step {
	if s.Fenced() {
		return slices.Concat(s.planEviction(), s.planDetachCheck())
	}
	steps := slices.Concat(s.planRideOut(), s.planPaths(), s.planReservation(), s.planDevice(), s.planRetirement(), s.planDetachCheck())
	if s.awaitsDiscovery() {
		steps = append(steps, s.volumeStep(Discover))
	}
	return steps
}

// planUnobserved is for when part of the host cannot be read. The defence of a reservation cannot wait for
// that to end, or another host would take a live holder's LUN.
func (s *State) planUnobserved() []Step {
	switch {
	case s.GoingUp() && s.Fenced():
		return s.planEviction()
	case s.GoingUp() || s.barrierWorks():
		return s.planDefence()
	}
	return nil
}

// AllPathsConfirmed reports whether the volume is attached, and every path works with the right WWID and size.
func (s *State) AllPathsConfirmed() bool {
	size := s.Record.LUN.Size
	hasUnsoundPath := s.any(func(p Path) bool {
		return !p.Wanted || !p.Diagnosis.Works || !p.Diagnosis.Verified || p.Memory.Identity.Size != size || p.Disk.Size != size
	})
	return s.Record.Phase == records.Attached && s.GoingUp() && !hasUnsoundPath && s.Serving()
}

// Routine reports whether all is as it should be, and is only being checked.
func (s *State) Routine() bool {
	return s.AllPathsConfirmed() && !slices.ContainsFunc(s.planBuild(), func(step Step) bool { return step.Key.Op != Identify && step.Key.Op != Defend })
}

func (s *State) planPaths() []Step {
	var steps []Step
	var joining []host.Disk
	for _, p := range s.Paths {
		if s.retires(p) || s.Steps.Running(p.ID, RemoveDisk) {
			continue
		}
		switch next := p.Diagnosis.Next; {
		case next == "" || s.skipsNextStep(p):
		case next == AddToMap:
			joining = append(joining, *p.Disk)
		case next == RemoveDisk:
			steps = append(steps, s.removalStep(p, p.Diagnosis.Removal))
		default:
			steps = append(steps, s.pathStep(next, p))
		}
		for _, op := range s.upkeepOf(p) {
			steps = append(steps, s.pathStep(op, p))
		}
	}
	if len(joining) > 0 {
		steps = append(steps, s.step(AddToMap, wholeVolume, Args{Disks: joining}))
	}
	return steps
}

func (s *State) skipsNextStep(p Path) bool {
	switch p.Diagnosis.Next {
	case Resolve, Login, Scan, Register:
		return !p.Wanted && !p.Record.Registering
	case RemoveDisk:
		return s.AwaitsFailing(p) || (s.unconfirmed(p) && s.awaitsInquiry())
	}
	return false
}

// upkeepOf lists the steps that a path needs beside the one of its diagnosis.
func (s *State) upkeepOf(p Path) (ops []reconcile.Op) {
	if s.mayReleaseToUdev(p) {
		ops = append(ops, ReleaseToUdev)
	}
	if s.mustFail(p) {
		ops = append(ops, FailPath)
	}
	// A host name may have moved to another address.
	isHostName := !p.Record.Portal.Address().IsValid()
	if isHostName && p.Wanted && p.Record.Address.IsValid() && !p.SessionUp() && p.Diagnosis.Failure.Err != nil {
		ops = append(ops, Resolve)
	}
	if p.Wanted && p.Session != nil && !p.Session.Up && s.Record.Phase == records.Attached {
		ops = append(ops, ReachPortal)
	}
	if s.recoveryTimeoutTooShort(p) {
		ops = append(ops, SetRecoveryTimeout)
	}
	if s.Intent.ShutdownGraceExpired && s.setsRecoveryTimeout(p) && !p.Session.Up {
		ops = append(ops, AbandonSession)
	}
	return ops
}

// mayReleaseToUdev reports whether multipathd may see a new disk, which it would add to any map of the same WWID.
// The kernel's word will do, since it has only just asked.
func (s *State) mayReleaseToUdev(p Path) bool {
	return s.HasOurDisk(p) && p.Disk.HeldFromUdev && p.Diagnosis.Next != RemoveDisk && s.MapHidden == s.Record.Isolated()
}

func (s *State) planDevice() []Step {
	top, mp := s.Top(), s.LiveMap()
	if top.Name == "" {
		return nil
	}
	var steps []Step
	if s.Record.Spec.ReadOnly && !top.ReadOnly {
		steps = append(steps, s.volumeStep(SetReadOnly))
	}
	if mp != nil && s.Intent.ShutdownGraceExpired && mp.Queueing && !s.Serving() {
		steps = append(steps, s.volumeStep(StopQueueing))
	}
	if mp != nil && mp.Size < s.Record.LUN.Size {
		steps = append(steps, s.planGrowth()...)
	}
	return steps
}

// planGrowth resizes the map once all its disks have the new size. A disk that is away cannot
// learn it, and the kernel refuses a table with one too small, so that disk is removed; a scan
// brings it back with its session.
func (s *State) planGrowth() []Step {
	size := s.Record.LUN.Size
	// A path that waits outside the map for it to grow is as good a reason as one inside.
	if !s.any(func(p Path) bool { return s.Confirms(p) && p.Memory.Identity.Size == size }) {
		return nil
	}
	var removals []Step
	allHaveSize := true
	for _, p := range s.Paths {
		_, inMap := s.InMap(p)
		if !inMap || p.Disk.Size == size {
			continue
		}
		allHaveSize = false
		if p.Memory.Identity == nil && p.Diagnosis.Failure.Err != nil {
			removals = append(removals, s.removalStep(p, Removal{IgnoreUsers: true}))
		}
	}
	if allHaveSize {
		return []Step{s.volumeStep(ResizeMap)}
	}
	return removals
}

// MayRetire reports whether the wanted paths have proved that they can take over.
func (s *State) MayRetire() bool {
	oneServes := s.any(func(p Path) bool { return p.Wanted && p.Diagnosis.Verified && p.Diagnosis.serves() })
	return oneServes && !s.any(isUnproven) && !s.awaitsDiscovery()
}

func isUnproven(p Path) bool { return p.Wanted && p.Record.Incoming }

// retires reports whether a path is to go now. One that has no disk loses nothing by going.
func (s *State) retires(p Path) bool {
	if p.Wanted || p.Record.Registering {
		return false
	}
	neverWorked := p.Record.Incoming && !p.Diagnosis.Works
	isReplaced := s.MayRetire() && s.Record.Previous == nil
	return p.Disk == nil || neverWorked || isReplaced
}

// planRetirement removes the paths that are no longer wanted, one disk at a time.
func (s *State) planRetirement() []Step {
	var steps []Step
	mapIsChanging := s.Steps.Running(wholeVolume, AddToMap) ||
		s.any(func(p Path) bool { return !p.Wanted && s.Steps.Running(p.ID, RemoveDisk) })
	for _, p := range s.Paths {
		if !s.retires(p) {
			continue
		}
		next, ok := s.planPathRemoval(p, s.Record.LUN.Mapped)
		removesDisk := next.Key.Op == RemoveDisk
		if !ok || (removesDisk && mapIsChanging) {
			continue
		}
		mapIsChanging = mapIsChanging || removesDisk
		steps = append(steps, next)
	}
	return steps
}
