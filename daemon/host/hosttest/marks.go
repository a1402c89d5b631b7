package hosttest

import (
	"context"
	"slices"

	"github.com/lund-storage/lund/daemon/host"
)

// SetMark gives a disk the mark of a mount by some host that is not in the test.
func (f *Fake) SetMark(wwid string, mark host.MountMark) {
	f.do(func() { f.filesystems.marks.Set(wwid, mark.Mounted, mark.ID) })
}

// MountMark implements driver.Mounter.
func (p *Process) MountMark(ctx context.Context, device, _ string) (mark host.MountMark, _ error) {
	err := p.onDevice(ctx, "MountMark", device, func(f *Fake, lun LUN, _ bool) error {
		mark = f.filesystems.marks.Of(lun.WWID)
		mark.Here = f.writableHere(device)
		return nil
	})
	return mark, err
}

func (f *Fake) writableHere(device string) bool {
	_, found := f.filesystems.writable[device]
	return found
}

// markMounted is what a mount of a writable device does to the disk.
func (f *Fake) markMounted(device, wwid string) {
	if !f.writableHere(device) {
		f.filesystems.writable[device] = wwid
		f.filesystems.marks.Mount(wwid)
	}
}

// markUnmounted is what the last unmount does to the disk, if it can still write to it.
func (f *Fake) markUnmounted(device string) {
	_, _, err := f.behindDevice(device)
	if f.writableHere(device) && !f.filesystems.failed[device] && err == nil {
		f.filesystems.marks.Clear(f.filesystems.writable[device])
	}
	delete(f.filesystems.writable, device)
}

// hasFilesystemMount reports whether a device's filesystem is mounted anywhere on the machine.
func (f *Fake) hasFilesystemMount(device string) bool {
	for _, there := range f.filesystems.mounts {
		if slices.ContainsFunc(there, func(m host.Mounted) bool { return m.Device == device && m.FS != "" }) {
			return true
		}
	}
	return false
}

// ClearMark implements driver.Mounter. The fake has no btrfs.
func (*Process) ClearMark(context.Context, string, string, string) error { return nil }
