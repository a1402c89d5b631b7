package inventory

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Find returns the LUN that a path, a kernel name, a map's name or a WWID stands for.
func (inv *Inventory) Find(name string) (*LUN, error) {
	all, err := inv.list()
	if err != nil {
		return nil, err
	}
	device := name
	if filepath.IsAbs(name) {
		device = inv.host.Inventory.DeviceAt(name)
	}
	wwid, _ := volume.ParseWWID(name)
	for _, l := range all.luns {
		names := l.diskNames()
		if l.mp != nil {
			names = append(names, l.mp.Device, l.mp.Name)
		}
		matches := (device != "" && slices.Contains(names, device)) || (wwid != "" && wwid == l.wwid)
		if matches && len(l.disks) > 0 {
			return l, nil
		}
	}
	return nil, volume.Errorf(volume.NotFound, "that is neither an iSCSI disk nor a multipath map of such disks; see lsblk --scsi and multipath -ll")
}

// FindUnadopted returns the device's LUN, or nil if that has been adopted under this name already.
// status is that of the volume with this name, and zero if there is none.
func (inv *Inventory) FindUnadopted(a volume.Adoption, status volume.Status) (*LUN, error) {
	found, err := inv.Find(a.Device)
	if err != nil {
		return nil, err
	}
	owner, isClaimed := inv.claims.OwnerOf(found.Keys()...)
	isVolume := isClaimed && owner.Operation == ""
	switch {
	case !isVolume && status.State == volume.Attached:
		return nil, volume.Errorf(volume.Conflict, "that is the name of another disk, %s", status.WWID)
	case !isVolume:
		return found, nil
	case owner.Name == a.Name && status.Adopted && status.State == volume.Attached:
		return nil, nil
	case owner.Name != a.Name || (!status.Adopted && status.State != volume.Dormant):
		return nil, volume.Errorf(volume.Conflict, "it is already volume %s", volume.Quote(owner.Name))
	}
	return found, nil
}

// MayHaveMap reports whether an adoption may give the LUN a multipath map. None can be put under a user.
func (inv *Inventory) MayHaveMap(ctx context.Context, l *LUN) (bool, error) {
	if l.mp != nil {
		return true, nil
	}
	err := inv.checkIdle(ctx, l)
	switch {
	case volume.KindOf(err) != volume.Busy:
		return err == nil, err
	case len(l.disks) > 1:
		return false, volume.Errorf(volume.Busy, "its %d paths need a multipath map, which cannot be made while %v", len(l.disks), err)
	}
	return false, nil
}

// AdoptedSpec returns the spec of the volume that an adoption makes of a LUN.
func (inv *Inventory) AdoptedSpec(ctx context.Context, l *LUN, a volume.Adoption) (volume.Spec, error) {
	settings := inv.settings()
	spec, err := inv.specOf(l, settings)
	if err != nil {
		return spec, err
	}
	spec.Name, spec.Persistent, spec.Labels = a.Name, a.Persistent, a.Labels
	spec.Layers.ActivateLVM, err = inv.host.LVM.InActiveGroup(ctx, l.device())
	if err != nil {
		return spec, err
	}
	if a.RideOut != nil {
		spec.RideOut = *a.RideOut
		return spec, spec.Check()
	}
	// The time for which the device queues I/O is shortened only if the caller asks for that.
	current, err := inv.rideOutOf(ctx, l)
	spec.RideOut = max(current, settings.Defaults.RideOut)
	return spec, cmp.Or(err, spec.Check())
}

// device is the one that the LUN's users have.
func (l *LUN) device() string {
	if l.mp != nil {
		return l.mp.Device
	}
	return l.disks[0].Name
}

// rideOutOf returns how long the LUN's I/O is queued now if no path works.
func (inv *Inventory) rideOutOf(ctx context.Context, l *LUN) (longest volume.RideOut, err error) {
	if l.mp != nil {
		longest, err = inv.host.Inventory.ConfiguredRideOut(ctx, *l.mp)
		if err != nil {
			return 0, err
		}
	}
	// A session queues I/O too, also under a map.
	for _, d := range l.disks {
		longest = max(longest, d.session.RecoveryTimeout)
	}
	return longest, nil
}

