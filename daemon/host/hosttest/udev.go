package hosttest

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// udevState is udev's backlog, and the links in /dev/lund.
type udevState struct {
	links map[string]link // by volume

	unheard      map[string]*mpMap // by device, the removed maps that udev still knows; nil while it keeps up
	removalsLost bool
}

func (s *udevState) reset() { s.links = map[string]link{} }

type link struct {
	wwid string
	top  host.DeviceKind
}

// TriggerUdev implements driver.Links. The fake's udev misses nothing.
func (p *Process) TriggerUdev(device string) error {
	return p.changeNow("TriggerUdev", func(f *Fake) error {
		if f.udev.removalsLost {
			delete(f.udev.unheard, device) // an idle udev now makes the entry that of the device which has the number
		}
		return nil
	})
}

// UdevIsBusy implements driver.Links.
func (p *Process) UdevIsBusy() (busy bool) {
	p.look(func(f *Fake) { busy = f.udev.unheard != nil && !f.udev.removalsLost })
	return busy
}

// LinkPath implements driver.Links.
func (*Process) LinkPath(name string) string { return "/dev/lund/" + volume.FileName(name) }

// Linked implements driver.Links.
func (p *Process) Linked(name string) (device string) {
	p.look(func(f *Fake) {
		l, ok := f.udev.links[name]
		if m := f.maps.byWWID[l.wwid]; ok && l.top == host.MultipathMap && m != nil && m.linked && f.barriers.hiddenMaps[l.wwid] == "" {
			device = m.Device
		}
		if b := f.barriers.byWWID[l.wwid]; ok && l.top == host.WriteBarrier && b != nil && b.linked {
			device = b.Device
		}
		for _, d := range f.disks.byWWID[l.wwid] {
			if ok && l.top == host.PlainDisk && d.Settled {
				device = max(device, d.Name)
			}
		}
	})
	return device
}

// Link implements driver.Links.
func (p *Process) Link(name, wwid string, top host.DeviceKind) error {
	return p.changeNow("Link", func(f *Fake) error {
		f.udev.links[name] = link{wwid, top}
		return nil
	})
}

// Unlink implements driver.Links.
func (p *Process) Unlink(name string) error {
	return p.changeNow("Unlink", func(f *Fake) error {
		delete(f.udev.links, name)
		return nil
	})
}

// UdevEntry implements driver.Links.
func (p *Process) UdevEntry(device string) (entry host.UdevEntry) {
	p.look(func(f *Fake) {
		if m := cmp.Or(f.udev.unheard[device], f.mapOf(device)); m != nil {
			entry = host.UdevEntry{Number: device, Since: fmt.Sprint(m.Instance)}
		}
	})
	return entry
}

// UdevLags implements driver.Links. The fake's udev holds up only the maps of the same WWID.
func (p *Process) UdevLags(device string) (lags bool) {
	p.look(func(f *Fake) {
		old, now := f.udev.unheard[device], f.mapOf(device)
		lags = old != nil && now != nil && old.WWID == now.WWID
	})
	return lags
}

// HoldRemovals keeps udev busy, and from hearing of any later removal of a map. It hears of the earlier ones.
func (f *Fake) HoldRemovals(held bool) {
	f.do(func() {
		f.udev.unheard = nil
		if held {
			f.udev.unheard = map[string]*mpMap{}
		}
	})
}

// LoseRemovals makes udev idle without its ever hearing of the removals that are held.
func (f *Fake) LoseRemovals() { f.do(func() { f.udev.removalsLost = true }) }

// AwaitRemoval implements driver.Links.
func (p *Process) AwaitRemoval(ctx context.Context, wwid string, entry host.UdevEntry, limit time.Duration) bool {
	var held bool
	p.look(func(f *Fake) {
		heard := entry != host.UdevEntry{} && f.udev.unheard[entry.Number] == nil && f.maps.byWWID[wwid] == nil
		held = f.udev.unheard != nil && !f.udev.removalsLost && !heard
	})
	if held {
		_ = blocking.Sleep(ctx, limit)
	}
	return !held
}
