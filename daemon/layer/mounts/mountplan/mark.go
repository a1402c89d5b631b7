package mountplan

import (
	"cmp"
	"errors"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// A filesystem that is mounted writable shows that on its disk, with an ID for the mount. lund
// mounts no filesystem that another host has marked in this way. The record holds the ID of this
// host's own mount, which is how the mark that a crash has left is told from another host's.

var (
	errMountedElsewhere = volume.Errorf(volume.Busy, "the disk shows that its filesystem is mounted on another host, or was not unmounted there; "+
		"if no other host has it mounted, as with a dead host or a snapshot, mount it with assume_unmounted")
	errMountedSinceReading = volume.Errorf(volume.Busy, "another host may have mounted its filesystem since this host's read-only mounts were made, "+
		"so they may be out of date; unmount those first")
)

// RecordedMark is a mark as the record holds it. An XFS that this lund did not mount can have
// no ID, and an empty text in the record means no mark at all.
func RecordedMark(mark host.MountMark) string { return cmp.Or(mark.ID, "none") }

// MarkRecorded reports whether the record has the mark of the latest mount.
func MarkRecorded(fs records.Filesystem) bool { return fs.Mark != "" && !fs.MarkPending }

// IgnoresMark reports whether a mount goes ahead whatever the disk shows.
func (s *State) IgnoresMark(assumeUnmounted bool) bool {
	return s.Filesystem() == nil && (assumeUnmounted || s.Below.OthersFenced)
}

// CheckSoleWriter refuses a filesystem that another host may have mounted. It is for every mount
// of a writable device: even a read-only one would replay the journal.
func (s *State) CheckSoleWriter(mark host.MountMark) error {
	isAnothersMount := mark.Mounted && RecordedMark(mark) != s.Record.Filesystem.Mark
	// A mount that has come and gone has still changed the mark's ID.
	changedUnderReaders := !s.Below.Reserved && RecordedMark(mark) != s.Record.Presence.ReadersMark
	switch {
	case mark.Here:
		return nil
	case s.Filesystem() != nil && (isAnothersMount || changedUnderReaders):
		// Nothing overrides this. The kernel has cached metadata from before the other host's mount, and would write that back.
		return errMountedSinceReading
	case isAnothersMount:
		return errMountedElsewhere
	}
	return nil
}

// OwnMark returns the mark that the record should hold, given what the disk shows.
func OwnMark(recorded records.Filesystem, mark host.MountMark) string {
	switch {
	case mark.Here && !MarkRecorded(recorded):
		return RecordedMark(mark)
	case mark.Here:
		// If the disk differs, another host has mounted it as well, and that mark must not pass for this host's.
		return recorded.Mark
	case mark.Mounted && RecordedMark(mark) == recorded.Mark:
		return recorded.Mark // the filesystem had died, so its unmount wrote nothing
	}
	return ""
}

// needsMarkRecorded reports whether the filesystem is mounted, and the record lacks that mount's
// mark. That follows a crash of lund just after the mount, or an upgrade from a release that kept no marks.
func (s *State) needsMarkRecorded() bool {
	fs := s.Record.Filesystem
	isMountedWritable := s.Filesystem() != nil && !s.Below.ReadOnly && s.Memory.Failure == ""
	return isMountedWritable && !s.Memory.MarkChecked && fs.Type != "" && !MarkRecorded(fs)
}

// needsMarkCleared reports whether the record has the mark of a mount that has gone.
func (s *State) needsMarkCleared() bool {
	return !s.AnyMounted() && !s.Memory.MarkChecked && s.Record.Filesystem.Mark != ""
}

// awaitsCaller reports whether a mount was refused because another host had the filesystem, and
// nobody has asked again. lund does not retry by itself, since the disk also looks unmounted while
// the other host reboots, or freezes the filesystem for a snapshot.
func (s *State) awaitsCaller(m Mount) bool {
	refused := errors.Is(s.Steps.Last(m.Directory(), MakeMount).Err, errMountedElsewhere)
	return refused && !s.HasRequest(m.Directory(), anyCaller)
}
