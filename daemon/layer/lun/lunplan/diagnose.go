package lunplan

import (
	"fmt"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/volume"
)

// freshFor is how old an identity may be when a path is put to use on the strength of it.
const freshFor = 3 * time.Second

// Diagnosis is how one path is, and the lowest part of it that needs work.
type Diagnosis struct {
	Failure reconcile.Failure // why it does not work; no error while it is simply on its way
	Next    reconcile.Op      // empty if there is only waiting to do
	Removal Removal           // if that is RemoveDisk
	Waiting string            // what it is waiting for, for a call that times out

	Works    bool // it is part of the device, and sound
	Verified bool // the target has confirmed which disk it is
	Standby  bool
	Drained  bool // it is kept out of use for planned work
}

func (d Diagnosis) serves() bool { return d.Works && !d.Standby }

// Diagnose fills in the diagnosis of each path.
func (s *State) Diagnose() {
	for i, p := range s.Paths {
		s.Paths[i].Diagnosis = s.diagnose(p)
	}
	s.applyDrains()
}

// diagnose goes up a path from its address to the map, and stops at the first thing that is not right.
func (s *State) diagnose(p Path) Diagnosis {
	switch {
	case !p.Record.Address.IsValid():
		return s.needs(Resolve, p, "the host name to resolve")
	case p.Session == nil:
		return s.needs(Login, p, "the login")
	case !p.Session.Up:
		return s.diagnoseLostConnection(p)
	case s.awaitsKey(p):
		return s.diagnoseRegistration(p)
	case p.Disk == nil:
		d := s.needs(Scan, p, "the scan")
		if d.Failure.Err == nil {
			d.Failure = p.Memory.Refusal
		}
		return d
	}
	d, wrong := s.diagnoseAddress(p)
	if !wrong {
		d, wrong = s.diagnoseWWID(p)
	}
	if wrong {
		return d
	}
	return s.diagnoseDisk(p)
}

func (s *State) needs(op reconcile.Op, p Path, waiting string) Diagnosis {
	failure := s.Steps.Last(p.ID, op)
	switch volume.KindOf(failure.Err) {
	case volume.NoSuchTarget:
		failure.Err = fmt.Errorf("%s: %w", p.Record.Target, failure.Err)
	case volume.NoSuchLun:
		failure.Err = fmt.Errorf("LUN %d: %w", p.Record.LUN, failure.Err)
	default:
	}
	return Diagnosis{Failure: failure, Next: op, Waiting: waiting}
}

func (s *State) faulty(kind volume.Kind, format string, args ...any) Diagnosis {
	return Diagnosis{Failure: reconcile.Failure{Err: volume.Errorf(kind, format, args...), At: s.Now}}
}

func (s *State) diagnoseLostConnection(p Path) Diagnosis {
	d := s.faulty(volume.Unreachable, "the connection is lost; iscsid is reconnecting")
	// Only iscsid's journal has the target's answer, so lund can say no more than that the network is not the cause.
	if p.Memory.Report.PortalAnswers >= 2 && !s.Stopped.Iscsid {
		d = s.faulty(volume.Unreachable, "the connection is lost, and iscsid cannot log in again although the portal answers; "+
			"the target may refuse the CHAP secret or this initiator, so see journalctl -u iscsid")
	}
	if s.stranded(p) {
		d.Next = ForgetPath
	}
	return d
}

// stranded reports whether a disk has lost its session on its way into the map. multipathd would put it in every
// new table, which the kernel refuses once the disk is offline, so no other path could join. It is not removed
// for that, or an exclusive volume would have to register the path again, perhaps when its other paths are down.
func (s *State) stranded(p Path) bool {
	_, inMap := s.InMap(p)
	makesMap := s.Record.LUN.Mapped && !s.Record.Probe
	isSomeoneElses := p.Record.Found && p.borrowed()
	return makesMap && s.HasOurDisk(p) && p.Disk.Settled && !inMap && !p.Memory.Forgotten && !isSomeoneElses
}

// diagnoseWWID compares three names for the disk: the volume's, the kernel's from the time
// of the scan, and the target's now.
func (s *State) diagnoseWWID(p Path) (d Diagnosis, wrong bool) {
	actual, identity := p.Disk.WWID, p.Memory.Identity
	if identity != nil {
		actual = identity.WWID
	} else if p.Record.Found || actual == "" || p.needsAddressCheck() {
		return d, false // only the target can say whether an old disk is stale, or an address is right
	}
	stale := actual != p.Disk.WWID
	switch wwid := s.Memory.WWID; {
	case wwid != "" && actual != wwid:
		d = s.faulty(volume.WrongDisk, "LUN %d is disk %s, not %s", p.Record.LUN, actual, wwid)
	case wwid == "" && p.Memory.Refusal.Err != nil:
		d.Failure = p.Memory.Refusal
	case !stale:
		return d, false
	}
	return s.rejectDisk(p, d, stale), true
}

// rejectDisk adds to the diagnosis of a wrong or stale disk what is to be done with it.
func (s *State) rejectDisk(p Path, d Diagnosis, stale bool) Diagnosis {
	// A rescan, which the kernel also does when a disk is set running, renames it but leaves it in the map.
	_, inMap := s.InMap(p)
	isSomeoneElses := p.Record.Found && !stale && !inMap
	if isSomeoneElses {
		if p.Memory.Recheck {
			d.Next = Identify
		}
		return d
	}
	// Whoever has the volume open is better off with errors than with another disk.
	isPartOfVolume := (s.HasOurDisk(p) || inMap) && s.Record.Presence.IdentityConfirmed
	justScanned := !p.Record.Found && !p.Disk.Settled
	d.Next, d.Waiting = RemoveDisk, "a stale disk to be replaced"
	d.Removal = Removal{Refusal: d.Failure.Err, IgnoreUsers: isPartOfVolume || justScanned}
	if d.Failure.Err == nil {
		d.Failure = s.Steps.Last(p.ID, RemoveDisk)
	}
	return d
}