// specOf returns the spec whose paths are the LUN's sessions, no more and no fewer.
func (inv *Inventory) specOf(l *LUN, settings volume.Settings) (volume.Spec, error) {
	first := l.disks[0]
	spec := volume.Spec{Target: first.session.Target, LUN: first.LUN, WWID: first.WWID}
	spec.ReadOnly = first.ReadOnly || (l.mp != nil && l.mp.ReadOnly)
	for i, d := range l.disks {
		chap, err := inv.host.Inventory.Credentials(d.session)
		err = cmp.Or(err, l.checkAdoptable(d, settings))
		switch {
		case err != nil:
			return spec, err
		case i > 0 && chap != spec.CHAP:
			return spec, volume.Errorf(volume.Unsupported, "its sessions have different credentials, and a volume has one set")
		case volume.SameTarget(d.session.Target, spec.Target) && d.LUN == spec.LUN:
			spec.Portals = append(spec.Portals, d.session.Portal)
		default:
			spec.ExtraPaths = append(spec.ExtraPaths, volume.ExtraPath{Portal: d.session.Portal, Target: d.session.Target, LUN: d.LUN})
		}
		spec.CHAP = chap
	}
	if l.hasOtherTransport() {
		return spec, volume.Errorf(volume.Unsupported, "its map has paths that are not iSCSI")
	}
	spec.Portals, spec.ExtraPaths = volume.Unique(spec.Portals), volume.Unique(spec.ExtraPaths)
	return l.withInitiator(spec)
}

func (l *LUN) checkAdoptable(d sessionDisk, settings volume.Settings) error {
	portal := d.session.Portal
	switch {
	case host.OwnIface(d.session.Iface):
		return volume.Errorf(volume.Unsupported, "disk %s is on one of lund's own sessions; use attach, which takes it as it is", d.Name)
	case d.WWID == "" || d.WWID != l.wwid:
		return volume.Errorf(volume.Unsupported, "disk %s has no WWID, or its map goes by another", d.Name)
	case !portal.Address().IsValid() && d.session.Current == "":
		return volume.Errorf(volume.Unreachable, "its session to %s is down, so the address is unknown", portal)
	case settings.Replace(portal) != portal:
		return volume.Errorf(volume.Unsupported, "portal_replacements moves its portal %s", portal)
	}
	return nil
}

// withInitiator adds the ifaces or the initiator name that the sessions need. With its ifaces, lund logs in
// again the way that it was. They fit only if each reaches every portal.
func (l *LUN) withInitiator(spec volume.Spec) (volume.Spec, error) {
	bound, named := spec, spec
	for _, d := range l.disks {
		bound.Interfaces = append(bound.Interfaces, d.session.Iface)
	}
	bound.Interfaces, named.InitiatorName = volume.Unique(bound.Interfaces), l.disks[0].session.Initiator
	candidates := []volume.Spec{bound, spec, named}
	if slices.Equal(bound.Interfaces, []string{"default"}) {
		candidates = candidates[1:]
	}
	i := slices.IndexFunc(candidates, l.coveredBy)
	if i < 0 {
		return spec, volume.Errorf(volume.Unsupported,
			"its sessions are neither one to each portal nor one from each iface to each portal, under one initiator name")
	}
	return candidates[i], nil
}

// coveredBy reports whether each of a spec's paths would borrow another of the LUN's sessions.
func (l *LUN) coveredBy(spec volume.Spec) bool {
	taken := map[int]bool{}
	for _, p := range spec.Paths() {
		for _, from := range spec.SessionInterfaces() {
			path := records.Path{Portal: p.Portal, Address: p.Portal.Address(), Target: p.Target, Interface: from}
			i := slices.IndexFunc(l.disks, func(d sessionDisk) bool { return d.LUN == p.LUN && path.MayBorrow(d.session, spec) })
			if i < 0 || taken[i] {
				return false
			}
			taken[i] = true
		}
	}
	return len(taken) == len(l.disks)
}
