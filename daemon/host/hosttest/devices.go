package hosttest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// Users implements driver.Machine.
func (p *Process) Users(ctx context.Context, devices []string) (users []string, _ error) {
	if err := sleep(ctx, commandTime); err != nil {
		return nil, err
	}
	p.look(func(f *Fake) {
		for _, device := range devices {
			users = append(users, f.holder(device, false))
			if d := f.disks[device]; d != nil && d.MapWWID != "" {
				device = f.maps[d.MapWWID].Device
			}
			if m := f.mapOf(device); m != nil {
				users = append(users, f.holder(m.Device, false), f.holder(f.top(m), false))
			}
		}
	})
	return slices.DeleteFunc(volume.Unique(users), func(user string) bool { return user == "" }), nil
}

// LoseWrites has the next flush report a write that failed before it.
func (f *Fake) LoseWrites() { f.do(func() { f.lostWrites = true }) }

// Flush implements driver.Machine. It waits for as long as the map holds I/O.
func (p *Process) Flush(ctx context.Context, device string) error {
	for {
		var held bool
		err := p.change(ctx, "Flush", func(f *Fake) error {
			_, _, err := f.behindDevice(device)
			m, g := f.mapOf(device), f.gateOf(device)
			if g != nil && !g.Failed {
				m = f.maps[g.wwid]
			}
			if err == nil && f.lostWrites {
				f.lostWrites = false
				return host.ErrEarlierWritesLost
			}
			held = err != nil && m != nil && m.Queueing || g != nil && (g.Suspended || len(g.below) > 0)
			return err
		})
		if !held {
			return err
		}
		if err := sleep(ctx, probeTime); err != nil {
			return err
		}
	}
}

// Unmount implements driver.Machine.
func (p *Process) Unmount(ctx context.Context, device string) error {
	return p.change(ctx, "Unmount", func(f *Fake) error {
		for directory, there := range f.mounts {
			if there[len(there)-1].Device == device {
				f.dropMount(directory)
			}
		}
		return nil
	})
}

// SetReadOnly implements driver.Machine.
func (p *Process) SetReadOnly(device string, on bool) error {
	return p.changeNow("SetReadOnly", func(f *Fake) error {
		if m := f.mapOf(device); m != nil {
			m.ReadOnly = on
		} else if g := f.gateOf(device); g != nil {
			g.ReadOnly = on
		} else if d := f.disks[device]; d != nil {
			d.ReadOnly = on
		}
		return nil
	})
}

// TriggerUdev implements driver.Machine. The fake's udev misses nothing.
func (p *Process) TriggerUdev(device string) error {
	return p.changeNow("TriggerUdev", func(f *Fake) error {
		if f.removalsLost {
			delete(f.unheard, device) // an idle udev now makes the entry that of the device which has the number
		}
		return nil
	})
}

// LinkPath implements driver.Machine.
func (*Process) LinkPath(name string) string { return "/dev/lund/" + volume.FileName(name) }

// Linked implements driver.Machine.
func (p *Process) Linked(name string) (device string) {
	p.look(func(f *Fake) {
		l, ok := f.links[name]
		if m := f.maps[l.wwid]; ok && l.top == host.MultipathMap && m != nil && m.linked && f.veils[l.wwid] == "" {
			device = m.Device
		}
		if g := f.gates[l.wwid]; ok && l.top == host.WriteBarrier && g != nil && g.linked {
			device = g.Device
		}
		for _, d := range f.disksOf[l.wwid] {
			if ok && l.top == host.PlainDisk && d.Settled {
				device = max(device, d.Name)
			}
		}
	})
	return device
}

// Link implements driver.Machine.
func (p *Process) Link(name, wwid string, top host.DeviceKind) error {
	return p.changeNow("Link", func(f *Fake) error {
		f.links[name] = link{wwid, top}
		return nil
	})
}

// Unlink implements driver.Machine.
func (p *Process) Unlink(name string) error {
	return p.changeNow("Unlink", func(f *Fake) error {
		delete(f.links, name)
		return nil
	})
}

// UdevEntry implements driver.Machine.
func (p *Process) UdevEntry(device string) (entry host.UdevEntry) {
	p.look(func(f *Fake) {
		if m := cmp.Or(f.unheard[device], f.mapOf(device)); m != nil {
			entry = host.UdevEntry{Number: device, Since: fmt.Sprint(m.Instance)}
		}
	})
	return entry
}

// UdevLags implements driver.Machine. The fake's udev holds up only the maps of the same WWID.
func (p *Process) UdevLags(device string) (lags bool) {
	p.look(func(f *Fake) {
		old, now := f.unheard[device], f.mapOf(device)
		lags = old != nil && now != nil && old.WWID == now.WWID
	})
	return lags
}

// HoldRemovals keeps udev busy, and from hearing of any later removal of a map. It hears of the earlier ones.
func (f *Fake) HoldRemovals(held bool) {
	f.do(func() {
		if f.unheard = nil; held {
			f.unheard = map[string]*mpMap{}
		}
	})
}

// LoseRemovals makes udev idle without its ever hearing of the removals that are held.
func (f *Fake) LoseRemovals() { f.do(func() { f.removalsLost = true }) }

// AwaitRemoval implements driver.Machine.
func (p *Process) AwaitRemoval(ctx context.Context, wwid string, entry host.UdevEntry, limit time.Duration) bool {
	var held bool
	p.look(func(f *Fake) {
		heard := entry != host.UdevEntry{} && f.unheard[entry.Number] == nil && f.maps[wwid] == nil
		held = f.unheard != nil && !f.removalsLost && !heard
	})
	if held {
		_ = sleep(ctx, limit)
	}
	return !held
}
