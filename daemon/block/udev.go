package block

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
)

// UdevEntry implements driver.Links.
func (d *Devices) UdevEntry(device string) host.UdevEntry {
	return d.entryOf(sysfs.Text(d.dir(device), "dev"))
}

func (d *Devices) entryOf(number string) host.UdevEntry {
	entry, _ := sysfs.UdevEntry(d.udevData, number)
	for line := range strings.Lines(entry) {
		if since, ok := strings.CutPrefix(line, "I:"); ok {
			return host.UdevEntry{Number: number, Since: strings.TrimSpace(since)}
		}
	}
	return host.UdevEntry{}
}

// UdevLags implements driver.Links. 70-lund.rules notes the device's sequence number in its entry.
func (d *Devices) UdevLags(device string) bool {
	entry, found := sysfs.UdevEntry(d.udevData, sysfs.Text(d.dir(device), "dev"))
	for line := range strings.Lines(entry) {
		if known, ok := strings.CutPrefix(line, "E:LUND_DISKSEQ="); ok {
			return strings.TrimSpace(known) != sysfs.Text(d.dir(device), "diskseq")
		}
	}
	return !found
}

// UdevIsBusy implements driver.Links.
func (d *Devices) UdevIsBusy() bool { return exists(d.udevData, "../queue") }

func exists(path ...string) bool {
	_, err := os.Lstat(filepath.Join(path...))
	return err == nil
}

// AwaitRemoval implements driver.Links. udev drops the entry as it begins on the removal, and the link as it ends.
// The link alone is no guide: an earlier event that finds the map gone takes it away too.
func (d *Devices) AwaitRemoval(ctx context.Context, wwid string, entry host.UdevEntry, limit time.Duration) bool {
	return blocking.Until(ctx, limit, func() bool {
		dropped := entry != host.UdevEntry{} && d.entryOf(entry.Number) != entry
		removed := dropped && !exists(d.dev, "disk/by-id", linkPrefixes[host.MultipathMap]+wwid)
		return removed || !d.UdevIsBusy()
	})
}
