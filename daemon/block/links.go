package block

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/lund-storage/lund/daemon/atomicfile"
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
	host.PlainDisk: "scsi-", host.MultipathMap: "dm-uuid-" + devmapper.MapPrefix, host.WriteBarrier: "dm-uuid-" + devmapper.BarrierPrefix,
	host.DecryptedDevice: "dm-uuid-",
}

// Link implements driver.Links.
func (d *Devices) Link(name, id string, top host.DeviceKind) error {
	// udev would escape any other WWID, and not the same way in every rule.
	if !sysfs.PlainWord(id) {
		return volume.Errorf(volume.Unsupported, "udev has no link for WWID %s", volume.Quote(id))
	}
	target := "../disk/by-id/" + linkPrefixes[top] + id
	if err := replaceLink(d.LinkPath(name), target); err != nil {
		return fmt.Errorf("cannot make the device's link: %w", err)
	}
	return nil
}

// replaceLink's temporary name is no volume's path, since none begins with a dot.
func replaceLink(path, target string) error {
	old, _ := os.Readlink(path)
	if old == target {
		return nil
	}
	dir := filepath.Dir(path)
	err := os.Mkdir(dir, 0o700)
	if err == nil {
		// Open to all like the rest of /dev, whatever the umask.
		err = os.Chmod(dir, 0o755)
	}
	if err != nil && !os.IsExist(err) {
		return err
	}
	return atomicfile.Symlink(target, path)
}

// Unlink implements driver.Links.
func (d *Devices) Unlink(name string) error {
	err := atomicfile.RemoveSymlink(d.LinkPath(name))
	if err != nil {
		return fmt.Errorf("cannot remove the device's link: %w", err)
	}
	return nil
}
