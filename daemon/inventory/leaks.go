package inventory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// item is something on the host. It is a leak unless it has a reason to be kept.
type item struct {
	volume.Leak
	kept error

	lun     *LUN             // of a map or a disk
	disk    *sessionDisk     // of a disk
	session *host.Session    // of a session or a disk
	node    *host.NodeRecord // of a node record
	// isOrphan marks a session that iscsid died in making, which only the kernel can remove.
	isOrphan bool
}

// Leaks lists the maps, disks, sessions and node records that no volume has and nothing uses.
func (inv *Inventory) Leaks(ctx context.Context, timeout time.Duration) ([]volume.Leak, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	items, err := inv.items(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot list leaks: %w", err)
	}
	var leaks []volume.Leak
	for _, it := range items {
		if it.kept == nil {
			leaks = append(leaks, it.Leak)
		}
	}
	return leaks, nil
}

// items lists everything, in the order in which it could be removed.
func (inv *Inventory) items(ctx context.Context) ([]item, error) {
	all, err := inv.list()
	if err != nil {
		return nil, err
	}
	var maps, disks, sessions, nodes []item
	for _, l := range all.luns {
		kept := inv.checkUnowned(l)
		if kept == nil {
			kept = inv.checkIdle(ctx, l) // one that cannot be examined is kept too, and hides no other
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if l.mp != nil {
			maps = append(maps, mapItem(l, kept))
		}
		for i := range l.disks {
			disks = append(disks, diskItem(l, &l.disks[i], kept))
		}
	}
	for _, session := range all.sessions {
		sessions = append(sessions, inv.sessionItem(all, session, disks))
	}
	nodeRecords, err := inv.host.Inventory.NodeRecords()
	for _, record := range nodeRecords {
		nodes = append(nodes, nodeItem(record, sessions))
	}
	orphans, orphansErr := inv.host.Inventory.ForeignOrphans()
	for _, session := range orphans {
		sessions = append(sessions, orphanItem(session))
	}
	return slices.Concat(maps, disks, sessions, nodes), errors.Join(err, orphansErr)
}

func orphanItem(session host.Session) item {
	leak := volume.Leak{ID: volume.LeakedSession.ID(strconv.Itoa(session.ID)), Target: session.Target, Detail: "half made by an iscsid that died"}
	if session.Portal != (volume.Portal{}) {
		leak.Portal = session.Portal.String()
	}
	return item{Leak: leak, session: &session, isOrphan: true}
}

// checkUnowned returns Busy if a LUN is, or may be, a volume.
func (inv *Inventory) checkUnowned(l *LUN) error {
	owner, isClaimed := inv.claims.OwnerOf(l.Keys()...)
	isOnOwnSession := slices.ContainsFunc(l.disks, func(d sessionDisk) bool { return host.OwnIface(d.session.Iface) })
	switch {
	case isClaimed && owner.Operation == "":
		return volume.Errorf(volume.Busy, "it belongs to volume %s", volume.Quote(owner.Name))
	case isClaimed && owner != remover:
		return volume.Errorf(volume.Busy, "it is being %s", owner.Operation)
	case isOnOwnSession && inv.hasUnreadable():
		return volume.Errorf(volume.Busy, "it may belong to a volume whose record cannot be read; see lunctl list")
	case l.hasOtherTransport():
		return volume.Errorf(volume.Busy, "its map has paths that are not iSCSI")
	}
	return nil
}

func mapItem(l *LUN, kept error) item {
	leak := volume.Leak{ID: volume.LeakedMap.ID(l.mp.Name), WWID: l.wwid, Detail: "no paths"}
	if len(l.disks) > 0 {
		leak.Target, leak.Detail = l.disks[0].session.Target, "on "+strings.Join(l.diskNames(), " ")
	}
	return item{Leak: leak, kept: kept, lun: l}
}

func diskItem(l *LUN, d *sessionDisk, kept error) item {
	return item{kept: kept, lun: l, disk: d, session: &d.session, Leak: volume.Leak{
		ID: volume.LeakedDisk.ID(d.Name), Target: d.session.Target, Portal: d.session.Portal.String(), WWID: d.WWID,
		Detail: fmt.Sprintf("LUN %d on session %d", d.LUN, d.session.ID),
	}}
}

func (inv *Inventory) sessionItem(all listing, session host.Session, disks []item) item {
	it := item{session: &session, Leak: volume.Leak{
		ID: volume.LeakedSession.ID(strconv.Itoa(session.ID)), Target: session.Target, Portal: session.Portal.String(), Detail: "logged in",
	}}
	if !session.Up {
		it.Detail = "reconnecting"
	}
	siblings := slices.DeleteFunc(slices.Clone(all.sessions), func(other host.Session) bool {
		return !volume.SameTarget(other.Target, session.Target)
	})
	keptDisk := slices.IndexFunc(disks, func(d item) bool { return d.session.ID == session.ID && d.kept != nil })
	switch {
	case keptDisk >= 0:
		it.kept = fmt.Errorf("it has disk %s, and %w", disks[keptDisk].disk.Name, disks[keptDisk].kept)
	case inv.sessions.Needed(session, siblings):
		it.kept = volume.Errorf(volume.Busy, "a volume needs it")
	case all.opaque[session.ID]:
		it.kept = volume.Errorf(volume.Busy, "it has a device that is no disk, whose use lund cannot see")
	}
	return it
}

func nodeItem(record host.NodeRecord, sessions []item) item {
	it := item{node: &record, Leak: volume.Leak{
		ID:     volume.LeakedNode.ID(record.Target + "," + record.Portal.String()),
		Target: record.Target, Portal: record.Portal.String(), Detail: "no session",
	}}
	if record.Iface != "default" {
		it.ID += "," + record.Iface
	}
	for _, other := range sessions {
		if !describes(record, *other.session) {
			continue
		}
		it.Detail = "for session " + strconv.Itoa(other.session.ID)
		if other.kept != nil {
			it.kept = fmt.Errorf("it is for %s, which must stay: %w", other.ID, other.kept)
		}
	}
	if record.AtBoot {
		it.Detail += "; logs in at boot"
	}
	return it
}

// describes errs towards yes: a host name could be any address.
func describes(record host.NodeRecord, s host.Session) bool {
	hasHostName := !record.Portal.Address().IsValid() || !s.Portal.Address().IsValid()
	return volume.SameTarget(record.Target, s.Target) && record.Iface == s.Iface && (record.Portal == s.Portal || hasHostName)
}
