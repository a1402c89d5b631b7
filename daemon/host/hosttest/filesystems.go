package hosttest

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// FormatTime is how long the fake's mkfs takes.
const FormatTime = 3 * time.Second

// FixedOption is the mount option that a mounted filesystem cannot take on.
const FixedOption = "data=journal"

// SetContent puts something on the disk with this WWID. A disk starts blank.
func (f *Fake) SetContent(wwid string, content host.Content) {
	f.do(func() { f.contents[wwid] = content })
}

// Content returns what a disk holds.
func (f *Fake) Content(wwid string) (content host.Content) {
	f.do(func() { content = f.content(wwid) })
	return content
}

func (f *Fake) content(wwid string) host.Content {
	if content, ok := f.contents[wwid]; ok {
		return content
	}
	return host.Content{Blank: true}
}

// FailNextFormat has the next mkfs run before, and then fail.
func (f *Fake) FailNextFormat(before func()) { f.do(func() { f.failFormat = before }) }

// Occupy has someone work in a directory, or leave it.
func (f *Fake) Occupy(directory string, on bool) { f.do(func() { f.occupied[directory] = on }) }

// AdminMount mounts something else on a directory.
func (f *Fake) AdminMount(directory string) {
	f.do(func() { f.addMount(host.Mounted{Directory: directory, FS: "tmpfs", Source: "tmpfs"}) })
}

// AdminUnmount removes the visible mount from a directory.
func (f *Fake) AdminUnmount(directory string) { f.do(func() { f.dropMount(directory) }) }

// KillFilesystem has the filesystem on a device give up, as after a failed write.
func (f *Fake) KillFilesystem(device string) { f.do(func() { f.deadFS[device] = true }) }

func (f *Fake) addMount(m host.Mounted) {
	f.serial++
	m.ID = f.serial
	f.mounts[m.Directory] = append(f.mounts[m.Directory], m)
	f.emit(host.Event{Kind: host.MountChanged, Directory: m.Directory})
}

func (f *Fake) dropMount(directory string) {
	there := f.mounts[directory]
	if len(there) == 0 {
		return
	}
	if f.mounts[directory] = there[:len(there)-1]; len(there) == 1 {
		delete(f.mounts, directory)
	}
	device := there[len(there)-1].Device
	if !f.hasFilesystemMount(device) {
		f.markUnmounted(device)
	}
	if f.userOf(device) == "" {
		delete(f.deadFS, device)
		f.reapDeadMap(device)
	}
	f.emit(host.Event{Kind: host.MountChanged, Directory: directory})
}

// userOf names something that holds a device open, or "".
func (f *Fake) userOf(device string) string { return f.holder(device, true) }

func (f *Fake) isOpen(device string) bool { return f.userOf(device) != "" || f.kept[device] > 0 }

// holder with opens unset also counts a bind of the device itself.
func (f *Fake) holder(device string, opens bool) string {
	for directory, there := range f.mounts {
		if device != "" && slices.ContainsFunc(there, func(m host.Mounted) bool { return m.Device == device && (m.FS != "" || !opens) }) {
			return "mounted on " + directory
		}
	}
	if m := f.mapOf(device); opens && m != nil && f.top(m) != device {
		return "its gate"
	}
	return f.users[device]
}

// behindDevice returns the disk that I/O to a device reaches, and the device as the kernel has it.
func (f *Fake) behindDevice(device string) (lun LUN, readOnly bool, err error) {
	if g := f.gateOf(device); g != nil && !g.Failed {
		lun, _, err := f.behindDevice(f.maps[g.wwid].Device)
		return LUN{WWID: lun.WWID, Size: g.Size}, g.ReadOnly, err
	}
	for _, d := range f.disks {
		m := f.maps[d.MapWWID]
		if _, lun, err := f.ask(d.Disk); err == nil && d.Name == device {
			return lun, d.ReadOnly, nil
		} else if err == nil && m != nil && m.Device == device && m.Paths[d.Name].Active {
			return LUN{WWID: lun.WWID, Size: m.Size}, m.ReadOnly, nil
		}
	}
	return LUN{}, false, volume.Errorf(volume.Failed, "input/output error")
}

// onDevice is a change that needs I/O.
func (p *Process) onDevice(ctx context.Context, name, device string, do func(f *Fake, lun LUN, readOnly bool) error) error {
	return p.change(ctx, name, func(f *Fake) error {
		lun, readOnly, err := f.behindDevice(device)
		if err != nil {
			return err
		}
		return do(f, lun, readOnly)
	})
}

// MountsAt implements driver.Machine.
func (p *Process) MountsAt(directory string) (there []host.Mounted, _ error) {
	p.look(func(f *Fake) { there = slices.Clone(f.mounts[directory]) })
	return there, nil
}

// CheckMountPoint implements driver.Machine. Every path will do.
func (*Process) CheckMountPoint(context.Context, volume.Mount) error { return nil }

// CheckOptions implements driver.Machine. It knows every option but one.
func (*Process) CheckOptions(_ string, mount volume.Mount) error {
	if slices.Contains(mount.Options, "nonsense") {
		return volume.Errorf(volume.InvalidArgs, "unknown option")
	}
	return nil
}

