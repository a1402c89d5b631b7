package engine

import (
	"fmt"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// freshFor is how old an identity may be when a path is put to use on the strength of it.
const freshFor = 3 * time.Second

// diagnosis is how one path is, and the lowest layer of it that needs work.
type diagnosis struct {
	failure        // why it does not work; none while it is simply on its way
	next    step   // no op if there is only waiting to do
	waiting string // what it is waiting for, for a call that times out

	works    bool // it is part of the device and sound
	verified bool // and the target has confirmed which disk it is
	standby  bool
}

func (d diagnosis) serves() bool { return d.works && !d.standby }

// diagnose walks up a path's layers and stops at the first that is not right.
func (s *situation) diagnose(p path) diagnosis {
	switch {
	case !p.Address.IsValid():
		return s.needs(opResolve, p, "the host name to resolve")
	case p.session == nil:
		return s.needs(opLogin, p, "the login")
	case !p.session.Up:
		d := s.faulty(volume.Unreachable, "the connection is lost; iscsid is reconnecting")
		if s.stranded(p) {
			d.next = step{op: opForget, path: p}
		}
		return d
	case s.awaitsKey(p):
		return s.diagnoseAdmission(p)
	case p.disk == nil:
		d := s.needs(opScan, p, "the scan")
		if d.err == nil {
			d.failure = failure{p.refusal, p.refusedAt}
		}
		return d
	}
	if d, wrong := s.diagnoseAddress(p); wrong {
		return d
	}
	if d, wrong := s.diagnoseWWID(p); wrong {
		return d
	}
	switch {
	case p.disk.State == host.DiskOffline:
		d := s.faulty(volume.Unreachable, "the kernel has taken disk %s offline", p.disk.Name)
		d.next = step{op: opRevive, path: p}
		return d
	case !p.answering():
		return diagnosis{waiting: "the kernel to make the disk ready"}
	case p.identity == nil:
		d := s.needs(opIdentify, p, "the target to say which disk this is")
		// After a restart of lund, a path that carries I/O is not down just for being unasked.
		d.works = d.err == nil && p.doubts == 0 && s.rec.Established && s.carries(p)
		// Left in the map, it would take writes for whatever the array puts at this LUN next.
		if p.unmapped == p.disk.Instance && s.rec.LUN.Mapped && s.rec.Presence.IdentityConfirmed && s.holdsOurs(p) {
			d.next = step{op: opDiscard, path: p, unguarded: true}
		}
		return d
	}
	d := s.diagnoseUse(p)
	if p.recheck && d.next.op != opDiscard {
		d.next = step{op: opIdentify, path: p}
	}
	return d
}

// stranded reports whether a disk has lost its session on its way into the map. multipathd would put it in every
// new table, which the kernel refuses once the disk is offline, so no other path could join. It is not removed
// for that, or an exclusive volume would have to admit the path again, perhaps when its other paths are down.
func (s *situation) stranded(p path) bool {
	_, inMap := s.inMap(p)
	return s.rec.LUN.Mapped && !s.rec.Probe && s.holdsOurs(p) && p.disk.Settled && !inMap && !p.forgotten && (!p.Found || !p.borrowed())
}

func (s *situation) needs(op op, p path, waiting string) diagnosis {
	f := s.attempts.failure(p.key, op)
	if kind := volume.KindOf(f.err); kind == volume.NoSuchTarget {
		f.err = fmt.Errorf("%s: %w", p.Target, f.err)
	} else if kind == volume.NoSuchLun {
		f.err = fmt.Errorf("LUN %d: %w", p.LUN, f.err)
	}
	return diagnosis{failure: f, next: step{op: op, path: p}, waiting: waiting}
}

func (s *situation) faulty(kind volume.Kind, format string, args ...any) diagnosis {
	return diagnosis{failure: failure{volume.Errorf(kind, format, args...), s.now}}
}

// carries reports whether I/O to the device may go down the path.
func (s *situation) carries(p path) bool {
	entry, ok := s.inMap(p)
	return ok && entry.Active || !s.rec.LUN.Mapped && s.holdsOurs(p)
}

// diagnoseWWID compares three names for the disk: the volume's, the kernel's from the time
// of the scan, and the target's now.
func (s *situation) diagnoseWWID(p path) (d diagnosis, wrong bool) {
	actual, stale := p.disk.WWID, false
	if p.identity != nil {
		actual, stale = p.identity.WWID, p.identity.WWID != p.disk.WWID
	} else if p.Found || actual == "" || p.needsAddressCheck() {
		return d, false // only the target can say whether an old disk is stale, or an address is right
	}
	switch {
	case s.wwid != "" && actual != s.wwid:
		d = s.faulty(volume.WrongDisk, "LUN %d is disk %s, not %s", p.LUN, actual, s.wwid)
	case s.wwid == "" && p.refusal != nil:
		d.failure = failure{p.refusal, p.refusedAt}
	case !stale:
		return d, false
	}
	// A rescan, which the kernel also does on reviving a disk, renames it but leaves it in the map.
	_, inMap := s.inMap(p)
	if p.Found && !stale && !inMap {
		if p.recheck {
			d.next = step{op: opIdentify, path: p}
		}
		return d, true // not ours to remove
	}
	// Whoever has the volume open is better off with errors than with another disk. And a disk
	// fresh from lund's scan has no users.
	unguarded := (s.holdsOurs(p) || inMap) && s.rec.Presence.IdentityConfirmed || !p.Found && !p.disk.Settled
	d.next = step{op: opDiscard, path: p, refusal: d.err, unguarded: unguarded}
	if d.waiting = "a stale disk to be replaced"; d.err == nil {
		d.failure = s.attempts.failure(p.key, opDiscard)
	}
	return d, true
}

// diagnoseUse looks at the layers above a disk that is known to be the right one.
func (s *situation) diagnoseUse(p path) diagnosis {
	entry, inMap := s.inMap(p)
	size := p.identity.Size
	switch {
	case !s.rec.Presence.IdentityConfirmed:
		return diagnosis{waiting: "a path that can tell the disk's size"}
	case size != 0 && size < s.rec.LUN.Size:
		return s.faulty(volume.WrongDisk, "the disk has %d bytes here, but the volume has %d, and lund never shrinks one", size, s.rec.LUN.Size)
	case size > s.rec.LUN.Size && !inMap && s.rechecking():
		return diagnosis{waiting: "the other paths to confirm the new size"}
	case size > s.rec.LUN.Size && !inMap && s.rec.LUN.Mapped:
		return s.faulty(volume.WrongDisk, "the disk has %d bytes here, but %d on another path", size, s.rec.LUN.Size)
	case s.rec.Spec.Exclusive && !s.held():
		return diagnosis{failure: s.fenceFailure(), waiting: s.awaitedReservation()}
	}
	d := diagnosis{verified: true, standby: p.identity.Standby}
	if size == s.rec.LUN.Size && p.disk.Size != size {
		d.next = step{op: opRescan, path: p}
	}
	switch {
	case !inMap && d.next.op != "":
		return s.needs(opRescan, p, "the kernel to read the disk's size")
	case !inMap && !p.disk.Settled:
		return s.needs(opAnnounce, p, "udev to process disk "+p.disk.Name)
	case !s.rec.LUN.Mapped:
		d.works = true
	case s.mp != nil && s.mp.Failed:
		return s.faulty(volume.Busy, "%s is still open since a forced detach; stop what uses it", s.mp.Device)
	case !inMap && s.mp != nil && s.mp.Size < s.rec.LUN.Size:
		return diagnosis{failure: s.attempts.failure(wholeVolume, opResize), waiting: "the map to grow"}
	case !inMap:
		return s.afresh(p, diagnosis{
			failure: s.attempts.failure(wholeVolume, opAdmit), next: step{op: opAdmit, path: p},
			waiting: "multipathd to add disk " + p.disk.Name,
		})
	case s.onHold(p):
		return s.afresh(p, s.needs(opUnhold, p, "multipathd to reinstate disk "+p.disk.Name))
	case !entry.Active && !d.standby:
		return s.faulty(volume.Unreachable, "multipathd has failed disk %s", p.disk.Name)
	default:
		d.works = true
	}
	return d
}

// afresh puts a new look at the disk's identity before d's step, unless the last is recent.
func (s *situation) afresh(p path, d diagnosis) diagnosis {
	if s.now.Sub(p.identified) > freshFor {
		d.next = step{op: opIdentify, path: p}
	}
	return d
}

// rechecking reports whether an answer from the target is due on some path.
func (s *situation) rechecking() bool {
	for _, p := range s.paths {
		due := p.recheck || p.identity == nil || s.attempts.running(p.key, opIdentify)
		if p.answering() && due && s.attempts.failure(p.key, opIdentify).err == nil {
			return true
		}
	}
	return false
}
