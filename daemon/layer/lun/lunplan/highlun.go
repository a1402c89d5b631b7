package lunplan

import (
	"fmt"

	"github.com/lund-storage/lund/daemon/volume"
)

// A LUN above 255 has two possible SCSI addresses, and a target may answer at the wrong one with
// another LUN's disk. So the address counts only if the target lists it in its reply to REPORT LUNS.

// needsAddressCheck reports whether the kernel's word about the path's disk is not enough.
func (p Path) needsAddressCheck() bool { return p.Record.LUN > volume.MaxPeripheralLUN }

// unlisted reports whether the target has denied the address of the path's disk.
func (p Path) unlisted() bool { return p.Memory.Identity != nil && p.Memory.Identity.Unlisted }

// EstablishedWWID is the disk that callers have been given. The volume keeps it even at an address that the target does not list.
func (s *State) EstablishedWWID() string {
	if s.Record.Established {
		return s.Record.LUN.WWID
	}
	return ""
}

// diagnoseAddress gets rid of a disk that answers at an address which the target does not list.
// A scan leaves none, unless lund dies in the middle of it.
func (s *State) diagnoseAddress(p Path) (d Diagnosis, wrong bool) {
	if !p.unlisted() || p.Memory.Identity.WWID == s.EstablishedWWID() {
		return d, false
	}
	if p.Record.Found {
		return s.faulty(volume.NoSuchLun, "disk %s answers at LUN %d, but the target does not list that address, "+
			"so it is another LUN's disk; remove it", p.Disk.Name, p.Record.LUN), true
	}
	return Diagnosis{
		Next: RemoveDisk, Removal: Removal{IgnoreUsers: !p.Disk.Settled},
		Failure: s.Steps.Last(p.ID, RemoveDisk), Waiting: "the disk of another LUN to be removed",
	}, true
}

// addressProblem tells the owner of a volume whose disk is not at the LUN that was asked for, or is "".
func (s *State) addressProblem() string {
	for _, p := range s.Paths {
		if p.Diagnosis.Works && p.unlisted() {
			return fmt.Sprintf("the target does not list LUN %d at the address in use, so disk %s is probably LUN %d; "+
				"the volume keeps that disk until it is detached", p.Record.LUN, s.Memory.WWID, p.Record.LUN%(volume.MaxPeripheralLUN+1))
		}
	}
	return ""
}
