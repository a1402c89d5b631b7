package engine

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Adopt makes a volume of a device that was attached by hand. It is an attach that finds every
// step done, so it changes nothing under the device.
func (e *Engine) Adopt(ctx context.Context, a volume.Adoption) (volume.Status, error) {
	if err := volume.CheckName(a.Name); err != nil {
		return volume.Status{}, err
	}
	status, err := e.adopt(ctx, a)
	return status, naming("adopt "+volume.Quote(a.Device)+" as", a.Name, err)
}

func (e *Engine) adopt(ctx context.Context, a volume.Adoption) (volume.Status, error) {
	if _, err := e.checkRecord(a.Name); err != nil {
		return volume.Status{}, err
	}
	inv, err := e.takeInventory()
	if err != nil {
		return volume.Status{}, err
	}
	s := e.findStack(inv, a.Device)
	if s == nil {
		return volume.Status{}, volume.Errorf(volume.NotFound, "that is neither an iSCSI disk nor a multipath map of such disks; see lsblk --scsi and multipath -ll")
	}
	status, _ := e.Volume(a.Name)
	switch other := e.registry.holderOf(s.keys()...); {
	case other == a.Name && status.Adopted && status.State == volume.Attached:
		return status, nil
	case other == "", other == clearer, other == a.Name && (status.Adopted || status.State == volume.Dormant):
	default:
		return volume.Status{}, volume.Errorf(volume.Conflict, "it is already volume %s", volume.Quote(other))
	}
	spec, err := e.specOf(s)
	if err != nil {
		return volume.Status{}, err
	}
	spec.Name, spec.RideOut, spec.Persistent, spec.Labels = a.Name, a.RideOut, a.Persistent, a.Labels
	if err := spec.Check(); err != nil {
		return volume.Status{}, err
	}
	wait := volume.Wait{MinPaths: 1, Grace: e.Defaults().Wait.Grace, Timeout: a.Timeout}
	c := &attachCall{request: e.newRequest(ctx, spec, wait), clock: newClock(a.Timeout)}
	for _, d := range s.disks {
		c.adopted = append(c.adopted, d.session)
	}
	if s.mp == nil {
		looking, cancel := context.WithTimeout(ctx, a.Timeout)
		defer cancel()
		// No map can be put under a user.
		switch err := e.checkIdle(looking, s); {
		case volume.KindOf(err) == volume.Busy && len(s.disks) == 1:
			c.multipathd = false
		case volume.KindOf(err) == volume.Busy:
			return volume.Status{}, volume.Errorf(volume.Busy, "its %d paths need a multipath map, which cannot be made while %v", len(s.disks), err)
		case err != nil:
			return volume.Status{}, err
		}
	}
	if err := e.submit(ctx, a.Name, c, a.Timeout); err != nil {
		return volume.Status{}, err
	}
	return c.status, nil
}

func (e *Engine) findStack(inv inventory, name string) *stack {
	device := name
	if filepath.IsAbs(name) {
		device = e.host.DeviceAt(name)
	}
	wwid, _ := volume.ParseWWID(name)
	for _, s := range inv.stacks {
		names := s.diskNames()
		if s.mp != nil {
			names = append(names, s.mp.Device, s.mp.Name)
		}
		if len(s.disks) > 0 && (device != "" && slices.Contains(names, device) || wwid != "" && wwid == s.wwid) {
			return s
		}
	}
	return nil
}

// specOf returns the spec whose routes are the stack's sessions, no more and no fewer.
func (e *Engine) specOf(s *stack) (volume.Spec, error) {
	first := s.disks[0]
	spec := volume.Spec{Target: first.session.Target, LUN: first.LUN, WWID: first.WWID, ReadOnly: first.ReadOnly || s.mp != nil && s.mp.ReadOnly}
	var labels []string
	for i, d := range s.disks {
		chap, err := e.host.Credentials(d.session)
		switch {
		case err != nil:
			return spec, err
		case host.OwnIface(d.session.Iface):
			return spec, volume.Errorf(volume.Unsupported, "disk %s is on one of lund's own sessions; use attach, which takes it as it is", d.Name)
		case d.WWID == "" || d.WWID != s.wwid:
			return spec, volume.Errorf(volume.Unsupported, "disk %s has no WWID, or its map goes by another", d.Name)
		case !d.session.Portal.Address().IsValid() && d.session.Current == "":
			return spec, volume.Errorf(volume.Unreachable, "its session to %s is down, so the address is unknown", d.session.Portal)
		case i > 0 && chap != spec.CHAP:
			return spec, volume.Errorf(volume.Unsupported, "its sessions have different credentials, and a volume has one set")
		case e.settings.Load().Replace(d.session.Portal) != d.session.Portal:
			return spec, volume.Errorf(volume.Unsupported, "portal_replacements moves its portal %s", d.session.Portal)
		case volume.SameTarget(d.session.Target, spec.Target) && d.LUN == spec.LUN:
			spec.Portals = append(spec.Portals, d.session.Portal)
		default:
			spec.ExtraPaths = append(spec.ExtraPaths, volume.ExtraPath{Portal: d.session.Portal, Target: d.session.Target, LUN: d.LUN})
		}
		spec.CHAP, labels = chap, append(labels, d.session.Iface)
	}
	if s.mixed() {
		return spec, volume.Errorf(volume.Unsupported, "its map has paths that are not iSCSI")
	}
	spec.Portals, spec.ExtraPaths = volume.Unique(spec.Portals), volume.Unique(spec.ExtraPaths)
	// With its ifaces, lund logs in again the way that it was. They fit only if each reaches every portal.
	bound, named := spec, spec
	bound.Interfaces, named.InitiatorName = volume.Unique(labels), first.session.Initiator
	candidates := []volume.Spec{bound, spec, named}
	if slices.Equal(bound.Interfaces, []string{"default"}) {
		candidates = candidates[1:]
	}
	if i := slices.IndexFunc(candidates, s.coveredBy); i >= 0 {
		return candidates[i], nil
	}
	return spec, volume.Errorf(volume.Unsupported, "its sessions are neither one to each portal nor one from each iface to each portal, under one initiator name")
}

// coveredBy reports whether each of a spec's routes would borrow another of the stack's sessions.
func (s *stack) coveredBy(spec volume.Spec) bool {
	taken := map[int]bool{}
	for _, p := range spec.Paths() {
		for _, iface := range interfacesOf(spec) {
			route := records.Path{Portal: p.Portal, Address: p.Portal.Address(), Target: p.Target, Interface: iface}
			i := slices.IndexFunc(s.disks, func(d sessionDisk) bool {
				return d.LUN == p.LUN && route.MayBorrow(d.session, spec)
			})
			if i < 0 || taken[i] {
				return false
			}
			taken[i] = true
		}
	}
	return len(taken) == len(s.disks)
}
