package mountplan

import (
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// A recovery gets a filesystem that has died back: its users are stopped, and all its mounts are undone while they
// stay in the record. Ordinary repair then checks and mounts it, and systemd starts the users again.

// RecoveryStage is how far a recovery has come.
type RecoveryStage int

// The stages.
const (
	NotRecovering RecoveryStage = iota
	StoppingUsers
	Unmounting
	Remounting
)

// Recovery is the recovery under way, or else the last one.
type Recovery struct {
	Stage  RecoveryStage
	Began  time.Time
	InARow int // how many there have been without a long time of health in between
}

// A filesystem that dies again and again, as on a LUN that is out of space, must not have its services restarted without end.
const firstRecoveryPause, maxRecoveryPause = time.Minute, time.Hour

// Next returns a recovery that begins now.
func (r Recovery) Next(now time.Time) Recovery {
	if now.Sub(r.Began) > 2*maxRecoveryPause {
		r.InARow = 0
	}
	return Recovery{Stage: StoppingUsers, Began: now, InARow: r.InARow + 1}
}

// AutoRecoveryDue returns when lund may begin a recovery unasked, if it has reason to.
func (s *State) AutoRecoveryDue() (time.Time, bool) {
	r := s.Memory.Recovery
	if !s.Record.Spec.Layers.AutoRecover || !s.NeedsRecovery() || s.CheckRecovery() != nil {
		return time.Time{}, false
	}
	if r.InARow == 0 {
		return s.Now, true
	}
	const doublings = 6
	return r.Began.Add(min(firstRecoveryPause<<min(r.InARow-1, doublings), maxRecoveryPause)), true
}

// NeedsRecovery reports whether the filesystem has died, and a recovery could begin now.
// The device of a volume that is fenced, or whose LUN is another disk, is not usable.
func (s *State) NeedsRecovery() bool {
	isInService := s.Below.Usable() && s.Intent.Goal == layer.Up && !s.Intent.Stopping
	return s.Memory.Failure != "" && s.Memory.Recovery.Stage == NotRecovering && isInService
}

// CheckRecoverable refuses a volume whose filesystem lund could not mount again.
func CheckRecoverable(rec records.Record) error {
	mounts := slices.DeleteFunc(slices.Clone(rec.Mounts), func(m records.Mount) bool { return m.Dormant || m.Block })
	switch {
	case rec.Phase != records.Attached:
		return volume.Errorf(volume.Busy, "it is %s, not attached", rec.Phase.State())
	case len(mounts) == 0:
		return volume.Errorf(volume.Unsupported, "lund has mounted no filesystem from it; restart whatever mounts it, such as its .mount unit")
	case slices.ContainsFunc(mounts, func(m records.Mount) bool { return m.Once }):
		return volume.Errorf(volume.Unsupported, "its mount belongs to kubelet, or to another caller that gave once; restart the pod")
	}
	return nil
}

// CheckRecovery also refuses a recovery that would stop the services, and then be unable to unmount.
func (s *State) CheckRecovery() error {
	if s.InnerMount != "" && s.Memory.Recovery.Stage == NotRecovering {
		return volume.Errorf(volume.Busy, "another volume is mounted inside it, on %s; unmount that first", s.InnerMount)
	}
	return CheckRecoverable(s.Record)
}

// nextRecovery moves a recovery on, or begins one for auto_recover.
func (s *State) nextRecovery() Recovery {
	r := s.Memory.Recovery
	due, isNeeded := s.AutoRecoveryDue()
	isMissing := func(m Mount) bool { return m.wanted() && m.Mounted == nil }
	switch {
	case isNeeded && !s.Now.Before(due):
		return r.Next(s.Now)
	case r.Stage == NotRecovering:
	case !slices.ContainsFunc(s.Mounts, Mount.wanted):
		r.Stage = NotRecovering
	case !s.AnyMounted():
		r.Stage = Remounting
	case r.Stage == Remounting && (s.Memory.Failure != "" || !slices.ContainsFunc(s.Mounts, isMissing)):
		r.Stage = NotRecovering
	}
	return r
}

func (s *State) planRecovery() (steps []Step) {
	switch s.Memory.Recovery.Stage {
	case StoppingUsers:
		return []Step{s.filesystemStep(StopUsers)}
	case Unmounting:
		for _, m := range s.Mounts {
			if m.Mounted != nil && !m.Record.Leaving {
				steps = append(steps, s.mountStep(Unmount, Args{Mount: m}))
			}
		}
	case NotRecovering:
		if s.mustStartUsers() {
			return []Step{s.filesystemStep(StartUsers)}
		}
	case Remounting:
	}
	return steps
}

// mustStartUsers reports whether auto_recover has to start failed services without a remount.
// An outage in which only writes of data fail can end a service, and leave its filesystem working.
func (s *State) mustStartUsers() bool {
	hasSurvived := s.Memory.Outages > s.Memory.OutagesMended && s.Memory.Check == NoCheck && s.Memory.Failure == ""
	return hasSurvived && s.Record.Spec.Layers.AutoRecover && CheckRecoverable(s.Record) == nil
}

// recoveryObstacle returns the failure that holds a recovery up, if it came at or after a time.
func (s *State) recoveryObstacle(since time.Time) error {
	stop := s.Steps.Last(wholeFilesystem, StopUsers)
	if stop.Err != nil && !stop.At.Before(since) {
		return stop.Err
	}
	for _, m := range s.Mounts {
		// A mount that has another inside it is busy only until that one has gone.
		isOuter := slices.ContainsFunc(s.Mounts, func(other Mount) bool {
			return other.Directory() != m.Directory() && volume.Within(other.Directory(), m.Directory())
		})
		mount := s.Steps.Last(m.Directory(), MakeMount)
		err := s.UnmountRefusal(m.Directory(), since)
		switch {
		case err != nil && !isOuter:
			return onDirectory(m.Directory(), err)
		case m.Mounted == nil && mount.Err != nil && !mount.At.Before(since):
			return onDirectory(m.Directory(), mount.Err)
		}
	}
	return nil
}

// RecoveryVerdict returns nil once all mounts are in place and work.
func (s *State) RecoveryVerdict(since time.Time) error {
	err := s.recoveryObstacle(since)
	isAwaited := func(m Mount) bool { return m.wanted() && !s.isInPlace(m) }
	switch {
	case err != nil:
		return volume.Errorf(volume.KindOf(err), "%w; lund keeps trying", err)
	case s.Memory.Recovery.Stage == NotRecovering && s.Memory.Failure != "":
		return volume.Errorf(volume.Failed, "it is mounted again, but %s; look at the kernel's log, "+
			"and stop any container that still has the old mount", s.Memory.Failure)
	case s.Memory.Recovery.Stage != NotRecovering || slices.ContainsFunc(s.Mounts, isAwaited):
		return layer.NotYet(volume.Errorf(volume.Timeout, "it is not finished yet, and lund keeps trying"))
	}
	return nil
}

// failureAdvice follows the reason why the filesystem has died.
func (s *State) failureAdvice() string {
	err := s.recoveryObstacle(time.Time{})
	switch {
	case s.Memory.Recovery.Stage != NotRecovering && err != nil:
		return "; its recovery is held up: " + err.Error()
	case s.Memory.Recovery.Stage != NotRecovering:
		return "; lund is recovering it"
	case s.InnerMount != "":
		return "; unmount the volume on " + s.InnerMount + ", and then run lunctl recover"
	case CheckRecoverable(s.Record) == nil:
		return "; run lunctl recover, or unmount it everywhere and mount it again"
	}
	return "; unmount it everywhere and mount it again"
}
