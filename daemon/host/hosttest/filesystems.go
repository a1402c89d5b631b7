package hosttest

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

// filesystemState is the mount table, and the filesystems on the disks.
type filesystemState struct {
	mounts   map[string][]host.Mounted // by directory
	occupied map[string]bool           // by directory
	failed   map[string]bool           // by device
	writable map[string]string         // by device, the WWID of each filesystem that is mounted writable

	contents   array.Contents
	marks      *array.Marks // one for all the machines on an array
	failFormat func()
}

func (s *filesystemState) reset() {
	s.mounts = map[string][]host.Mounted{}
	s.occupied = map[string]bool{}
	s.failed = map[string]bool{}
	s.writable = map[string]string{}
}

// FormatTime is how long the fake's mkfs takes.
const FormatTime = 3 * time.Second

// FixedOption is the mount option that a mounted filesystem cannot take on.
const FixedOption = "data=journal"

// SetContent puts something on the disk with this WWID. A disk starts blank.
func (f *Fake) SetContent(wwid string, content host.Content) {
	f.do(func() { f.filesystems.contents[wwid] = content })
}

// Content returns what a disk holds.
func (f *Fake) Content(wwid string) (content host.Content) {
	f.do(func() { content = f.filesystems.contents.Of(wwid) })
	return content
}

// FailNextFormat has the next mkfs run before, and then fail.
func (f *Fake) FailNextFormat(before func()) { f.do(func() { f.filesystems.failFormat = before }) }

// Occupy has someone work in a directory, or leave it.
func (f *Fake) Occupy(directory string, on bool) {
	f.do(func() { f.filesystems.occupied[directory] = on })
}

// AdminMount mounts a block device on a directory, or a tmpfs if device is empty.
func (f *Fake) AdminMount(device, directory string) {
	f.do(func() {
		f.addMount(host.Mounted{Directory: directory, Device: device, FS: "tmpfs", Source: cmp.Or(device, "tmpfs")})
	})
}

// AdminUnmount removes the visible mount from a directory.
func (f *Fake) AdminUnmount(directory string) { f.do(func() { f.dropMount(directory) }) }

// FailFilesystem has the filesystem on a device give up, as after a failed write.
func (f *Fake) FailFilesystem(device string) { f.do(func() { f.filesystems.failed[device] = true }) }

func (f *Fake) addMount(m host.Mounted) {
	f.instance++
	m.ID = f.instance
	f.filesystems.mounts[m.Directory] = append(f.filesystems.mounts[m.Directory], m)
	f.emit(host.Event{Kind: host.MountChanged, Directory: m.Directory})
}

