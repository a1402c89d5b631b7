package block

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/lund-storage/lund/daemon/devmapper"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// LinkPath implements driver.Links.
func (d *Devices) LinkPath(name string) string {
	return filepath.Join(d.dev, "lund", volume.FileName(name))
}

// Linked implements driver.Links.
func (d *Devices) Linked(name string) string { return d.DeviceAt(d.LinkPath(name)) }

var linkPrefixes = map[host.DeviceKind]string{
	host.PlainDisk: "scsi-", host.MultipathMap: "dm-uuid-" + devmapper.MapPrefix, host.WriteBarrier: "dm-uuid-" + devmapper.GatePrefix,
}

// Link implements driver.Links.
func (d *Devices) Link(name, wwid string, top host.DeviceKind) error {
	// udev would escape any other WWID, and not the same way in every rule.
	if !sysfs.PlainWord(wwid) {
		return volume.Errorf(volume.Unsupported, "udev has no link for WWID %s", volume.Quote(wwid))
	}
	target := "../disk/by-id/" + linkPrefixes[top] + wwid
	if err := replaceLink(d.LinkPath(name), target); err != nil {
		return fmt.Errorf("cannot make the device's link: %w", err)
	}
	return nil
}

// temporary is no volume's path, since none begins with a dot.
func temporary(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path))
}

func replaceLink(path, target string) error {
	if old, _ := os.Readlink(path); old == target {
		return nil
	}
	dir := filepath.Dir(path)
	if err := os.Mkdir(dir, 0o700); err == nil {
		// Open to all like the rest of /dev, whatever the umask.
		if err := os.Chmod(dir, 0o755); err != nil {
			return err
		}
	} else if !os.IsExist(err) {
		return err
	}
	_ = os.Remove(temporary(path)) // a crash may have left one
	if err := os.Symlink(target, temporary(path)); err != nil {
		return err
	}
	return os.Rename(temporary(path), path)
}

// Unlink implements driver.Links.
func (d *Devices) Unlink(name string) error {
	path := d.LinkPath(name)
	_ = os.Remove(temporary(path))
	if err := os.Remove(path); err != nil && !os.IsNotExist(err) {
		return fmt.Errorf("cannot remove the device's link: %w", err)
	}
	return nil
}
