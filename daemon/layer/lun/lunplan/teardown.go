package lunplan

import (
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
)

// only is a stage that has one step left.
func only(step Step) ([]Step, bool) { return []Step{step}, false }

// planUnblock makes sure that no I/O waits for good, so that the layers above can flush and unmount.
func (s *State) planUnblock() (steps []Step, done bool) {
	mp, memory := s.LiveMap(), s.Memory.Teardown
	hasDevice := s.Top().Name != ""
	// The network is about to go, and nothing may be left to wait for it.
	mustStopQueueing := s.Intent.Goal == layer.Shutdown && hasDevice && mp != nil && mp.Queueing && !memory.QueueingStopped
	switch {
	case mustStopQueueing && !s.barrierBusy():
		return only(s.volumeStep(StopQueueing))
	case s.building() || mustStopQueueing:
		return nil, false
	case hasDevice && s.barrierHoldsIO():
		return only(s.volumeStep(FailBarrier))
	case hasDevice && s.Record.Force && !memory.Forced:
		return only(s.volumeStep(Force))
	}
	return nil, true
}

// building reports whether a step is running that could finish behind the one that removes its work.
func (s *State) building() bool {
	return s.Steps.AnyRunning(SetRideOut, AddToMap, ResizeMap, SetReadOnly, HideMap, UnhideMap, Acquire, ResumeBarrier, Register)
}

func (s *State) barrierHoldsIO() bool {
	return s.Barrier != nil && (s.Barrier.Suspended || (s.Fenced() && !s.Barrier.Failed))
}

// planRemove takes the layer down from the top: barrier, reservation, map, disks, sessions.
func (s *State) planRemove() (steps []Step, done bool) {
	top, memory := s.Top(), s.Memory.Teardown
	barrierIsLeft := s.Barrier != nil && s.Barrier.Failed && memory.BarrierDeferred
	mustPark := s.Holds() && !s.Fenced() && !memory.ParkTried
	pathsAreGone := !s.any(func(p Path) bool { return !s.gone(p) })
	switch {
	case s.Intent.Goal == layer.Shutdown && top.Name != "" && !memory.Idle:
		return only(s.volumeStep(FlushForShutdown))
	case s.Barrier != nil && !barrierIsLeft:
		return only(s.volumeStep(RemoveBarrier))
	case mustPark && s.Steps.AnyRunning(Defend, Identify):
		return nil, false // they would take the parked key for another host's
	case mustPark:
		return only(s.volumeStep(Park))
	case s.LiveMap() != nil && !s.keepsMap():
		return only(s.volumeStep(RemoveMap))
	case top.ReadOnly && s.madeReadOnly() && s.keepsDevice():
		return only(s.volumeStep(SetWritable))
	case pathsAreGone && s.mapMayReturn():
		return only(s.volumeStep(AwaitMultipathd))
	}
	return s.planPathRemovals(), pathsAreGone
}

// HadMap reports whether the teardown has had a map to remove.
func (s *State) HadMap() bool {
	return s.Memory.Teardown.MapRemovalTried || (s.Record.LUN.Mapped && s.Record.Established)
}

// mapMayReturn reports whether multipathd could yet make the map again. When it starts or is reconfigured, it first lists
// the disks and then makes their maps, even if the disks have gone meanwhile. The next pass would remove such a map.
// A shutdown waits too: lvm2-monitor.service reads every device as it stops, and would hang on a map that queues with no path.
func (s *State) mapMayReturn() bool {
	return s.HadMap() && !s.Memory.Teardown.MultipathdAwaited && !s.Record.Force
}

// MapHasReturned reports whether multipathd has made the map again after the teardown removed it.
func (s *State) MapHasReturned() bool { return s.Memory.Teardown.MapRemoved && s.LiveMap() != nil }

// madeReadOnly reports whether lund may have set the device read-only.
func (s *State) madeReadOnly() bool {
	presence := s.Record.Presence
	return (s.Record.Spec.ReadOnly && !presence.FoundReadOnly) || presence.ReadOnlyForMounts
}

