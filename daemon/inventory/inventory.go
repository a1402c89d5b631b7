// Package inventory finds what iSCSI has on the host, whoever made it. It lists and removes leaks,
// and describes a disk that was attached by hand so that it can be adopted.
package inventory

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/lund-storage/lund/daemon/claims"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/sessions"
	"github.com/lund-storage/lund/daemon/volume"
)

// Host is what the inventory needs of the machine.
type Host struct {
	Initiator driver.Initiator
	Disks     driver.Disks
	Maps      driver.Maps
	Devices   driver.Devices
	Inventory driver.Inventory
	LVM       driver.LVM
}

// Inventory reads the host anew for each call.
type Inventory struct {
	host     Host
	claims   *claims.Registry
	sessions *sessions.Pool
	settings func() volume.Settings
	log      *slog.Logger
	// hasUnreadable reports whether some record could not be read, so that its disks are unknown.
	hasUnreadable func() bool
	removing      chan struct{} // full while leaks are being removed
}

// New returns the inventory of a host.
func New(h Host, registry *claims.Registry, pool *sessions.Pool, settings func() volume.Settings, hasUnreadable func() bool, log *slog.Logger) *Inventory {
	return &Inventory{host: h, claims: registry, sessions: pool, settings: settings, hasUnreadable: hasUnreadable, log: log, removing: make(chan struct{}, 1)}
}

// listing is the host at one moment.
type listing struct {
	sessions []host.Session
	opaque   map[int]bool // the sessions that have devices other than disks
	luns     []*LUN
}

// LUN is one logical unit as the host has it: its iSCSI disks, and the map on them.
type LUN struct {
	wwid  string
	disks []sessionDisk
	mp    *host.Map
}

type sessionDisk struct {
	host.Disk
	session host.Session
}

func (inv *Inventory) list() (listing, error) {
	sessions, err := inv.host.Initiator.Sessions("")
	if err != nil {
		return listing{}, err
	}
	sessions = slices.DeleteFunc(sessions, func(s host.Session) bool { return s.Iface == host.SurveyIface })
	all := listing{sessions: sessions, opaque: map[int]bool{}}
	byWWID := map[string]*LUN{}
	lunOf := func(wwid string) *LUN {
		if byWWID[wwid] == nil || wwid == "" {
			byWWID[wwid] = &LUN{wwid: wwid}
			all.luns = append(all.luns, byWWID[wwid])
		}
		return byWWID[wwid]
	}
	for _, session := range sessions {
		disks, hasOthers, err := inv.host.Inventory.DisksOf(session)
		if err != nil {
			return all, fmt.Errorf("cannot list disks: %w", err)
		}
		all.opaque[session.ID] = hasOthers
		for _, disk := range disks {
			lun := lunOf(cmp.Or(disk.MapWWID, disk.WWID))
			lun.disks = append(lun.disks, sessionDisk{disk, session})
		}
	}
	allMaps, err := inv.host.Inventory.AllMaps()
	slices.SortFunc(allMaps, func(a, b host.Map) int { return strings.Compare(a.WWID, b.WWID) })
	for _, mp := range allMaps {
		// A map that has lost its last path does not show what kind of paths it had.
		if byWWID[mp.WWID] != nil || len(mp.Paths) == 0 {
			lunOf(mp.WWID).mp = &mp
		}
	}
	return all, err
}

func (l *LUN) diskNames() (names []string) {
	for _, d := range l.disks {
		names = append(names, d.Name)
	}
	return names
}

// Keys are what a volume of this LUN would have claimed.
func (l *LUN) Keys() (keys []claims.Key) {
	if l.wwid != "" {
		keys = append(keys, claims.WWID(l.wwid))
	}
	for _, d := range l.disks {
		keys = append(keys, claims.Address(d.session.Target, d.LUN))
	}
	return volume.Unique(keys)
}

// Sessions returns the session of each disk.
func (l *LUN) Sessions() (sessions []host.Session) {
	for _, d := range l.disks {
		sessions = append(sessions, d.session)
	}
	return sessions
}

// hasOtherTransport reports whether the map has a path that is not iSCSI's.
func (l *LUN) hasOtherTransport() bool { return l.mp != nil && l.mp.HasPathBeyond(l.diskNames()) }

// checkIdle returns Busy, and names the user, unless it is sure that the LUN has none.
func (inv *Inventory) checkIdle(ctx context.Context, l *LUN) error {
	devices := l.diskNames()
	if slices.Contains(devices, "") {
		return volume.Errorf(volume.Busy, "the kernel is still making one of its disks ready")
	}
	if l.mp != nil {
		devices = volume.Unique(slices.Concat(devices, slices.Sorted(maps.Keys(l.mp.Paths)), []string{l.mp.Device}))
	}
	err := driver.CheckUnused(ctx, inv.host.Devices, "it", devices...)
	if err != nil {
		return err
	}
	for _, d := range l.disks {
		if d.MapWWID != "" {
			continue // the map has it open exclusively, and counts its own users
		}
		claimed, err := inv.host.Inventory.Claimed(ctx, d.Name)
		if err != nil {
			return err
		}
		if claimed {
			return volume.Errorf(volume.Busy, "it is in use: the kernel holds disk %s for something such as ZFS, Btrfs or bcache", d.Name)
		}
	}
	return nil
}
