package lun

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/lun/lunplan"
	"github.com/lund-storage/lund/daemon/layer/lun/pathplan"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// pathReader finds the sessions and disks of paths. It lists each target's sessions once.
type pathReader struct {
	shared   *Shared
	rec      records.Record
	sessions map[string][]host.Session
}

func (s *Shared) pathReader(rec records.Record) pathReader {
	return pathReader{s, rec, map[string][]host.Session{}}
}

func (r pathReader) read(entry records.Path) (p lunplan.Path, err error) {
	p = lunplan.Path{Record: entry, ID: entry.ID()}
	target := entry.SessionKey().Target
	sessions, listed := r.sessions[target]
	if !listed {
		sessions, err = r.shared.Sessions.Usable(entry.Target)
		if err != nil {
			return p, fmt.Errorf("cannot list sessions: %w", err)
		}
		r.sessions[target] = sessions
	}
	p.Session = entry.SessionAmong(sessions, r.rec)
	if p.Session == nil {
		return p, nil
	}
	p.Disk, err = r.shared.Host.Disks.Disk(*p.Session, entry.LUN)
	if err != nil {
		return p, fmt.Errorf("cannot read the disk at %s: %w", entry.Portal, err)
	}
	return p, nil
}

// Observe implements layer.Layer. A path that cannot be read is left out.
func (l *Layer) Observe(in layer.Input) error {
	l.seen = lunplan.State{Now: in.Now, Wanted: pathplan.WantedPaths(in.Record, in.Settings, l.resolved, l.shared.IfaceKey)}
	if in.Intent.Goal == layer.Off {
		return nil
	}
	// A session that is claimed before it is seen cannot be logged out under the plan that relies on it.
	for _, entry := range in.Record.Presence.Paths {
		if in.Intent.Goal == layer.Up && slices.ContainsFunc(l.seen.Wanted, entry.SameAs) {
			l.claimSession(entry)
		}
	}
	mapErr := l.observeMap(in)
	var barrierErr, pathErr error
	if in.Record.Presence.Key != 0 {
		l.seen.Barrier, barrierErr = l.host.Barriers.Barrier(l.memory.WWID)
	}
	reader := l.shared.pathReader(in.Record)
	for _, entry := range in.Record.Presence.Paths {
		p, err := reader.read(entry)
		if err != nil {
			pathErr = err
			continue
		}
		p.Wanted = slices.ContainsFunc(l.seen.Wanted, entry.SameAs)
		// If the map cannot be read, the path would wrongly be remembered as outside it.
		if mapErr == nil {
			memory := l.memoryOf(p.ID)
			p.Memory = *memory
			*memory = l.seen.Remember(p)
		}
		l.seen.Paths = append(l.seen.Paths, p)
	}
	if !in.Record.LUN.Mapped {
		l.seen.Linked = l.host.Links.Linked(l.env.Name)
	}
	return cmp.Or(mapErr, barrierErr, pathErr)
}

func (l *Layer) observeMap(in layer.Input) (err error) {
	wwid := l.memory.WWID
	if wwid == "" {
		return nil
	}
	l.seen.MapHidden = l.host.Barriers.MapHidden(wwid)
	l.seen.Map, err = l.host.Maps.Map(wwid)
	if err != nil {
		return fmt.Errorf("cannot read the multipath map: %w", err)
	}
	l.watchMap(in, l.seen.Map)
	return nil
}

// verifier implements layer.Verifier.
type verifier struct {
	host  Host
	state *lunplan.State
}

// StillExists matters because an unused map goes with its last path, and the next map to be made takes its name.
func (v verifier) StillExists() bool {
	s := v.state
	name := s.Top().Name
	switch {
	case s.Record.Spec.Exclusive:
		barrier, _ := v.host.Barriers.Barrier(s.Memory.WWID)
		return barrier != nil && barrier.Device == name
	case s.LiveMap() != nil:
		mp, _ := v.host.Maps.Map(s.Memory.WWID)
		return mp != nil && mp.Device == name
	}
	return slices.ContainsFunc(s.Paths, func(p lunplan.Path) bool {
		if !s.HasOurDisk(p) || p.Disk.Name != name {
			return false
		}
		disk, _ := v.host.Disks.Disk(*p.Session, p.Record.LUN)
		return disk != nil && disk.Instance == p.Disk.Instance
	})
}

// ConfirmIdentity sends an INQUIRY down every path in use.
func (v verifier) ConfirmIdentity(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, layer.StepTimeout)
	defer cancel()
	verdict := volume.Errorf(volume.Unreachable, "no path can confirm which disk this is")
	for _, p := range v.state.Paths {
		if !p.Diagnosis.Works {
			continue
		}
		err := v.host.confirmWWID(ctx, *p.Disk, v.state.Memory.WWID)
		if volume.KindOf(err) == volume.WrongDisk {
			return fmt.Errorf("%s: %w", p.Record.Portal, err)
		}
		if err == nil {
			verdict = nil
		}
	}
	return verdict
}

func (h Host) confirmWWID(ctx context.Context, disk host.Disk, wwid string) error {
	identity, err := h.Disks.Identify(ctx, disk)
	if err == nil && identity.WWID != wwid {
		return volume.Errorf(volume.WrongDisk, "LUN %d is disk %s, not %s", disk.LUN, identity.WWID, wwid)
	}
	return err
}
