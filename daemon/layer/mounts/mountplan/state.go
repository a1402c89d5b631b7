// Package mountplan decides what the mounts layer does: what to format, check, mount, grow and
// unmount. Everything here is a pure function of a State.
package mountplan

import (
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// State is everything that planning may know about one volume's mounts at one moment.
type State struct {
	Now      time.Time
	Record   records.Record
	Settings volume.Settings
	Intent   layer.Intent
	Below    layer.Device

	Mounts   []Mount // in the order of the record's
	Requests []Request
	Memory   Memory
	Steps    reconcile.History

	// InnerMount is a directory inside a dead filesystem on which another volume is mounted.
	InnerMount string
}

// Memory is what the layer has learned that the host cannot be asked for.
type Memory struct {
	Check   CheckNeed
	Outages int // passes in which no path served a mounted filesystem
	// OutagesMended is Outages at the time when auto_recover last started the services that had failed.
	OutagesMended int
	Failure       string // why the mounted filesystem no longer works
	// MarkChecked says that the disk's mount mark has been compared with the record since the mounts last changed.
	MarkChecked bool
	// Unclaimed are the directories whose immutable attribute has yet to be cleared.
	Unclaimed []string
	Tidied    bool
	// GivesUpAt is when a shutdown stops waiting for the mounts, and leaves the volume to the layers below.
	// It is zero until the shutdown has come to this layer.
	GivesUpAt time.Time

	Recovery Recovery
	Trim     Trim
}

// CheckNeed is how much reason there is to ask whether a mounted filesystem still works.
type CheckNeed int

// The needs.
const (
	NoCheck CheckNeed = iota
	RoutineCheck
	ThoroughCheck // I/O may have failed
)

// Mount is one of a record's mounts as it is now.
type Mount struct {
	Record     records.Mount
	Mounted    *host.Mounted // the volume's mount on that directory, if it has one
	Foreign    *host.Mounted // someone else's, if that is the one that shows
	Claimed    bool          // the directory is kept immutable for this volume
	WasMounted bool          // this process has seen it mounted
}

// NewMount sorts out what is mounted on a directory. A mount whose device was deleted can only be
// told to be the volume's by the record having seen it there.
func NewMount(entry records.Mount, there []host.Mounted, device string) Mount {
	m := Mount{Record: entry}
	for i, mounted := range there {
		isOurs := (device != "" && mounted.Device == device) || (mounted.Orphan && !entry.Fresh)
		if isOurs {
			m.Mounted, m.Foreign = &there[i], nil
		} else {
			m.Foreign = &there[i]
		}
	}
	return m
}

// Directory is where the mount belongs.
func (m Mount) Directory() string { return m.Record.Directory }

func (m Mount) wanted() bool { return !m.Record.Leaving && !m.Record.Dormant && !m.goneForGood() }

// goneForGood reports whether the mount has been made, has gone, and must not be made again unasked.
func (m Mount) goneForGood() bool { return m.Record.Once && !m.Record.Fresh && m.Mounted == nil }

// GivesUpDirectory reports whether the mount is leaving, and its directory has yet to be released.
func (m Mount) GivesUpDirectory() bool { return m.Record.Leaving && m.Claimed && !m.Record.WasDormant }

// Request is a caller who waits for a mount.
type Request struct {
	ID              int
	Mount           volume.Mount // with the options that are for this call only
	Since, Deadline time.Time

	Recorded   bool  // the record has the mount
	Existed    bool  // it had it already, perhaps with other options
	Refusal    error // why the mount has been dropped from the record again
	Remounted  bool  // the remount that applies this caller's options has ended
	RemountErr error
}

// MountAt returns the record's mount on a directory.
func (s *State) MountAt(directory string) (Mount, bool) {
	i := slices.IndexFunc(s.Mounts, func(m Mount) bool { return m.Directory() == directory })
	if i < 0 {
		return Mount{}, false
	}
	return s.Mounts[i], true
}

// Filesystem returns a mount to reach the filesystem by, a writable one if there is one.
func (s *State) Filesystem() *host.Mounted {
	var best *host.Mounted
	for _, m := range s.Mounts {
		isVisible := m.Mounted != nil && m.Foreign == nil && !m.Record.Block
		if isVisible && (best == nil || best.ReadOnly) {
			best = m.Mounted
		}
	}
	return best
}

// AnyMounted reports whether the volume is mounted anywhere by lund.
func (s *State) AnyMounted() bool {
	return slices.ContainsFunc(s.Mounts, func(m Mount) bool { return m.Mounted != nil })
}

// Busy reports whether a step is at work on the filesystem or its device.
func (s *State) Busy() bool { return s.Steps.AnyRunning(takeTurns...) }

// HasRequest reports whether a caller who matches is waiting for the mount on a directory.
func (s *State) HasRequest(directory string, match func(volume.Mount) bool) bool {
	return slices.ContainsFunc(s.Requests, func(r Request) bool { return r.Mount.Directory == directory && match(r.Mount) })
}

func anyCaller(volume.Mount) bool { return true }

// OptionsInForce lists the options of the mounts that are in place.
func (s *State) OptionsInForce() (options []string) {
	for _, m := range s.Mounts {
		if m.Mounted != nil {
			options = append(options, m.Record.Options...)
		}
	}
	return options
}

// Remember returns the memory, brought up to date with the mounts and the device.
func (s *State) Remember() Memory {
	memory := s.Memory
	memory.Recovery = s.nextRecovery()
	if !s.AnyMounted() {
		memory.Failure, memory.Outages, memory.OutagesMended = "", 0, 0
		return memory
	}
	fs := s.Filesystem()
	if fs != nil && fs.Orphan {
		memory.Failure = "the device under the mount was deleted"
	}
	if MarkRecorded(s.Record.Filesystem) {
		memory.MarkChecked = false // the next check is due when the mounts have gone
	}
	if !s.Below.Serving && s.Intent.Goal == layer.Up {
		memory.Check = ThoroughCheck
		memory.Outages++
	}
	return memory
}

// Topics lists the events that could change the state.
func (s *State) Topics() (topics []layer.Topic) {
	for _, m := range s.Mounts {
		topics = append(topics, layer.Topic{Kind: host.MountChanged, Directory: m.Directory()})
	}
	return topics
}
