package barrier

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/lund-storage/lund/daemon/devmapper"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// A map is hidden from udev by a marker file that 57-lund.rules looks for. The file is named for the map's UUID,
// and holds the volume's name, since a crash can come before the record has the WWID.

func (b *Barriers) markerPath(wwid string) string {
	return filepath.Join(b.hidden, devmapper.MapPrefix+wwid)
}

// HideMap implements driver.Barriers.
func (b *Barriers) HideMap(name, wwid string) error {
	if !sysfs.PlainWord(wwid) {
		return volume.Errorf(volume.Unsupported, "udev has no name for WWID %s", volume.Quote(wwid))
	}
	err := os.MkdirAll(b.hidden, 0o755)
	if err == nil {
		err = os.WriteFile(b.markerPath(wwid), []byte(name), 0o644)
	}
	if err != nil {
		return fmt.Errorf("cannot hide the multipath map from udev: %w", err)
	}
	return nil
}

// MapHidden implements driver.Barriers.
func (b *Barriers) MapHidden(wwid string) bool {
	return sysfs.PlainWord(wwid) && sysfs.Inode(b.markerPath(wwid)) != 0
}

// UnhideMap implements driver.Barriers.
func (b *Barriers) UnhideMap(name, wwid string) error {
	if wwid != "" {
		if !b.MapHidden(wwid) {
			return nil
		}
		return os.Remove(b.markerPath(wwid))
	}
	files, err := sysfs.List(b.hidden)
	for _, file := range files {
		path := filepath.Join(b.hidden, file)
		if owner, _ := os.ReadFile(path); string(owner) == name {
			return os.Remove(path)
		}
	}
	return err
}
