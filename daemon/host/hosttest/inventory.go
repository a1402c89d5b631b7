package hosttest

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// AdminRecord is an administrator making a node record.
func (f *Fake) AdminRecord(target string, portal volume.Portal) {
	f.do(func() {
		f.sessions.nodes = append(f.sessions.nodes, host.NodeRecord{Target: target, Portal: portal, Iface: "default", Path: target + "/" + portal.String()})
	})
}

// AdminGivesUp makes it no harm to log out of the administrator's sessions.
func (f *Fake) AdminGivesUp() { f.do(func() { f.sessions.givenUp = true }) }

// AddTape gives a session a device that is no disk.
func (f *Fake) AddTape(session int) { f.do(func() { f.sessions.byID[session].tape = true }) }

// Claim has the kernel use a disk, with no process or mount to show for it.
func (f *Fake) Claim(name string) { f.do(func() { f.disks.byName[name].claimed = true }) }

// DisksOf implements driver.Inventory.
func (p *Process) DisksOf(s host.Session) (disks []host.Disk, others bool, _ error) {
	p.look(func(f *Fake) {
		others = f.sessions.byID[s.ID] != nil && f.sessions.byID[s.ID].tape
		for _, d := range f.disks.byName {
			if d.Session == s.ID {
				disks = append(disks, d.Disk)
			}
		}
	})
	slices.SortFunc(disks, func(a, b host.Disk) int { return cmp.Compare(a.LUN, b.LUN) })
	return disks, others, nil
}

// AllMaps implements driver.Inventory.
func (p *Process) AllMaps() (all []host.Map, _ error) {
	var wwids []string
	p.look(func(f *Fake) { wwids = slices.Collect(maps.Keys(f.maps.byWWID)) })
	for _, wwid := range wwids {
		if m, _ := p.Map(wwid); m != nil {
			all = append(all, *m)
		}
	}
	return all, nil
}

// AdminQueues is the administrator's no_path_retry for a map.
func (f *Fake) AdminQueues(wwid string, d volume.RideOut) {
	f.do(func() { f.maps.byWWID[wwid].adminRideOut = d })
}

// ConfiguredRideOut implements driver.Inventory.
func (p *Process) ConfiguredRideOut(_ context.Context, m host.Map) (d volume.RideOut, _ error) {
	p.look(func(f *Fake) { d = f.maps.byWWID[m.WWID].adminRideOut })
	return d, nil
}

// DeviceAt implements driver.Inventory.
func (p *Process) DeviceAt(path string) (device string) {
	p.look(func(f *Fake) {
		if name := strings.TrimPrefix(path, "/dev/"); f.disks.byName[name] != nil || f.mapOf(name) != nil {
			device = name
		}
	})
	return device
}

// Claimed implements driver.Inventory.
func (p *Process) Claimed(_ context.Context, device string) (yes bool, _ error) {
	p.look(func(f *Fake) {
		d := f.disks.byName[device]
		yes = d != nil && (d.claimed || d.MapWWID != "")
	})
	return yes, nil
}

// Credentials implements driver.Inventory.
func (p *Process) Credentials(s host.Session) (chap volume.CHAP, _ error) {
	p.look(func(f *Fake) {
		if live := f.sessions.byID[s.ID]; live != nil {
			chap = live.chap
		}
	})
	return chap, nil
}

// NodeRecords implements driver.Inventory.
func (p *Process) NodeRecords() (records []host.NodeRecord, _ error) {
	p.look(func(f *Fake) { records = slices.Clone(f.sessions.nodes) })
	return records, nil
}

// RemoveNodeRecord implements driver.Inventory.
func (p *Process) RemoveNodeRecord(record host.NodeRecord) error {
	return p.changeNow("RemoveNodeRecord", func(f *Fake) error {
		f.sessions.nodes = slices.DeleteFunc(f.sessions.nodes, func(other host.NodeRecord) bool { return other == record })
		return nil
	})
}

// AddFibreChannelPath gives a map a path that is on no session.
func (f *Fake) AddFibreChannelPath(wwid string) {
	f.do(func() { f.maps.byWWID[wwid].Paths["sdfc"] = host.MapPath{Active: true} })
}

// ForeignOrphans implements driver.Inventory. This iscsid leaves none.
func (*Process) ForeignOrphans() ([]host.Session, error) { return nil, nil }

// RemoveForeignOrphan implements driver.Inventory.
func (*Process) RemoveForeignOrphan(context.Context, int) error { return nil }
