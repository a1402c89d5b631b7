package hosttest

import (
	"context"
	"slices"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// deviceState is who has the block devices open.
type deviceState struct {
	users map[string]string // by device
	kept  map[string]int    // by device, the calls of HoldOpen that are in force

	lostWrites bool
}

func (s *deviceState) reset() {
	s.users = map[string]string{}
	s.kept = map[string]int{}
}

// Use has someone open a device, or close it if user is "".
func (f *Fake) Use(device, user string) {
	f.do(func() {
		if user != "" {
			f.devices.users[device] = user
			return
		}
		delete(f.devices.users, device)
		f.finishDeferredRemoval(device)
	})
}

func (f *Fake) finishDeferredRemoval(device string) {
	if b := f.barrierOf(device); b != nil && b.deferred && !f.isOpen(device) {
		f.dropBarrier(b)
	}
	if m := f.mapOf(device); m != nil && m.Failed && !f.isOpen(device) {
		f.dropMap(m.WWID)
	}
}

// userOf names something that holds a device open, or "".
func (f *Fake) userOf(device string) string { return f.holder(device, true) }

func (f *Fake) isOpen(device string) bool {
	return f.userOf(device) != "" || f.devices.kept[device] > 0
}

// holder with opens unset also counts a bind of the device itself.
func (f *Fake) holder(device string, opens bool) string {
	for directory, there := range f.filesystems.mounts {
		if device != "" && slices.ContainsFunc(there, func(m host.Mounted) bool { return m.Device == device && (m.FS != "" || !opens) }) {
			return "mounted on " + directory
		}
	}
	if m := f.mapOf(device); opens && m != nil && f.top(m) != device {
		return "its write barrier"
	}
	return f.devices.users[device]
}

// behindDevice returns the disk that I/O to a device reaches, and the device as the kernel has it.
func (f *Fake) behindDevice(device string) (lun LUN, readOnly bool, err error) {
	if b := f.barrierOf(device); b != nil && !b.Failed {
		lun, _, err := f.behindDevice(f.maps.byWWID[b.wwid].Device)
		return LUN{WWID: lun.WWID, Size: b.Size}, b.ReadOnly, err
	}
	for _, d := range f.disks.byName {
		m := f.maps.byWWID[d.MapWWID]
		if _, lun, err := f.ask(d.Disk); err == nil && d.Name == device {
			return lun, d.ReadOnly, nil
		} else if err == nil && m != nil && m.Device == device && m.Paths[d.Name].Active {
			return LUN{WWID: lun.WWID, Size: m.Size}, m.ReadOnly, nil
		}
	}
	return LUN{}, false, volume.Errorf(volume.Failed, "input/output error")
}

// Users implements driver.Devices.
func (p *Process) Users(ctx context.Context, devices []string) (users []string, _ error) {
	if err := blocking.Sleep(ctx, commandTime); err != nil {
		return nil, err
	}
	p.look(func(f *Fake) {
		for _, device := range devices {
			users = append(users, f.holder(device, false))
			if d := f.disks.byName[device]; d != nil && d.MapWWID != "" {
				device = f.maps.byWWID[d.MapWWID].Device
			}
			if m := f.mapOf(device); m != nil {
				users = append(users, f.holder(m.Device, false), f.holder(f.top(m), false))
			}
		}
	})
	return slices.DeleteFunc(volume.Unique(users), func(user string) bool { return user == "" }), nil
}

// LoseWrites has the next flush report a write that failed before it.
func (f *Fake) LoseWrites() { f.do(func() { f.devices.lostWrites = true }) }

// Flush implements driver.Devices. It waits for as long as the map holds I/O.
func (p *Process) Flush(ctx context.Context, device string) error {
	for {
		var held bool
		err := p.change(ctx, "Flush", func(f *Fake) error {
			_, _, err := f.behindDevice(device)
			m, b := f.mapOf(device), f.barrierOf(device)
			if b != nil && !b.Failed {
				m = f.maps.byWWID[b.wwid]
			}
			if err == nil && f.devices.lostWrites {
				f.devices.lostWrites = false
				return host.ErrEarlierWritesLost
			}
			held = (err != nil && m != nil && m.Queueing) || (b != nil && (b.Suspended || len(b.below) > 0))
			return err
		})
		if !held {
			return err
		}
		if err := blocking.Sleep(ctx, probeTime); err != nil {
			return err
		}
	}
}

// Unmount implements driver.Devices.
func (p *Process) Unmount(ctx context.Context, device string) error {
	return p.change(ctx, "Unmount", func(f *Fake) error {
		for directory, there := range f.filesystems.mounts {
			if there[len(there)-1].Device == device {
				f.dropMount(directory)
			}
		}
		return nil
	})
}

// SetReadOnly implements driver.Devices.
func (p *Process) SetReadOnly(device string, on bool) error {
	return p.changeNow("SetReadOnly", func(f *Fake) error {
		if m := f.mapOf(device); m != nil {
			m.ReadOnly = on
		} else if b := f.barrierOf(device); b != nil {
			b.ReadOnly = on
		} else if d := f.disks.byName[device]; d != nil {
			d.ReadOnly = on
		}
		return nil
	})
}
