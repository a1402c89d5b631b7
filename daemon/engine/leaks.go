package engine

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// suspect is something on the host, and a leak unless it has a reason to be kept.
type suspect struct {
	volume.Leak
	kept error

	stack   *stack           // of a map or a disk
	disk    *sessionDisk     // of a disk
	session *host.Session    // of a session or a disk
	node    *host.NodeRecord // of a node record
}

// Leaks lists the maps, disks, sessions and node records that no volume has and nothing uses.
func (e *Engine) Leaks(ctx context.Context, timeout time.Duration) ([]volume.Leak, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	suspects, err := e.suspects(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot list leaks: %w", err)
	}
	var leaks []volume.Leak
	for _, s := range suspects {
		if s.kept == nil {
			leaks = append(leaks, s.Leak)
		}
	}
	return leaks, nil
}

// suspects lists everything, in the order in which it could be removed.
func (e *Engine) suspects(ctx context.Context) ([]suspect, error) {
	inv, err := e.takeInventory()
	if err != nil {
		return nil, err
	}
	var maps, disks, sessions, nodes []suspect
	for _, s := range inv.stacks {
		kept := e.checkUnowned(s)
		if kept == nil {
			// One that cannot be looked at is kept too, and hides no other.
			if kept = e.checkIdle(ctx, s); ctx.Err() != nil {
				return nil, ctx.Err()
			}
		}
		if s.mp != nil {
			maps = append(maps, mapSuspect(s, kept))
		}
		for i := range s.disks {
			disks = append(disks, diskSuspect(s, &s.disks[i], kept))
		}
	}
	for _, session := range inv.sessions {
		sessions = append(sessions, e.sessionSuspect(inv, session, disks))
	}
	records, err := e.host.NodeRecords()
	for _, record := range records {
		nodes = append(nodes, nodeSuspect(record, sessions))
	}
	return slices.Concat(maps, disks, sessions, nodes), err
}

// checkUnowned returns Busy if a stack is, or may be, a volume.
func (e *Engine) checkUnowned(s *stack) error {
	if name := e.registry.holderOf(s.keys()...); name != "" && name != clearer {
		return volume.Errorf(volume.Busy, "it belongs to volume %s", volume.Quote(name))
	}
	e.mu.Lock()
	unreadable := len(e.unreadable) > 0
	e.mu.Unlock()
	switch {
	case unreadable && slices.ContainsFunc(s.disks, func(d sessionDisk) bool { return host.OwnIface(d.session.Iface) }):
		return volume.Errorf(volume.Busy, "it may belong to a volume whose record cannot be read; see lunctl list")
	case s.mixed():
		return volume.Errorf(volume.Busy, "its map has paths that are not iSCSI")
	}
	return nil
}

func mapSuspect(s *stack, kept error) suspect {
	leak := volume.Leak{ID: volume.LeakedMap.ID(s.mp.Name), WWID: s.wwid, Detail: "no paths"}
	if len(s.disks) > 0 {
		leak.Target, leak.Detail = s.disks[0].session.Target, "on "+strings.Join(s.diskNames(), " ")
	}
	return suspect{Leak: leak, kept: kept, stack: s}
}

func diskSuspect(s *stack, d *sessionDisk, kept error) suspect {
	return suspect{kept: kept, stack: s, disk: d, session: &d.session, Leak: volume.Leak{
		ID: volume.LeakedDisk.ID(d.Name), Target: d.session.Target, Portal: d.session.Portal.String(), WWID: d.WWID,
		Detail: fmt.Sprintf("LUN %d on session %d", d.LUN, d.session.ID),
	}}
}

func (e *Engine) sessionSuspect(inv inventory, session host.Session, disks []suspect) suspect {
	s := suspect{session: &session, Leak: volume.Leak{
		ID: volume.LeakedSession.ID(strconv.Itoa(session.ID)), Target: session.Target, Portal: session.Portal.String(), Detail: "logged in",
	}}
	if !session.Up {
		s.Detail = "reconnecting"
	}
	siblings := slices.DeleteFunc(slices.Clone(inv.sessions), func(other host.Session) bool { return !volume.SameTarget(other.Target, session.Target) })
	switch i := slices.IndexFunc(disks, func(d suspect) bool { return d.session.ID == session.ID && d.kept != nil }); {
	case i >= 0:
		s.kept = fmt.Errorf("it has disk %s, and %w", disks[i].disk.Name, disks[i].kept)
	case e.owners.needed(session, siblings):
		s.kept = volume.Errorf(volume.Busy, "a volume needs it")
	case inv.opaque[session.ID]:
		s.kept = volume.Errorf(volume.Busy, "it has a device that is no disk, whose use lund cannot see")
	}
	return s
}

func nodeSuspect(record host.NodeRecord, sessions []suspect) suspect {
	s := suspect{node: &record, Leak: volume.Leak{
		ID:     volume.LeakedNode.ID(record.Target + "," + record.Portal.String()),
		Target: record.Target, Portal: record.Portal.String(), Detail: "no session",
	}}
	if record.Iface != "default" {
		s.ID += "," + record.Iface
	}
	for _, other := range sessions {
		if describes(record, *other.session) {
			if s.Detail = "for session " + strconv.Itoa(other.session.ID); other.kept != nil {
				s.kept = fmt.Errorf("it is for %s, which must stay: %w", other.ID, other.kept)
			}
		}
	}
	if record.AtBoot {
		s.Detail += "; logs in at boot"
	}
	return s
}

// describes errs towards yes: a host name could be any address.
func describes(record host.NodeRecord, s host.Session) bool {
	named := !record.Portal.Address().IsValid() || !s.Portal.Address().IsValid()
	return volume.SameTarget(record.Target, s.Target) && record.Iface == s.Iface && (record.Portal == s.Portal || named)
}
