package engine

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// situation is everything that planning may know about one volume at one moment.
type situation struct {
	now      time.Time
	revision int            // the worker's, at that moment
	rec      records.Record // wanted

	// Observed.
	paths    []path
	mp       *host.Map
	gate     *host.Barrier // nil unless it is this attachment's
	veiled   bool
	sighting sighting
	places   []place
	stopped  stoppedDaemons
	linked   string // the device that the volume's link leads to

	mountsAsked []string // the directories that callers are waiting for

	// Remembered.
	memory
	attempts attempts
}

// memory is what a worker has learned that the host cannot be asked for. Losing it in a
// crash costs a few repeated steps, and the waits for a udev that is behind.
type memory struct {
	wwid       string // the pinned WWID, or the one that is about to be
	discovered bool   // SendTargets has answered
	// vetted is set once a detach has seen that nothing uses the volume, and has flushed it.
	vetted   bool
	forced   bool // a forced detach has dealt with mounts and caches
	tidied   bool // the link and the ride-out are gone
	gateLeft bool // a forced detach has left the gate to its last close
	parked   bool // as far as that could be done
	closing  bool // the host is shutting down, so the volume goes but its record stays
	hopeless bool // the host is shutting down and has waited long enough for a path

	removingMap bool // this process has set about it
	linkedMap   linkedMap

	mountable   bool   // an attach has its paths, and waits only for its mount
	detachAsked bool   // a detach is being vetted, so nothing is mounted meanwhile
	doubt       doubt  // about the mounted filesystem
	outages     int    // looks at which no path served a mounted filesystem
	dead        string // why the mounted filesystem no longer works
	markChecked bool   // the disk's mount mark has been compared with the record since the mounts last changed
}

// path is one route as it is now.
type path struct {
	records.Path
	key     routeKey
	wanted  bool
	session *host.Session
	disk    *host.Disk
	pathMemory
}

// pathMemory is what a worker has learned about one route.
type pathMemory struct {
	// identity is the target's answer about the disk with this serial. It is dropped whenever
	// the path goes down, because another LUN may be there when it returns.
	identity   *host.Identity
	serial     uint64
	identified time.Time
	doubts     int  // rises at each drop, which voids the answers then under way
	recheck    bool // identity stands, but should be asked for again

	writeRefusal writeRefusal // as of the last identity

	unmapped uint64 // the serial of a disk whose LUN the target no longer has

	hold     holdState
	released time.Time // when the hold last ended
	failures int       // device-mapper's count, as last seen
	falls    int       // how often that has risen for a reason

	forgotten bool // multipathd has been told to forget the disk, since its session went down

	refusal   error // why the last disk here was thrown out
	refusedAt time.Time
	spared    uint64 // the serial of a disk that is someone else's to remove
	claimed   bool   // the session's owner counts this route
	left      bool   // the session has been given up
}

// holdState says whether lund is keeping multipathd from reinstating a path.
type holdState int

const (
	holdUnknown holdState = iota // an earlier process may have been
	holdOrdered                  // the order stands, but may not have reached multipathd
	holdOn
	holdOff
)

type sessionKey struct {
	target  string // in lower case
	address netip.AddrPort
	label   string
}

// routeKey is equal for routes that lead to the same disk by the same session.
type routeKey struct {
	sessionKey
	lun        uint64
	unresolved volume.Portal // tells host names apart until they have addresses
}

// wholeVolume is the key of the steps that belong to no route.
var wholeVolume routeKey

func keyOf(r records.Path) routeKey {
	key := routeKey{sessionKey: sessionKey{strings.ToLower(r.Target), r.Address, r.Iface}, lun: r.LUN}
	if !r.Address.IsValid() {
		key.unresolved = r.Portal
	}
	return key
}

// goingUp reports whether the volume is being built or kept, rather than taken down.
func (s *situation) goingUp() bool {
	return (s.rec.Phase == records.Attaching || s.rec.Phase == records.Attached) && !s.closing
}

// liveMap is the volume's map, unless a forced detach has killed it.
func (s *situation) liveMap() *host.Map {
	if s.mp == nil || s.mp.Failed {
		return nil
	}
	return s.mp
}

// inMap returns device-mapper's view of a path.
func (s *situation) inMap(p path) (host.MapPath, bool) {
	if s.mp == nil || p.disk == nil {
		return host.MapPath{}, false
	}
	entry, ok := s.mp.Paths[p.disk.Name]
	return entry, ok
}

// device is the block device that callers get.
type device struct {
	name     string
	size     uint64
	readOnly bool
}

func (s *situation) device() (device, bool) {
	if !s.rec.Presence.IdentityConfirmed {
		return device{}, false
	}
	if s.rec.Spec.Exclusive {
		if s.gate == nil || s.gate.Size == 0 {
			return device{}, false
		}
		return device{s.gate.Device, s.gate.Size, s.gate.ReadOnly}, true
	}
	if mp := s.liveMap(); mp != nil {
		return device{mp.Device, mp.Size, mp.ReadOnly}, true
	}
	if s.rec.LUN.Mapped {
		return device{}, false
	}
	var dev device
	for _, p := range s.paths {
		if s.holdsOurs(p) && (dev.name == "" || p.disk.Name == s.linked && s.linked != "") {
			dev = device{p.disk.Name, p.disk.Size, p.disk.ReadOnly}
		}
	}
	return dev, dev.name != ""
}

// holdsOurs reports whether the kernel knows the path's disk by the volume's WWID.
func (s *situation) holdsOurs(p path) bool {
	return p.disk != nil && s.wwid != "" && p.disk.WWID == s.wwid
}

// diskNames lists the disks of the paths that match.
func (s *situation) diskNames(match func(path) bool) []string {
	var names []string
	for _, p := range s.paths {
		if p.disk != nil && p.disk.Name != "" && match(p) {
			names = append(names, p.disk.Name)
		}
	}
	return names
}

// hasOtherPaths reports whether a map has a path beyond these disks.
func hasOtherPaths(mp *host.Map, disks []string) bool {
	for name := range mp.Paths {
		if !slices.Contains(disks, name) {
			return true
		}
	}
	return false
}

func (p path) sessionUp() bool { return p.session != nil && p.session.Up }

// answering reports whether a command sent down the path could be answered.
func (p path) answering() bool {
	return p.sessionUp() && p.disk != nil && p.disk.Name != "" && p.disk.State == host.DiskRunning
}

// borrowed reports whether the session is still someone else's.
func (p path) borrowed() bool {
	return p.session != nil && !host.OwnIface(p.session.Iface) && !p.adopted()
}

func (p path) adopted() bool { return p.session != nil && p.Adopted != 0 && p.session.ID == p.Adopted }