// diagnoseDisk looks at a disk that nothing has shown to be the wrong one.
func (s *State) diagnoseDisk(p Path) Diagnosis {
	switch {
	case p.Disk.State == host.DiskOffline:
		d := s.faulty(volume.Unreachable, "the kernel has taken disk %s offline", p.Disk.Name)
		d.Next = SetRunning
		return d
	case !p.Answering():
		return Diagnosis{Waiting: "the kernel to make the disk ready"}
	case p.Memory.Identity == nil:
		return s.diagnoseUnidentified(p)
	}
	d, wrong := s.diagnoseSize(p)
	if !wrong {
		d = s.diagnoseUse(p)
	}
	if p.Memory.Recheck {
		d.Next = Identify
	}
	return d
}

func (s *State) diagnoseUnidentified(p Path) Diagnosis {
	rec := s.Record
	d := s.needs(Identify, p, "the target to say which disk this is")
	// After a restart of lund, a path that carries I/O is not down just because it has not been asked yet.
	d.Works = d.Failure.Err == nil && p.Memory.Generation == 0 && rec.Established && s.carries(p)
	// Left in the map, it would take writes for whatever the array puts at this LUN next.
	isUnmapped := p.Memory.Unmapped == p.Disk.Instance
	if isUnmapped && rec.LUN.Mapped && rec.Presence.IdentityConfirmed && s.HasOurDisk(p) {
		d.Next, d.Removal = RemoveDisk, Removal{IgnoreUsers: true}
	}
	return d
}

func (s *State) diagnoseSize(p Path) (d Diagnosis, wrong bool) {
	_, inMap := s.InMap(p)
	size, recorded := p.Memory.Identity.Size, s.Record.LUN.Size
	switch {
	case !s.Record.Presence.IdentityConfirmed:
		return Diagnosis{Waiting: "a path that can tell the disk's size"}, true
	case size != 0 && size < recorded:
		return s.faulty(volume.WrongDisk, "the disk has %d bytes here, but the volume has %d, and lund never shrinks one", size, recorded), true
	case size > recorded && !inMap && s.Rechecking():
		return Diagnosis{Waiting: "the other paths to confirm the new size"}, true
	case size > recorded && !inMap && s.Record.LUN.Mapped:
		return s.faulty(volume.WrongDisk, "the disk has %d bytes here, but %d on another path", size, recorded), true
	}
	return d, false
}

// diagnoseUse looks at what lies above a disk that is known to be the right one.
func (s *State) diagnoseUse(p Path) Diagnosis {
	entry, inMap := s.InMap(p)
	identity := p.Memory.Identity
	d := Diagnosis{Works: true, Verified: true, Standby: identity.Standby}
	// A plain disk goes on working while udev handles a later event for it.
	isHandedOut := !s.Record.LUN.Mapped && s.Linked == p.Disk.Name
	if identity.Size == s.Record.LUN.Size && p.Disk.Size != identity.Size {
		d.Next = Rescan
	}
	switch {
	case s.Record.Spec.Exclusive && !s.Holds():
		return Diagnosis{Failure: s.reservationFailure(), Waiting: s.awaitedReservation()}
	case !inMap && d.Next == Rescan:
		return s.needs(Rescan, p, "the kernel to read the disk's size")
	case !inMap && !p.Disk.Settled && !isHandedOut:
		return s.needs(TriggerUdev, p, "udev to process disk "+p.Disk.Name)
	case !s.Record.LUN.Mapped:
		return d
	case s.Map != nil && s.Map.Failed:
		return s.faulty(volume.Busy, "%s is still open since a forced detach; stop what uses it", s.Map.Device)
	case !inMap:
		return s.diagnoseOutsideMap(p)
	case s.failedByLund(p):
		return s.identifyFirst(p, s.needs(ReinstatePath, p, "multipathd to reinstate disk "+p.Disk.Name))
	case !entry.Active && !d.Standby:
		return s.faulty(volume.Unreachable, "multipathd has failed disk %s", p.Disk.Name)
	}
	return d
}

func (s *State) diagnoseOutsideMap(p Path) Diagnosis {
	if s.Map != nil && s.Map.Size < s.Record.LUN.Size {
		return Diagnosis{Failure: s.Steps.Last(wholeVolume, ResizeMap), Waiting: "the map to grow"}
	}
	return s.identifyFirst(p, Diagnosis{
		Failure: s.Steps.Last(wholeVolume, AddToMap), Next: AddToMap, Waiting: "multipathd to add disk " + p.Disk.Name,
	})
}

// identifyFirst puts a new INQUIRY before d's step, unless the last one is recent.
func (s *State) identifyFirst(p Path, d Diagnosis) Diagnosis {
	if s.Now.Sub(p.Memory.IdentifiedAt) > freshFor {
		d.Next = Identify
	}
	return d
}

// Rechecking reports whether an answer from the target is due on some path.
func (s *State) Rechecking() bool {
	return s.any(func(p Path) bool {
		due := p.Memory.Recheck || p.Memory.Identity == nil || s.Steps.Running(p.ID, Identify)
		return p.Answering() && due && s.Steps.Last(p.ID, Identify).Err == nil
	})
}
