package mountplan

import (
	"slices"
	"strconv"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Plan lists every step that could usefully run in a stage, the most urgent first, and reports whether the stage is done.
func (s *State) Plan(stage layer.Stage) (steps []Step, done bool) {
	done = true
	switch stage {
	case layer.Unobserved, layer.HandOver:
		return nil, true
	case layer.Build:
		steps, done = s.planBuild(), false
	case layer.Remove:
		steps, done = s.planRemove()
	case layer.Tidy:
		// A shutdown keeps the record, so the mount points stay immutable.
		if !s.Memory.Tidied && s.Intent.Goal == layer.Down {
			steps, done = []Step{s.filesystemStep(Tidy)}, false
		}
	case layer.Wait, layer.Unblock:
	}
	for _, directory := range s.Memory.Unclaimed {
		steps = append(steps, s.step(ClearImmutable, directory, Args{}))
	}
	return steps, done
}

func (s *State) planBuild() []Step {
	steps := slices.Concat(s.planReadOnly(), s.planUnmounts())
	if !s.Below.Usable() || s.Intent.IsAboutToGo() {
		return append(steps, s.planRemounts()...)
	}
	fs, works := s.Filesystem(), s.Memory.Failure == ""
	if fs != nil && works && s.Memory.Check != NoCheck {
		steps = append(steps, s.filesystemStep(CheckFS))
	}
	if s.needsMarkRecorded() || (s.staysUnmounted() && s.needsMarkCleared()) {
		steps = append(steps, s.filesystemStep(CheckMark))
	}
	steps = slices.Concat(steps, s.planRecovery(), s.planMounts(), s.planRemounts(), s.planTrim())
	if s.mustGrow() {
		steps = append(steps, s.filesystemStep(GrowFS))
	}
	return steps
}

// planReadOnly sets a writable volume read-only for as long as all its mounts are.
func (s *State) planReadOnly() []Step {
	switch {
	case !s.Below.Ready || !s.Record.Presence.ReadOnlyForMounts:
	case s.Record.WantsReadOnly() && !s.Below.ReadOnly:
		return []Step{s.filesystemStep(SetReadOnly)}
	case !s.Record.WantsReadOnly() && s.Below.ReadOnly:
		return []Step{s.filesystemStep(SetWritable)}
	}
	return nil
}

func (s *State) planUnmounts() (steps []Step) {
	for _, m := range s.Mounts {
		// A bind does not hold its device, whose number would pass to the next disk to come.
		isStale := m.Record.Block && m.Mounted != nil && m.Mounted.Orphan
		isLeaving := (m.Record.Leaving && m.Mounted != nil) || m.GivesUpDirectory()
		if isStale || isLeaving {
			steps = append(steps, s.mountStep(Unmount, Args{Mount: m, Lazy: m.Record.Lazy || isStale}))
		}
	}
	return steps
}

// planMounts puts the writable mounts first, since only one of those may check or format the filesystem.
func (s *State) planMounts() []Step {
	// A mount gives callers the device, so it waits until the attach has the paths that it asked for.
	inService := s.Record.Phase == records.Attached || s.Intent.InService
	hasFinalMode := s.Below.ReadOnly == (s.Record.WantsReadOnly() || s.Record.Presence.FoundReadOnly)
	if !inService || !hasFinalMode || s.Memory.Failure != "" {
		return nil
	}
	var writable, readOnly []Step
	for _, m := range s.Mounts {
		switch {
		case !m.wanted() || m.Mounted != nil || s.awaitsCaller(m):
		case m.Record.IsReadOnly():
			readOnly = append(readOnly, s.mountStep(MakeMount, Args{Mount: m}))
		default:
			writable = append(writable, s.mountStep(MakeMount, Args{Mount: m}))
		}
	}
	return append(writable, readOnly...)
}

// planRemounts is for the callers who have found their directory mounted. The kernel ignores
// a filesystem's options at every mount but its first, so only a remount can apply theirs.
func (s *State) planRemounts() (steps []Step) {
	for _, r := range s.Requests {
		m, _ := s.MountAt(r.Mount.Directory)
		if r.needsRemount() && s.isInPlace(m) && checkExisting(r, m) == nil {
			step := s.mountStep(Remount, Args{Mount: m, Request: r})
			step.Key.Subject = strconv.Itoa(r.ID)
			steps = append(steps, step)
		}
	}
	return steps
}

func (r Request) needsRemount() bool {
	return r.Existed && !r.Mount.KeepExisting && len(r.Mount.Options) > 0 && !r.Remounted
}

// mustGrow reports whether a resize is waiting for a filesystem that can now follow it.
func (s *State) mustGrow() bool {
	fs := s.Filesystem()
	return s.Record.Filesystem.Grow && fs != nil && !fs.ReadOnly && !s.Below.Growing && s.Memory.Failure == ""
}

// staysUnmounted reports whether the record will outlast its mounts for a while. A mount that is
// to come replaces the mark, and an automatic detach deletes the record.
func (s *State) staysUnmounted() bool {
	return s.Record.Phase == records.Attached && !s.Record.AutoDetachPending && !slices.ContainsFunc(s.Mounts, Mount.wanted)
}

func (s *State) planRemove() (steps []Step, done bool) {
	isShutdown := s.Intent.Goal == layer.Shutdown
	if !s.Memory.GivesUpAt.IsZero() && !s.Now.Before(s.Memory.GivesUpAt) {
		return nil, true
	}
	for _, m := range s.Mounts {
		// A forced detach has done what it could about a mount that another one covers, and a shutdown cannot wait for that.
		isLeft := m.Foreign != nil && (s.Record.Force || isShutdown)
		if m.Mounted != nil && !isLeft {
			steps = append(steps, s.mountStep(Unmount, Args{Mount: m, Lazy: m.Record.Lazy || s.Record.Force}))
		}
	}
	// The record outlasts a shutdown, and so would its mark. The mark of a btrfs is on the disk until lund clears it.
	if (isShutdown || s.Record.Filesystem.Type == volume.Btrfs) && s.Below.Usable() && s.needsMarkCleared() {
		steps = append(steps, s.filesystemStep(CheckMark))
	}
	return steps, len(steps) == 0 && !s.Busy()
}

// Progress says what is left to do in a stage.
func (s *State) Progress(stage layer.Stage) layer.Progress {
	steps, done := s.Plan(stage)
	progress := layer.ProgressOf(steps, done, s.Steps)
	for _, step := range steps {
		last := s.Steps[step.Key].Last
		if step.Key.Op == Unmount && layer.Definite(last.Err) && s.Intent.Goal == layer.Down {
			progress.Refusal = last
		}
	}
	return progress
}

// ReleasedByTeardown lists the directories that the end of a teardown gives back.
// A volume that becomes dormant keeps its mount points immutable.
func (s *State) ReleasedByTeardown() (directories []string) {
	for _, m := range s.Mounts {
		if (m.Claimed && !s.Record.BecomesDormant()) || m.GivesUpDirectory() {
			directories = append(directories, m.Directory())
		}
	}
	return directories
}

// IsLastMount reports whether a mount that is leaving is the last one that the volume's unit
// stands for. A read-only mount, as for a backup, is no substitute for a writable one.
func (s *State) IsLastMount(leaving Mount) bool {
	counts := func(m Mount) bool {
		return s.Record.ProtectsMountPoint(m.Record.Mount) && !m.Record.Fresh && !m.Record.Dormant
	}
	anotherStays := slices.ContainsFunc(s.Mounts, func(m Mount) bool {
		substitutes := leaving.Record.IsReadOnly() || !m.Record.IsReadOnly()
		stays := !m.Record.Leaving || m.Mounted != nil
		return m.Directory() != leaving.Directory() && counts(m) && substitutes && stays
	})
	return counts(leaving) && !anotherStays
}
