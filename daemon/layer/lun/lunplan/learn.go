package lunplan

import (
	"cmp"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// The functions here say what the record should hold, given what the host and the target have shown.

// The refusals of a volume that needs a map while multipathd is away.
var (
	ErrExclusiveNeedsMap = volume.Errorf(volume.HostNotReady, "an exclusive volume needs multipathd, which is not running; "+volume.StartMultipathd)
	ErrPathsNeedMap      = volume.Errorf(volume.HostNotReady, "several paths need multipathd, which is not running; "+volume.StartMultipathd)
)

// FirstDisk finds a disk whose WWID can become the volume's. The kernel's word is enough
// for a disk that was just scanned, and udev is waiting for the verdict.
func (s *State) FirstDisk() (Path, bool) {
	for _, p := range s.Paths {
		if p.Disk == nil || p.Disk.WWID == "" || p.Memory.Refusal.Err != nil {
			continue
		}
		identity := p.Memory.Identity
		confirmed := identity != nil && identity.WWID == p.Disk.WWID && !p.unlisted()
		if confirmed || (!p.Record.Found && !p.needsAddressCheck()) {
			return p, true
		}
	}
	return Path{}, false
}

// NextPaths returns the record's next list of paths. added are the wanted ones that it lacks, as they were observed.
func (s *State) NextPaths(added []Path) []records.Path {
	var paths []records.Path
	for _, p := range s.Paths {
		if !s.isRetired(p) {
			paths = append(paths, s.updated(p))
		}
	}
	for _, p := range added {
		paths = append(paths, s.FirstEntry(p))
	}
	isReplacing := s.any(func(p Path) bool { return !p.Wanted && p.Record.Address.IsValid() })
	if !isReplacing && !s.Intent.Updating {
		for i := range paths {
			paths[i].Incoming = false
		}
	}
	return paths
}

func (s *State) isRetired(p Path) bool {
	hasGone := s.gone(p) && !s.Steps.Running(p.ID, LeaveSession)
	return !p.Wanted && !p.Record.Registering && (!p.Record.Address.IsValid() || hasGone)
}

func (s *State) updated(p Path) records.Path {
	entry := p.Record
	entry.Incoming = entry.Incoming && (!p.Diagnosis.Works || !p.Diagnosis.Verified)
	entry.Found = entry.Found && p.Disk != nil
	// The registration may have gone with the disk, so the path registers again. That cannot be done while
	// no path serves, since suspending the barrier would wait for the queued I/O.
	if p.Disk == nil && p.SessionUp() && s.Serving() {
		entry.RegisteredOn = 0
	}
	return entry
}

// FirstEntry returns the record's entry for a new path, marked with what was there already.
func (s *State) FirstEntry(p Path) records.Path {
	entry := p.Record
	entry.Found, entry.Incoming = p.Disk != nil, s.Record.Phase == records.Attached
	for _, old := range s.Paths {
		if p.Disk != nil && old.Disk != nil && old.Disk.Instance == p.Disk.Instance {
			entry.Found, entry.Adopted = old.Record.Found, old.Record.Adopted
		}
		// New credentials need not prove themselves on a portal that was down anyway.
		wasDown := !old.Record.Incoming && old.Diagnosis.Failure.Err != nil
		if wasDown && samePortal(old.Record, entry) {
			entry.Incoming = false
		}
	}
	return entry
}

func samePortal(a, b records.Path) bool {
	return a.Address.IsValid() && a.Address == b.Address && a.Interface == b.Interface && volume.SameTarget(a.Target, b.Target)
}

// ConfirmingPath finds a path on which the target has confirmed the WWID, so that it can be pinned.
func (s *State) ConfirmingPath() (Path, bool) {
	for _, p := range s.Paths {
		if s.Confirms(p) && (!p.unlisted() || s.EstablishedWWID() != "") {
			return p, true
		}
	}
	return Path{}, false
}

// Pin saves in rec the disk that p has confirmed, and notes what lund did not make.
func (s *State) Pin(rec *records.Record, p Path) {
	rec.LUN.WWID = s.Memory.WWID
	rec.LUN.Size = cmp.Or(rec.LUN.Size, p.Memory.Identity.Size)
	rec.Presence.IdentityConfirmed = true
	rec.Presence.FoundReadOnly = p.Disk.ReadOnly
	mp := s.LiveMap()
	if mp != nil {
		rec.LUN.Mapped = true
		rec.Presence.FoundMap = mp.HasPathBeyond(s.ScannedDisks())
		rec.Presence.FoundReadOnly = mp.ReadOnly
	}
}

// LacksMultipathd reports whether discovery has given a new plain disk more paths than it can have.
func (s *State) LacksMultipathd() bool {
	return !s.Record.LUN.Mapped && !s.Record.Established && s.count(isWanted) > 1
}

// sizes lists the different sizes that the paths report.
func (s *State) sizes() []uint64 {
	var sizes []uint64
	for _, p := range s.Paths {
		if s.Confirms(p) {
			sizes = append(sizes, p.Memory.Identity.Size)
		}
	}
	return volume.Unique(sizes)
}

// GrownSize returns the LUN's new size, once all paths agree that it has grown.
func (s *State) GrownSize() (uint64, bool) {
	sizes := s.sizes()
	if len(sizes) != 1 || sizes[0] <= s.Record.LUN.Size || s.Rechecking() {
		return 0, false
	}
	return sizes[0], true
}
