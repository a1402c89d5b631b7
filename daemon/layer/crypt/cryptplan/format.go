package cryptplan

import (
	"cmp"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// IsUnfinished reports whether a header is lund's own, from a format that ended before it had a keyslot.
// No key has ever existed for such a disk, so it holds no data.
func IsUnfinished(header host.LUKSHeader, history records.LUKS) bool {
	return history.Formatting && header.UUID == history.UUID && len(header.Keyslots) == 0
}

// CheckHeader refuses a header that is not the one that the volume has had.
func CheckHeader(header host.LUKSHeader, history records.LUKS) error {
	switch {
	case history.UUID != "" && !history.Formatting && header.UUID != history.UUID:
		return volume.Errorf(volume.WrongDisk, "the disk has the LUKS header %s, but it had %s; check the array, or detach it to forget that",
			header.UUID, history.UUID)
	case len(header.Keyslots) == 0:
		return notBlank("the disk has a LUKS header with no keyslot, which nothing can open")
	}
	return nil
}

// CheckMayFormat is for a disk that has no header. Writing one needs all of: the caller's permission,
// a writable device, and either a blank disk that has never had a header, or what lund's own interrupted format has left.
func (s *State) CheckMayFormat(content host.Content, permitted bool) error {
	history := s.Record.LUKS
	// cryptsetup fills the area of the keyslots with noise before it writes the header in front of them.
	isOwnUnfinished := history.Formatting && content.Unfinished && content.FS == ""
	switch {
	case !content.Blank && !isOwnUnfinished:
		return notBlank("the disk is not encrypted: it holds %s", cmp.Or(content.FS, content.Other))
	case history.UUID != "" && !history.Formatting:
		return notBlank("the disk reads as blank, but it had a LUKS header; check the array, or detach it to forget that")
	}
	return s.CheckMayWrite(permitted)
}

// CheckMayWrite is the part of CheckMayFormat that does not depend on what the disk holds.
func (s *State) CheckMayWrite(permitted bool) error {
	switch {
	case s.Below.ReadOnly:
		return volume.Errorf(volume.Failed, "the disk has no LUKS header, and a read-only volume gets none")
	case !permitted:
		return volume.Errorf(volume.Failed, "the disk has no LUKS header; give format to write one")
	}
	return nil
}

func notBlank(format string, args ...any) error {
	return volume.Errorf(volume.NotBlank, format+"; nothing was written", args...)
}