func (s *State) planPathRemovals() (steps []Step) {
	// Each disk that goes reloads the map, which would set a disk that has been handed back offline again.
	disksAreGoing := s.any(func(p Path) bool {
		return (p.Disk != nil && !s.keepsDisk(p)) || s.Steps.Running(p.ID, RemoveDisk)
	})
	for _, p := range s.Paths {
		next, ok := s.planPathRemoval(p, s.Memory.Teardown.Idle || s.Record.Force)
		if ok && (!disksAreGoing || !s.NeedsReinstating(p)) {
			steps = append(steps, next)
		}
	}
	return steps
}

// planPathRemoval returns the next step in removing one path. With unused set, the volume's own
// disks are known to be safe to remove.
func (s *State) planPathRemoval(p Path, unused bool) (Step, bool) {
	switch {
	case s.Steps.Running(p.ID, Login, Scan, Register):
		// iscsid and the kernel would carry on, and leave a session or a disk behind.
		return Step{}, false
	case p.Disk != nil && !s.keepsDisk(p):
		return s.removalStep(p, Removal{IgnoreUsers: unused && s.HasOurDisk(p)}), true
	case !p.Memory.Left && !s.Steps.Running(p.ID, RemoveDisk):
		return s.pathStep(LeaveSession, p), true
	}
	return Step{}, false
}

// gone reports whether nothing of lund's is left on a path.
func (s *State) gone(p Path) bool { return p.Memory.Left && (p.Disk == nil || s.keepsDisk(p)) }

// keepsDisk reports whether a path's disk outlives the path.
func (s *State) keepsDisk(p Path) bool {
	// Two paths can borrow one session, and so share a disk.
	isShared := s.GoingUp() && s.any(func(other Path) bool {
		return other.Wanted && other.Disk != nil && other.Disk.Instance == p.Disk.Instance
	})
	// On lund's own session, a disk that was found becomes the volume's once the attach succeeds.
	// So does one on an adopted session.
	isSomeoneElses := p.Record.Found && (p.borrowed() || s.Record.Phase == records.Undoing)
	isForced := s.Record.Force && s.HasOurDisk(p)
	return isShared || p.Memory.Spared == p.Disk.Instance || (isSomeoneElses && !isForced)
}

// keepsMap reports whether the map was there before lund, and has paths that will stay.
func (s *State) keepsMap() bool {
	going := s.DiskNames(func(p Path) bool { return !s.keepsDisk(p) })
	somePathStays := s.Map.HasPathBeyond(going)
	if !s.Record.Presence.IdentityConfirmed {
		// lund has made no map yet, but multipathd may have made one of lund's disks.
		return somePathStays || len(s.Map.Paths) == 0
	}
	return somePathStays && s.Record.Presence.FoundMap && !s.Record.Force
}

func (s *State) keepsDevice() bool {
	if s.LiveMap() != nil {
		return s.keepsMap()
	}
	return len(s.DiskNames(func(p Path) bool { return s.HasOurDisk(p) && s.keepsDisk(p) })) > 0
}

// Progress says what is left to do in a stage.
func (s *State) Progress(stage layer.Stage) layer.Progress {
	steps, done := s.Plan(stage)
	progress := layer.Progress{Done: done, Doing: s.describeSteps(steps)}
	for _, step := range steps {
		op, last := step.Key.Op, s.Steps[step.Key].Last
		if s.endsTeardown(op, last.Err) && last.At.After(progress.Refusal.At) {
			progress.Refusal = last
			progress.Intact = op == RemoveBarrier || (op == RemoveMap && !s.Record.Spec.Exclusive)
		}
	}
	return progress
}

// endsTeardown reports whether a failure is one that those who wait for the teardown should hear of.
func (s *State) endsTeardown(op reconcile.Op, err error) bool {
	switch op {
	case RemoveBarrier, RemoveMap, RemoveDisk:
		return layer.Definite(err)
	case StopQueueing, FailBarrier, FlushForShutdown:
		return err != nil && s.Intent.Goal == layer.Shutdown
	}
	return false
}

// Retiring says what the removal of the paths that are no longer wanted is doing.
func (s *State) Retiring() []string { return s.describeSteps(s.planRetirement()) }

func (s *State) describeSteps(steps []Step) (texts []string) {
	for _, step := range steps {
		switch text := layer.Doing(step.Key, s.Steps); {
		case step.Key.Op == Defend:
		case step.Key.Subject == wholeVolume:
			texts = append(texts, text)
		default:
			texts = append(texts, step.Args.Path.String()+": "+text)
		}
	}
	return texts
}