// HoldOpen implements driver.Machine.
func (p *Process) HoldOpen(ctx context.Context, device string) (release func(), _ error) {
	err := p.change(ctx, "HoldOpen", func(f *Fake) error {
		kept := f.kept // a reboot starts a new one
		kept[device]++
		release = func() { f.do(func() { kept[device]--; f.reapDeadMap(device) }) }
		return nil
	})
	return release, err
}

// Inspect implements driver.Machine.
func (p *Process) Inspect(ctx context.Context, device string) (content host.Content, _ error) {
	err := p.onDevice(ctx, "Inspect", device, func(f *Fake, lun LUN, _ bool) error {
		content = f.content(lun.WWID)
		return nil
	})
	return content, err
}

// Format implements driver.Machine. A process that dies takes its mkfs with it.
func (p *Process) Format(ctx context.Context, device, fs, uuid string, _ bool) error {
	if err := p.onDevice(ctx, "Format", device, func(f *Fake, lun LUN, readOnly bool) error {
		if old := f.content(lun.WWID); !old.Blank && !old.Unfinished || readOnly {
			f.harmed("formatted %s, which held %+v", lun.WWID, old)
		}
		f.contents[lun.WWID] = host.Content{Unfinished: true, Other: "half a filesystem"}
		return nil
	}); err != nil {
		return err
	}
	if err := sleep(ctx, FormatTime); err != nil {
		return err
	}
	var fail func()
	if p.look(func(f *Fake) { fail, f.failFormat = f.failFormat, nil }); fail != nil {
		fail()
		return volume.Errorf(volume.Failed, "mkfs failed")
	}
	return p.onDevice(ctx, "Format's end", device, func(f *Fake, lun LUN, _ bool) error {
		f.contents[lun.WWID] = host.Content{FS: fs, UUID: uuid, Size: lun.Size}
		return nil
	})
}

// Fsck implements driver.Machine.
func (p *Process) Fsck(ctx context.Context, device, fs string) error {
	return p.onDevice(ctx, "Fsck", device, func(f *Fake, lun LUN, readOnly bool) error {
		if fs == volume.Ext4 && !f.writableHere(device) {
			f.marks.mounted[lun.WWID] = false // e2fsck replays the journal
		}
		if readOnly {
			f.harmed("ran fsck on read-only %s", device)
		}
		return nil
	})
}

// Mount implements driver.Machine.
func (p *Process) Mount(ctx context.Context, device, fs string, mount volume.Mount) error {
	return p.onDevice(ctx, "Mount", device, func(f *Fake, lun LUN, readOnly bool) error {
		if len(f.mounts[mount.Directory]) > 0 {
			f.harmed("mounted over a mount on %s", mount.Directory)
		}
		if readOnly && !mount.IsReadOnly() || fs != "" && f.content(lun.WWID).FS != fs {
			return volume.Errorf(volume.Failed, "the kernel refused the filesystem")
		}
		if fs != "" && !readOnly {
			f.markMounted(device, lun.WWID)
		}
		f.addMount(host.Mounted{Directory: mount.Directory, Device: device, FS: fs, Source: device, ReadOnly: mount.IsReadOnly()})
		return nil
	})
}

// Reconfigure implements driver.Machine. It can change every option but one.
func (p *Process) Reconfigure(ctx context.Context, _ host.Mounted, options, givenBefore []string) error {
	return p.change(ctx, "Reconfigure", func(*Fake) error {
		if slices.Contains(options, FixedOption) && !slices.Contains(givenBefore, FixedOption) {
			return volume.Errorf(volume.Conflict, "%s cannot change", FixedOption)
		}
		return nil
	})
}

// SetMountFlags implements driver.Machine. It only counts.
func (p *Process) SetMountFlags(ctx context.Context, _ host.Mounted, _ []string) error {
	return p.change(ctx, "SetMountFlags", func(*Fake) error { return nil })
}

// FollowLinks implements driver.Machine. Whatever is in /dev is a device, and /link leads to the root directory.
func (*Process) FollowLinks(_ context.Context, path string) (host.Destination, error) {
	return host.Destination{Path: strings.TrimPrefix(path, "/link"), BlockDevice: volume.Within(path, "/dev")}, nil
}

// UnmountAt implements driver.Machine.
func (p *Process) UnmountAt(ctx context.Context, directory string, lazy bool) error {
	return p.change(ctx, "UnmountAt", func(f *Fake) error {
		if there := f.mounts[directory]; len(there) > 0 && there[len(there)-1].FS == "tmpfs" {
			f.harmed("unmounted the administrator's %s", directory)
		}
		if f.occupied[directory] && !lazy {
			return volume.Errorf(volume.Busy, "it is in use by a shell")
		}
		f.dropMount(directory)
		return nil
	})
}

// FailureOf implements driver.Machine. Like ext4, the fake keeps quiet unless it is asked thoroughly.
func (p *Process) FailureOf(ctx context.Context, m host.Mounted, thorough bool) (reason string, _ error) {
	err := sleep(ctx, commandTime)
	p.look(func(f *Fake) {
		if f.deadFS[m.Device] && thorough {
			reason = "the filesystem has shut down"
		}
	})
	return reason, err
}

// Grow implements driver.Machine.
func (p *Process) Grow(ctx context.Context, m host.Mounted) error {
	return p.onDevice(ctx, "Grow", m.Device, func(f *Fake, lun LUN, _ bool) error {
		content := f.content(lun.WWID)
		content.Size = lun.Size
		f.contents[lun.WWID] = content
		return nil
	})
}
