package hosttest

import (
	"context"
	"slices"
	"strconv"

	"github.com/lund-storage/lund/daemon/host"
)

// mountMarks is what the disks show of their last writable mounts. All machines on an array share it.
type mountMarks struct {
	mounted map[string]bool   // by WWID
	ids     map[string]string // by WWID
	count   int               // of all mounts so far, which gives each its ID
}

func newMountMarks() *mountMarks {
	return &mountMarks{mounted: map[string]bool{}, ids: map[string]string{}}
}

// superblock is a filesystem that a machine has mounted writable.
type superblock struct {
	wwid string
	boot int
}

// SetMark gives a disk the mark of a mount by some host that is not in the test.
func (f *Fake) SetMark(wwid string, mark host.MountMark) {
	f.do(func() { f.marks.mounted[wwid], f.marks.ids[wwid] = mark.Mounted, mark.ID })
}

// MountMark implements driver.Machine.
func (p *Process) MountMark(ctx context.Context, device, _ string) (mark host.MountMark, _ error) {
	err := p.onDevice(ctx, "MountMark", device, func(f *Fake, lun LUN, _ bool) error {
		mark = host.MountMark{Mounted: f.marks.mounted[lun.WWID], ID: f.marks.ids[lun.WWID], Here: f.writableHere(device)}
		return nil
	})
	return mark, err
}

func (f *Fake) writableHere(device string) bool {
	super, found := f.superblocks[device]
	return found && super.boot == f.boot
}

// markMounted is what a mount of a writable device does to the disk.
func (f *Fake) markMounted(device, wwid string) {
	if f.writableHere(device) {
		return
	}
	if f.superblocks == nil {
		f.superblocks = map[string]superblock{}
	}
	f.superblocks[device] = superblock{wwid: wwid, boot: f.boot}
	f.marks.count++
	f.marks.mounted[wwid], f.marks.ids[wwid] = true, strconv.Itoa(f.marks.count)
}

// markUnmounted is what the last unmount does to the disk, if it can still write to it.
func (f *Fake) markUnmounted(device string) {
	_, _, err := f.behindDevice(device)
	if f.writableHere(device) && !f.deadFS[device] && err == nil {
		f.marks.mounted[f.superblocks[device].wwid] = false
	}
	delete(f.superblocks, device)
}

// hasFilesystemMount reports whether a device's filesystem is mounted anywhere on the machine.
func (f *Fake) hasFilesystemMount(device string) bool {
	for _, there := range f.mounts {
		if slices.ContainsFunc(there, func(m host.Mounted) bool { return m.Device == device && m.FS != "" }) {
			return true
		}
	}
	return false
}