func (f *Fake) dropMount(directory string) {
	there := f.filesystems.mounts[directory]
	if len(there) == 0 {
		return
	}
	f.filesystems.mounts[directory] = there[:len(there)-1]
	if len(there) == 1 {
		delete(f.filesystems.mounts, directory)
	}
	device := there[len(there)-1].Device
	if !f.hasFilesystemMount(device) {
		f.markUnmounted(device)
	}
	if f.userOf(device) == "" {
		delete(f.filesystems.failed, device)
		f.finishDeferredRemoval(device)
	}
	f.emit(host.Event{Kind: host.MountChanged, Directory: directory})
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

// MountsAt implements driver.Mounter.
func (p *Process) MountsAt(directory string) (there []host.Mounted, _ error) {
	p.look(func(f *Fake) { there = slices.Clone(f.filesystems.mounts[directory]) })
	return there, nil
}

// CheckMountPoint implements driver.Mounter. Every path will do.
func (*Process) CheckMountPoint(context.Context, volume.Mount) error { return nil }

// CheckOptions implements driver.Mounter. It knows every option but one.
func (*Process) CheckOptions(_ string, mount volume.Mount) error {
	if slices.Contains(mount.Options, "nonsense") {
		return volume.Errorf(volume.InvalidArgs, "unknown option")
	}
	return nil
}

// HoldOpen implements driver.Mounter.
func (p *Process) HoldOpen(ctx context.Context, device string) (release func(), _ error) {
	err := p.change(ctx, "HoldOpen", func(f *Fake) error {
		kept := f.devices.kept // a reboot starts a new one
		kept[device]++
		release = func() {
			f.do(func() {
				kept[device]--
				f.finishDeferredRemoval(device)
			})
		}
		return nil
	})
	return release, err
}

// Inspect implements driver.Mounter.
func (p *Process) Inspect(ctx context.Context, device string) (content host.Content, _ error) {
	err := p.onDevice(ctx, "Inspect", device, func(f *Fake, lun LUN, _ bool) error {
		content = f.filesystems.contents.Of(lun.WWID)
		return nil
	})
	return content, err
}

// Format implements driver.Mounter. A process that dies takes its mkfs with it.
func (p *Process) Format(ctx context.Context, device, fs, uuid string, _ bool) error {
	if err := p.onDevice(ctx, "Format", device, func(f *Fake, lun LUN, readOnly bool) error {
		if old := f.filesystems.contents.Of(lun.WWID); (!old.Blank && !old.Unfinished) || readOnly {
			f.harmed("formatted %s, which held %+v", lun.WWID, old)
		}
		f.filesystems.contents[lun.WWID] = host.Content{Unfinished: true, Other: "half a filesystem"}
		return nil
	}); err != nil {
		return err
	}
	if err := blocking.Sleep(ctx, FormatTime); err != nil {
		return err
	}
	var fail func()
	p.look(func(f *Fake) { fail, f.filesystems.failFormat = f.filesystems.failFormat, nil })
	if fail != nil {
		fail()
		return volume.Errorf(volume.Failed, "mkfs failed")
	}
	return p.onDevice(ctx, "Format's end", device, func(f *Fake, lun LUN, _ bool) error {
		f.filesystems.contents[lun.WWID] = host.Content{FS: fs, UUID: uuid, Size: lun.Size}
		return nil
	})
}

// Fsck implements driver.Mounter.
func (p *Process) Fsck(ctx context.Context, device, fs string) error {
	return p.onDevice(ctx, "Fsck", device, func(f *Fake, lun LUN, readOnly bool) error {
		if fs == volume.Ext4 && !f.writableHere(device) {
			f.filesystems.marks.Clear(lun.WWID) // e2fsck replays the journal
		}
		if readOnly {
			f.harmed("ran fsck on read-only %s", device)
		}
		return nil
	})
}

// Mount implements driver.Mounter.
func (p *Process) Mount(ctx context.Context, device, fs string, mount volume.Mount) error {
	return p.onDevice(ctx, "Mount", device, func(f *Fake, lun LUN, readOnly bool) error {
		if len(f.filesystems.mounts[mount.Directory]) > 0 {
			f.harmed("mounted over a mount on %s", mount.Directory)
		}
		if (readOnly && !mount.IsReadOnly()) || (fs != "" && f.filesystems.contents.Of(lun.WWID).FS != fs) {
			return volume.Errorf(volume.Failed, "the kernel refused the filesystem")
		}
		if fs != "" && !readOnly {
			f.markMounted(device, lun.WWID)
		}
		f.addMount(host.Mounted{Directory: mount.Directory, Device: device, FS: fs, Source: device, ReadOnly: mount.IsReadOnly()})
		return nil
	})
}

// Reconfigure implements driver.Mounter. It can change every option but one.
func (p *Process) Reconfigure(ctx context.Context, _ host.Mounted, options, givenBefore []string) error {
	return p.change(ctx, "Reconfigure", func(*Fake) error {
		if slices.Contains(options, FixedOption) && !slices.Contains(givenBefore, FixedOption) {
			return volume.Errorf(volume.Conflict, "%s cannot change", FixedOption)
		}
		return nil
	})
}

// SetMountFlags implements driver.Mounter. It only counts.
func (p *Process) SetMountFlags(ctx context.Context, _ host.Mounted, _ []string) error {
	return p.change(ctx, "SetMountFlags", func(*Fake) error { return nil })
}

// FollowLinks implements driver.Mounter. Whatever is in /dev is a device, and /link leads to the root directory.
func (*Process) FollowLinks(_ context.Context, path string) (host.Destination, error) {
	return host.Destination{Path: strings.TrimPrefix(path, "/link"), BlockDevice: volume.Within(path, "/dev")}, nil
}

// UnmountAt implements driver.Mounter.
func (p *Process) UnmountAt(ctx context.Context, directory string, lazy bool) error {
	return p.change(ctx, "UnmountAt", func(f *Fake) error {
		if there := f.filesystems.mounts[directory]; len(there) > 0 && there[len(there)-1].FS == "tmpfs" {
			f.harmed("unmounted the administrator's %s", directory)
		}
		if f.filesystems.occupied[directory] && !lazy {
			return volume.Errorf(volume.Busy, "it is in use by a shell")
		}
		f.dropMount(directory)
		return nil
	})
}

// FailureOf implements driver.Mounter. Like ext4, the fake keeps quiet unless it is asked thoroughly.
func (p *Process) FailureOf(ctx context.Context, m host.Mounted, thorough bool) (reason string, _ error) {
	err := blocking.Sleep(ctx, commandTime)
	p.look(func(f *Fake) {
		if f.filesystems.failed[m.Device] && thorough {
			reason = "the filesystem has shut down"
		}
	})
	return reason, err
}

// Grow implements driver.Mounter.
func (p *Process) Grow(ctx context.Context, m host.Mounted) error {
	return p.onDevice(ctx, "Grow", m.Device, func(f *Fake, lun LUN, _ bool) error {
		content := f.filesystems.contents.Of(lun.WWID)
		content.Size = lun.Size
		f.filesystems.contents[lun.WWID] = content
		return nil
	})
}
