package mountplan

import (
	"cmp"
	"errors"
	"slices"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// ErrOuterMount is wrapped by the error of a mount that waits for another volume's.
var ErrOuterMount = volume.Errorf(volume.HostNotReady, "waiting for the volume that it lies in to be mounted")

// Update is what the record should hold, given the mounts that have come and gone.
type Update struct {
	Mounts            []records.Mount
	ReadOnlyForMounts bool
	UnmountedFrom     string
	// Dropped has the directories whose mounts are over. The error says why one has been given up.
	Dropped map[string]error
}

// NextUpdate returns the update, and whether it differs from the record.
func (s *State) NextUpdate() (u Update, differs bool) {
	rec := s.Record
	u = Update{ReadOnlyForMounts: s.readOnlyForMounts(), UnmountedFrom: rec.UnmountedFrom, Dropped: map[string]error{}}
	for _, m := range s.Mounts {
		refusal := s.refusalOf(m)
		isReleased := m.Record.Leaving && !m.GivesUpDirectory()
		if m.Mounted == nil && !s.isChanging(m) && (isReleased || refusal != nil) {
			s.drop(&u, m, refusal)
		} else {
			s.keep(&u, m)
		}
	}
	sameMounts := slices.EqualFunc(u.Mounts, rec.Mounts, func(a, b records.Mount) bool { return a.Fresh == b.Fresh && a.Dormant == b.Dormant })
	return u, !sameMounts || u.ReadOnlyForMounts != rec.Presence.ReadOnlyForMounts || u.UnmountedFrom != rec.UnmountedFrom
}

// Apply makes the update.
func (u Update) Apply(rec *records.Record) {
	rec.Mounts, rec.Presence.ReadOnlyForMounts, rec.UnmountedFrom = u.Mounts, u.ReadOnlyForMounts, u.UnmountedFrom
	noneIsLeft := !slices.ContainsFunc(u.Mounts, func(m records.Mount) bool { return !m.Dormant })
	if len(u.Dropped) > 0 && noneIsLeft && rec.Spec.AutoDetach {
		rec.AutoDetachPending = true
	}
}

func (s *State) isChanging(m Mount) bool { return s.Steps.Running(m.Directory(), MakeMount, Unmount) }

// refusalOf gives up a mount that has never worked as soon as it fails. Its caller hears why, and may ask again.
func (s *State) refusalOf(m Mount) error {
	refusal := s.Steps.Last(m.Directory(), MakeMount).Err
	readOnlyErr := s.Steps.Last(wholeFilesystem, SetReadOnly).Err
	if layer.Definite(readOnlyErr) {
		refusal = readOnlyErr
	}
	if !m.Record.Fresh || errors.Is(refusal, ErrOuterMount) {
		return nil
	}
	return refusal
}

func (s *State) drop(u *Update, m Mount, refusal error) {
	u.Dropped[m.Directory()] = refusal
	// The volume is about to be dormant again, and only this directory can find it.
	wakingFails := m.Record.Fresh && s.Record.Phase == records.Attaching && s.Record.Established
	if wakingFails || m.Record.WasDormant {
		u.Mounts = append(u.Mounts, records.Mount{Mount: m.Record.Mount, Dormant: true})
	}
	if s.IsLastMount(m) {
		u.UnmountedFrom = cmp.Or(u.UnmountedFrom, m.Directory())
	}
}

func (s *State) keep(u *Update, m Mount) {
	entry := m.Record
	replacesUnmounted := !entry.IsReadOnly() || s.Record.Spec.ReadOnly || entry.Directory == u.UnmountedFrom
	if m.Mounted != nil && !entry.Leaving && replacesUnmounted {
		u.UnmountedFrom = ""
	}
	entry.Dormant = entry.Dormant || (m.goneForGood() && !s.isChanging(m))
	entry.Fresh = entry.Fresh && m.Mounted == nil
	entry.WasDormant = entry.WasDormant && entry.Fresh
	u.Mounts = append(u.Mounts, entry)
}

// readOnlyForMounts is set before the device is made read-only, and cleared after it is writable again.
// A filesystem that is mounted writable underneath its read-only mounts keeps a writable device.
func (s *State) readOnlyForMounts() bool {
	rec := s.Record
	was := rec.Presence.ReadOnlyForMounts
	switch {
	case rec.OnlyReaders() && !rec.Spec.ReadOnly && !rec.Presence.FoundReadOnly:
		return was || (!s.AnyMounted() && !s.Busy())
	case s.Steps.Running(wholeFilesystem, SetReadOnly):
		return was
	}
	return was && s.Below.ReadOnly
}

// Amended gives a caller's settings to a recorded mount that lund cannot make, since they may be the cure.
// It reports whether that changes anything.
func (s *State) Amended(given volume.Mount) (volume.Mount, bool) {
	m, listed := s.MountAt(given.Directory)
	isMissing := listed && m.wanted() && !m.Record.Fresh && m.Mounted == nil && !s.Steps.Running(m.Directory(), MakeMount)
	if !isMissing || given.KeepExisting {
		return volume.Mount{}, false
	}
	old := m.Record.Mount
	amended := old
	amended.Options = volume.OverrideOptions(old.Options, given.Options)
	amended.NonEmpty, amended.Format = old.NonEmpty || given.NonEmpty, old.Format || given.Format
	return amended, !volume.SameSet(amended.Options, old.Options) || amended.NonEmpty != old.NonEmpty || amended.Format != old.Format
}
