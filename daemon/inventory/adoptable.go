package inventory

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// Adoptable lists the iSCSI disks on sessions that lund did not make, and says what an adoption would make of each. It changes nothing.
func (inv *Inventory) Adoptable(ctx context.Context, timeout time.Duration) ([]volume.Adoptable, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	all, err := inv.list()
	if err != nil {
		return nil, err
	}
	nodes, err := inv.host.Inventory.NodeRecords()
	if err != nil {
		return nil, err
	}
	var found []volume.Adoptable
	for _, l := range all.luns {
		isForeign := slices.ContainsFunc(l.disks, func(d sessionDisk) bool { return !host.OwnIface(d.session.Iface) })
		if !isForeign {
			continue
		}
		row, err := inv.describeAdoption(ctx, l)
		if err != nil {
			return nil, err
		}
		row.BootTargets = l.bootTargets(nodes)
		found = append(found, row)
	}
	slices.SortStableFunc(found, func(a, b volume.Adoptable) int {
		return cmp.Or(cmp.Compare(a.Target, b.Target), cmp.Compare(a.LUN, b.LUN))
	})
	return found, ctx.Err()
}

func (l *LUN) bootTargets(nodes []host.NodeRecord) (targets []string) {
	for _, d := range l.disks {
		logsInAtBoot := func(node host.NodeRecord) bool {
			return node.AtBoot && volume.SameTarget(node.Target, d.session.Target)
		}
		if slices.ContainsFunc(nodes, logsInAtBoot) {
			targets = append(targets, d.session.Target)
		}
	}
	return volume.Unique(targets)
}

func (inv *Inventory) describeAdoption(ctx context.Context, l *LUN) (volume.Adoptable, error) {
	first := l.disks[0]
	row := volume.Adoptable{Name: l.wwid, Device: l.device(), WWID: l.wwid, Target: first.session.Target, LUN: first.LUN, Paths: len(l.disks)}
	owner, isClaimed := inv.claims.OwnerOf(l.Keys()...)
	if isClaimed && owner.Operation == "" {
		row.Name, row.IsVolume = owner.Name, true
		return row, nil
	}
	if l.mp != nil {
		row.Name = l.mp.Name
	}
	inUse := inv.checkIdle(ctx, l)
	if inUse != nil && volume.KindOf(inUse) != volume.Busy {
		return row, inUse
	}
	row.InUse = inUse != nil
	spec, err := inv.AdoptedSpec(ctx, l, volume.Adoption{Name: row.Name})
	if err == nil {
		_, err = inv.MayHaveMap(ctx, l)
	}
	if err != nil {
		row.Refusal = err.Error()
	}
	// A physical volume that is still empty is in use too, since its group would not be activated without it.
	row.ActivateLVM, row.InUse = spec.Layers.ActivateLVM, row.InUse || spec.Layers.ActivateLVM
	return row, nil
}
