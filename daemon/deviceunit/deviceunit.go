// Package deviceunit tells udev which volume a device is. 99-zz-lund.rules passes that on to systemd,
// which then has a unit for /dev/lund/NAME.
//
// The rules find a device's note by its disk sequence number, which no later device will have.
// A link with the volume's name leads to the note, so that it can be removed when the device has gone.
package deviceunit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/lund-storage/lund/daemon/atomicfile"
	"github.com/lund-storage/lund/daemon/block"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	notes = "/run/lund/disks"
	names = "/run/lund/names"
	// noteFormat is in the syntax of udev's IMPORT{file}, with the device's kernel name as a comment.
	noteFormat = "LUND_VOLUME=%s\n# %s\n"
)

// Units implements driver.DeviceUnits.
type Units struct{ devices *block.Devices }

var _ driver.DeviceUnits = Units{}

// New returns the machine's device units.
func New(devices *block.Devices) Units { return Units{devices} }

func noteOf(device string) string {
	return filepath.Join(notes, sysfs.Text("/sys/class/block", device, "diskseq"))
}

func linkOf(name string) string { return filepath.Join(names, volume.FileName(name)) }

// read returns nothing for a note that does not exist.
func read(note string) (fileName, device string) {
	text, _ := os.ReadFile(note)
	_, _ = fmt.Sscanf(string(text), noteFormat, &fileName, &device)
	return fileName, device
}

// NameOf returns the name in /dev/lund of the volume that a device is, or "".
func NameOf(device string) string {
	fileName, _ := read(noteOf(device))
	return fileName
}

// BackingOf follows a device down to a volume, or else to its disks.
func BackingOf(device string) host.Backing {
	dir, err := filepath.EvalSymlinks(filepath.Join("/sys/class/block", device))
	below, _ := sysfs.List(dir, "slaves") // a partition has no such directory
	switch {
	case err != nil:
		return host.OnNothing
	case NameOf(device) != "":
		return host.OnVolume
	case sysfs.Inode(dir, "partition") != 0:
		return BackingOf(filepath.Base(filepath.Dir(dir)))
	case len(below) == 0 && sysfs.Inode(dir, "dm") != 0:
		return host.OnNothing
	}
	backing := host.OnOtherDisks
	for _, lower := range below {
		backing = max(backing, BackingOf(lower))
	}
	return backing
}

// NameDevice implements driver.DeviceUnits.
func (u Units) NameDevice(name, device string) error {
	note := noteOf(device)
	hasGone := note == notes
	if hasGone || NameOf(device) == volume.FileName(name) {
		return nil
	}
	err := errors.Join(u.ForgetName(name), os.MkdirAll(notes, 0o755), os.MkdirAll(names, 0o755))
	if err == nil {
		err = atomicfile.Symlink(note, linkOf(name))
	}
	if err == nil {
		err = atomicfile.Write(note, fmt.Appendf(nil, noteFormat, volume.FileName(name), device), 0o644)
	}
	if err != nil {
		return fmt.Errorf("cannot name the device for udev: %w", err)
	}
	return nil
}

// UdevKnowsName implements driver.DeviceUnits.
func (Units) UdevKnowsName(name, device string) bool {
	entry, _ := sysfs.UdevEntry(sysfs.UdevData, sysfs.Text("/sys/class/block", device, "dev"))
	fileName := volume.FileName(name)
	return NameOf(device) == fileName && strings.Contains(entry, "E:LUND_VOLUME="+fileName+"\n")
}

// AnnounceDevice implements driver.DeviceUnits.
func (u Units) AnnounceDevice(device string) (err error) {
	for _, member := range u.devices.WithPartitions(device) {
		err = errors.Join(err, u.devices.TriggerUdev(member))
	}
	return err
}

// ForgetName implements driver.DeviceUnits.
func (u Units) ForgetName(name string) error {
	note, err := os.Readlink(linkOf(name))
	if sysfs.Gone(err) {
		return nil
	}
	if err != nil {
		return err
	}
	_, device := read(note)
	err = os.Remove(note)
	if err != nil && !sysfs.Gone(err) {
		return err
	}
	err = atomicfile.RemoveSymlink(linkOf(name))
	outlivesVolume := device != "" && noteOf(device) == note
	if err == nil && outlivesVolume {
		return u.AnnounceDevice(device)
	}
	return err
}
