package inventory

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/claims"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// remover is the owner of the LUNs that are being removed.
var remover = claims.Owner{Operation: "removed as a leak"}

// RemoveLeaks removes the named leaks, and with them what could not stay: a session's disks, and
// a map that loses its last path. It lists what it has removed, which leaves out any that was gone.
// If any is in use, none is removed.
func (inv *Inventory) RemoveLeaks(ctx context.Context, ids []string, timeout time.Duration) (removed []string, _ error) {
	named, err := parseIDs(ids)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	select {
	case inv.removing <- struct{}{}:
		defer func() { <-inv.removing }()
	case <-ctx.Done():
		return nil, volume.Errorf(volume.Busy, "another removal of leaks has not finished")
	}
	items, err := inv.items(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot list leaks: %w", err)
	}
	going := withDependents(items, named)
	keys, err := checkAllRemovable(going, items, named)
	if err != nil {
		return nil, err
	}
	// An attach that has come since the listing is found here, and one that comes later has to wait.
	account := inv.claims.Account(remover)
	err = account.Claim(keys...)
	if err != nil {
		return nil, err
	}
	defer account.Close()
	for _, it := range going {
		err = inv.remove(ctx, it)
		if err != nil {
			return nil, volume.Cannot("remove", it.ID, err)
		}
		inv.log.Info("removed a leak", "id", it.ID, "target", it.Target, "portal", it.Portal)
		removed = append(removed, it.ID)
	}
	return removed, nil
}

func parseIDs(ids []string) (map[string]bool, error) {
	if len(ids) == 0 {
		return nil, volume.Errorf(volume.InvalidArgs, "no leak is named")
	}
	named := map[string]bool{}
	for _, id := range ids {
		err := volume.CheckLeakID(id)
		if err != nil {
			return nil, err
		}
		named[id] = true
	}
	return named, nil
}

// withDependents lists the named items and those that go with them, in order.
func withDependents(items []item, named map[string]bool) []item {
	sessions := map[int]bool{}
	for _, it := range items {
		if it.Kind() == volume.LeakedSession && named[it.ID] {
			sessions[it.session.ID] = true
		}
	}
	stays := func(d sessionDisk) bool { return !named[volume.LeakedDisk.ID(d.Name)] && !sessions[d.session.ID] }
	return slices.DeleteFunc(slices.Clone(items), func(it item) bool {
		switch {
		case named[it.ID]:
			return false
		case it.disk != nil:
			return stays(*it.disk)
		case it.lun != nil:
			return len(it.lun.disks) == 0 || slices.ContainsFunc(it.lun.disks, stays)
		}
		return true
	})
}

// checkAllRemovable returns the keys of the LUNs concerned.
func checkAllRemovable(going, all []item, named map[string]bool) (keys []claims.Key, _ error) {
	for _, it := range slices.Backward(going) { // so that the error names what was asked for
		err := checkRemovable(it, all, named)
		if err != nil {
			return nil, volume.Cannot("remove", it.ID, fmt.Errorf("%w; nothing was removed", err))
		}
		if it.lun != nil {
			keys = append(keys, it.lun.Keys()...)
		}
	}
	return volume.Unique(keys), nil
}

func checkRemovable(it item, all []item, named map[string]bool) error {
	if it.kept != nil || it.node == nil {
		return it.kept
	}
	// Without its record, iscsid could not take the session up again after a restart.
	for _, other := range all {
		if other.Kind() == volume.LeakedSession && !named[other.ID] && describes(*it.node, *other.session) {
			return volume.Errorf(volume.Busy, "%s rests on it, so name that too", other.ID)
		}
	}
	return nil
}

func (inv *Inventory) remove(ctx context.Context, it item) error {
	switch it.Kind() {
	case volume.LeakedMap:
		return inv.host.Maps.RemoveMap(ctx, *it.lun.mp) // the kernel refuses if it has been opened since the listing
	case volume.LeakedDisk:
		return inv.removeDisk(ctx, *it.disk)
	case volume.LeakedSession:
		if it.isOrphan {
			return inv.host.Inventory.RemoveForeignOrphan(ctx, it.session.ID)
		}
		return inv.removeSession(ctx, *it.session)
	default:
		return inv.host.Inventory.RemoveNodeRecord(*it.node)
	}
}

// removeDisk checks again, since the kernel would delete a disk that has come into use.
func (inv *Inventory) removeDisk(ctx context.Context, listed sessionDisk) error {
	disk, err := inv.host.Disks.Disk(listed.session, listed.LUN)
	if err != nil || disk == nil || disk.Instance != listed.Instance {
		return err
	}
	err = inv.checkIdle(ctx, &LUN{disks: []sessionDisk{{*disk, listed.session}}})
	if err != nil {
		return err
	}
	return inv.host.Disks.RemoveDisk(ctx, *disk)
}

func (inv *Inventory) removeSession(ctx context.Context, session host.Session) error {
	err := inv.sessions.LogoutGivenUp(ctx, session)
	if err != nil {
		return err
	}
	left, err := inv.host.Initiator.Sessions(session.Target)
	if slices.ContainsFunc(left, func(other host.Session) bool { return other.ID == session.ID }) {
		return volume.Errorf(volume.Busy, "it has just come into use")
	}
	return err
}
