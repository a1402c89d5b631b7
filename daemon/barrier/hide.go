package barrier

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/lund-storage/lund/daemon/devmapper"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// A veil is a file that 57-lund.rules looks for. It is named for the map's UUID, and holds the
// volume's name, since a crash can come before the record has the WWID.

func (g *Barriers) veilPath(wwid string) string {
	return filepath.Join(g.veils, devmapper.MapPrefix+wwid)
}

// HideMap implements driver.Barriers.
func (g *Barriers) HideMap(name, wwid string) error {
	if !sysfs.PlainWord(wwid) {
		return volume.Errorf(volume.Unsupported, "udev has no name for WWID %s", volume.Quote(wwid))
	}
	err := os.MkdirAll(g.veils, 0o755)
	if err == nil {
		err = os.WriteFile(g.veilPath(wwid), []byte(name), 0o644)
	}
	if err != nil {
		return fmt.Errorf("cannot hide the multipath map from udev: %w", err)
	}
	return nil
}

// MapHidden implements driver.Barriers.
func (g *Barriers) MapHidden(wwid string) bool {
	return sysfs.PlainWord(wwid) && sysfs.Inode(g.veilPath(wwid)) != 0
}

// UnhideMap implements driver.Barriers.
func (g *Barriers) UnhideMap(name, wwid string) error {
	if wwid != "" {
		if !g.MapHidden(wwid) {
			return nil
		}
		return os.Remove(g.veilPath(wwid))
	}
	files, err := sysfs.List(g.veils)
	for _, file := range files {
		path := filepath.Join(g.veils, file)
		if owner, _ := os.ReadFile(path); string(owner) == name {
			return os.Remove(path)
		}
	}
	return err
}
