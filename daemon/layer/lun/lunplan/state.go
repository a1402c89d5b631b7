// Package lunplan decides what the LUN layer does: which sessions, SCSI disks, multipath map,
// reservation and write barrier a volume needs next. Everything here is a pure function of a State.
package lunplan

import (
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// State is everything that planning may know about one volume's LUN at one moment.
type State struct {
	Now      time.Time
	Record   records.Record
	Settings volume.Settings
	Intent   layer.Intent
	// Wanted is the paths that the record's spec asks for. The record may not list them all yet.
	Wanted []records.Path

	// What the host has.
	Paths     []Path
	Map       *host.Map
	Barrier   *host.Barrier // nil unless it is this attachment's
	MapHidden bool
	Linked    string // for a volume with no map, the disk that its link leads to
	Stopped   StoppedDaemons
	Defence   Defence

	Memory Memory
	Steps  reconcile.History
}

// StoppedDaemons says which of the host's daemons are not running.
type StoppedDaemons struct{ Multipathd, Iscsid bool }

// Defence is what the long-running steps have seen of the reservation.
type Defence struct {
	Keys       []fencing.Key
	Failure    string // why, if the last round on every path has failed
	Challenged string // the holder that an attach is giving time to defend itself
}

// Path is one of the record's paths as it is now.
type Path struct {
	Record    records.Path
	ID        string // the subject of its steps
	Wanted    bool
	Session   *host.Session
	Disk      *host.Disk
	Memory    PathMemory
	Diagnosis Diagnosis // set by Diagnose
}

func (p Path) String() string {
	if p.Record.Interface != "" {
		return p.Record.Portal.String() + " by " + p.Record.Interface
	}
	return p.Record.Portal.String()
}

// SessionUp reports whether the path's session is logged in.
func (p Path) SessionUp() bool { return p.Session != nil && p.Session.Up }

// Answering reports whether a command sent down the path could be answered.
func (p Path) Answering() bool {
	return p.SessionUp() && p.Disk != nil && p.Disk.Name != "" && p.Disk.State == host.DiskRunning
}

// Adopted reports whether the session is a foreign one that has been given to lund.
func (p Path) Adopted() bool {
	return p.Session != nil && p.Record.Adopted != 0 && p.Session.ID == p.Record.Adopted
}

// borrowed reports whether the session is still someone else's.
func (p Path) borrowed() bool {
	return p.Session != nil && !host.OwnIface(p.Session.Iface) && !p.Adopted()
}

func anyPath(Path) bool      { return true }
func isWanted(p Path) bool   { return p.Wanted }
func isFound(p Path) bool    { return p.Record.Found }
func isNotFound(p Path) bool { return !p.Record.Found }
func works(p Path) bool      { return p.Diagnosis.Works }
func serves(p Path) bool     { return p.Diagnosis.serves() }

func (s *State) any(match func(Path) bool) bool { return slices.ContainsFunc(s.Paths, match) }

func (s *State) count(match func(Path) bool) (n int) {
	for _, p := range s.Paths {
		if match(p) {
			n++
		}
	}
	return n
}

// countDistinct is count, with all the sessions from one interface to one portal taken as one path.
func (s *State) countDistinct(match func(Path) bool) int {
	distinct := map[string]bool{}
	for _, p := range s.Paths {
		if match(p) {
			p.Record.Iface = p.Record.Interface
			distinct[p.Record.ID()] = true
		}
	}
	return len(distinct)
}

// DiskNames lists the disks of the paths that match.
func (s *State) DiskNames(match func(Path) bool) []string {
	var names []string
	for _, p := range s.Paths {
		if p.Disk != nil && p.Disk.Name != "" && match(p) {
			names = append(names, p.Disk.Name)
		}
	}
	return names
}

// HasFoundDisk reports whether any of the disks was there before lund came.
func (s *State) HasFoundDisk() bool { return len(s.DiskNames(isFound)) > 0 }

// ScannedDisks lists the disks that lund's own scans have made.
func (s *State) ScannedDisks() []string { return s.DiskNames(isNotFound) }

// GoingUp reports whether the volume is being built or kept, rather than taken down.
func (s *State) GoingUp() bool { return s.Intent.Goal == layer.Up }

// Serving reports whether some path takes I/O.
func (s *State) Serving() bool { return s.any(serves) }

// LiveMap is the volume's map, unless a forced detach has failed it.
func (s *State) LiveMap() *host.Map {
	if s.Map == nil || s.Map.Failed {
		return nil
	}
	return s.Map
}

// InMap returns device-mapper's view of a path.
func (s *State) InMap(p Path) (host.MapPath, bool) {
	if s.Map == nil || p.Disk == nil {
		return host.MapPath{}, false
	}
	entry, ok := s.Map.Paths[p.Disk.Name]
	return entry, ok
}

// HasOurDisk reports whether the kernel knows the path's disk by the volume's WWID.
func (s *State) HasOurDisk(p Path) bool {
	return p.Disk != nil && s.Memory.WWID != "" && p.Disk.WWID == s.Memory.WWID
}

// Confirms reports whether the target has said that this path leads to the volume, and how big it is.
func (s *State) Confirms(p Path) bool {
	identity := p.Memory.Identity
	return s.HasOurDisk(p) && identity != nil && identity.WWID == s.Memory.WWID && identity.Size > 0
}

// carries reports whether I/O to the device may go down the path.
func (s *State) carries(p Path) bool {
	entry, inMap := s.InMap(p)
	return (inMap && entry.Active) || (!s.Record.LUN.Mapped && s.HasOurDisk(p))
}

// Top returns the highest of the layer's block devices. Its Name is empty while there is none.
func (s *State) Top() layer.Device {
	mp := s.LiveMap()
	switch {
	case !s.Record.Presence.IdentityConfirmed:
	case s.Record.Spec.Exclusive:
		if s.Barrier != nil && s.Barrier.Size > 0 {
			return layer.Device{Name: s.Barrier.Device, Size: s.Barrier.Size, ReadOnly: s.Barrier.ReadOnly}
		}
	case mp != nil:
		return layer.Device{Name: mp.Device, Size: mp.Size, ReadOnly: mp.ReadOnly}
	case !s.Record.LUN.Mapped:
		return s.plainDisk()
	}
	return layer.Device{}
}

// plainDisk prefers the disk that callers have been given.
func (s *State) plainDisk() (top layer.Device) {
	for _, p := range s.Paths {
		if !s.HasOurDisk(p) {
			continue
		}
		isLinked := s.Linked != "" && p.Disk.Name == s.Linked
		if top.Name == "" || isLinked {
			top = layer.Device{Name: p.Disk.Name, Size: p.Disk.Size, ReadOnly: p.Disk.ReadOnly}
		}
	}
	return top
}

// Device is Top, with all that the layer above may know of it.
func (s *State) Device() layer.Device {
	rec, device := s.Record, s.Top()
	device.ID, device.MountSource = s.Memory.WWID, device.Name
	switch {
	case rec.Spec.Exclusive:
		device.Kind = host.WriteBarrier
	case rec.LUN.Mapped:
		device.Kind = host.MultipathMap
	}
	if s.Map != nil {
		device.Instance = s.Map.Instance
	}
	if s.Map != nil && !rec.Spec.Exclusive {
		device.MountSource = s.Map.Device
	}
	device.Ready = s.ready(device)
	device.Serving = s.Serving()
	device.Growing = device.Size != rec.LUN.Size
	device.Problem = s.deviceProblem()
	device.Reserved = rec.Spec.Exclusive
	device.OthersFenced = rec.Spec.Exclusive && rec.Presence.ReplacedHolder
	return device
}

func (s *State) ready(top layer.Device) bool {
	failsAllIO := s.Fenced() || (s.Barrier != nil && s.Barrier.Failed)
	return top.Name != "" && !failsAllIO && (top.ReadOnly || !s.Record.Spec.ReadOnly)
}

// Topics lists the events that could change the state.
func (s *State) Topics() []layer.Topic {
	var topics []layer.Topic
	if s.Memory.WWID != "" {
		topics = append(topics, layer.Topic{Kind: host.MapChanged, WWID: s.Memory.WWID})
	}
	for _, p := range s.Paths {
		if p.Session == nil {
			topics = append(topics, layer.Topic{Kind: host.NetworkChanged, Address: p.Record.Address.Addr().WithZone("")})
			continue
		}
		topics = append(topics,
			layer.Topic{Kind: host.SessionChanged, Session: p.Session.ID},
			layer.Topic{Kind: host.DiskChanged, Session: p.Session.ID, LUN: p.Record.LUN})
	}
	return topics
}
