package engine

import (
	"fmt"

	"github.com/lund-storage/lund/daemon/volume"
)

// A LUN above 255 has two possible SCSI addresses, and a target may answer at the wrong one with
// another LUN's disk. So the address counts only if the target lists it in its reply to REPORT LUNS.

// needsAddressCheck reports whether the kernel's word about the path's disk is not enough.
func (p path) needsAddressCheck() bool { return p.LUN > volume.MaxPeripheralLUN }

// knownWWID is the disk that callers have been given. The volume keeps it even at an address that the target does not list.
func (s *situation) knownWWID() string {
	if s.rec.Established {
		return s.rec.LUN.WWID
	}
	return ""
}

// unlisted reports whether the target has denied the address of the path's disk.
func (p path) unlisted() bool { return p.identity != nil && p.identity.Unlisted }

// diagnoseAddress gets rid of a disk that answers at an address which the target does not list.
// A scan leaves none, unless lund dies in the middle of it.
func (s *situation) diagnoseAddress(p path) (d diagnosis, wrong bool) {
	if !p.unlisted() || p.identity.WWID == s.knownWWID() {
		return d, false
	}
	if p.Found {
		return s.faulty(volume.NoSuchLun, "disk %s answers at LUN %d, but the target does not list that address, "+
			"so it is another LUN's disk; remove it", p.disk.Name, p.LUN), true
	}
	d.next = step{op: opDiscard, path: p, unguarded: !p.disk.Settled}
	d.failure = s.attempts.failure(p.key, opDiscard)
	d.waiting = "the disk of another LUN to be removed"
	return d, true
}

// addressProblem tells the owner of a volume whose disk is not at the LUN that was asked for, or is "".
func (a *assessment) addressProblem() string {
	for i, p := range a.paths {
		if a.diagnoses[i].works && p.unlisted() {
			return fmt.Sprintf("the target does not list LUN %d at the address in use, so disk %s is probably LUN %d; "+
				"the volume keeps that disk until it is detached", p.LUN, a.wwid, p.LUN%(volume.MaxPeripheralLUN+1))
		}
	}
	return ""
}
