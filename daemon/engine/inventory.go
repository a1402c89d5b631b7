package engine

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// inventory is all of iSCSI's that is on the host, whoever made it.
type inventory struct {
	sessions []host.Session
	opaque   map[int]bool // the sessions that have devices other than disks
	stacks   []*stack
}

// stack is one LUN as the host has it: its iSCSI disks, and the map on them.
type stack struct {
	wwid  string
	disks []sessionDisk
	mp    *host.Map
}

type sessionDisk struct {
	host.Disk
	session host.Session
}

func (e *Engine) takeInventory() (inventory, error) {
	sessions, err := e.host.Sessions("")
	if err != nil {
		return inventory{}, err
	}
	inv := inventory{sessions: sessions, opaque: map[int]bool{}}
	byWWID := map[string]*stack{}
	stackOf := func(wwid string) *stack {
		if byWWID[wwid] == nil || wwid == "" {
			byWWID[wwid] = &stack{wwid: wwid}
			inv.stacks = append(inv.stacks, byWWID[wwid])
		}
		return byWWID[wwid]
	}
	for _, session := range sessions {
		var disks []host.Disk
		if disks, inv.opaque[session.ID], err = e.host.DisksOf(session); err != nil {
			return inv, fmt.Errorf("cannot list disks: %w", err)
		}
		for _, disk := range disks {
			s := stackOf(cmp.Or(disk.MapWWID, disk.WWID))
			s.disks = append(s.disks, sessionDisk{disk, session})
		}
	}
	all, err := e.host.AllMaps()
	slices.SortFunc(all, func(a, b host.Map) int { return strings.Compare(a.WWID, b.WWID) })
	for _, mp := range all {
		// A map that has lost its last path does not show what kind of paths it had.
		if byWWID[mp.WWID] != nil || len(mp.Paths) == 0 {
			stackOf(mp.WWID).mp = &mp
		}
	}
	return inv, err
}

func (s *stack) diskNames() (names []string) {
	for _, d := range s.disks {
		names = append(names, d.Name)
	}
	return names
}

// keys are what a volume on the stack would have claimed.
func (s *stack) keys() (keys []diskKey) {
	if s.wwid != "" {
		keys = append(keys, diskKey{wwid: s.wwid})
	}
	for _, d := range s.disks {
		keys = append(keys, diskKey{target: strings.ToLower(d.session.Target), lun: d.LUN})
	}
	return volume.Unique(keys)
}

// mixed reports whether the map has a path that is not iSCSI's.
func (s *stack) mixed() bool { return s.mp != nil && hasOtherPaths(s.mp, s.diskNames()) }

// checkIdle returns Busy, naming the user, unless it is sure that the stack has none.
func (e *Engine) checkIdle(ctx context.Context, s *stack) error {
	devices := s.diskNames()
	if slices.Contains(devices, "") {
		return volume.Errorf(volume.Busy, "the kernel is still making one of its disks ready")
	}
	if s.mp != nil {
		devices = volume.Unique(slices.Concat(devices, slices.Sorted(maps.Keys(s.mp.Paths)), []string{s.mp.Device}))
	}
	if err := e.checkUnused(ctx, "it", devices...); err != nil {
		return err
	}
	for _, d := range s.disks {
		if d.MapWWID != "" {
			continue // the map has the claim, and counts its own users
		}
		if claimed, err := e.host.Claimed(ctx, d.Name); err != nil {
			return err
		} else if claimed {
			return volume.Errorf(volume.Busy, "it is in use: the kernel holds disk %s for something such as ZFS, Btrfs or bcache", d.Name)
		}
	}
	return nil
}
