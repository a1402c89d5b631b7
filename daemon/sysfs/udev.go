package sysfs

import (
	"os"
	"path/filepath"
	"time"
)

// UdevData is where udev keeps its database.
const UdevData = "/run/udev/data"

// UdevProbeTime is how long a device may stay open before that counts as use. udev opens a device
// after every change, and after every close by a writer.
const UdevProbeTime = 3 * time.Second

// UdevEntry returns the entry of the block device "MAJOR:MINOR" in a database, and whether it has one.
func UdevEntry(database, number string) (string, bool) {
	data, err := os.ReadFile(filepath.Join(database, "b"+number))
	return string(data), err == nil
}
