package sysfs

import (
	"os"
	"path/filepath"
)

// UdevData is where udev keeps its database.
const UdevData = "/run/udev/data"

// UdevEntry returns the entry of the block device "MAJOR:MINOR" in a database, and whether it has one.
func UdevEntry(database, number string) (string, bool) {
	data, err := os.ReadFile(filepath.Join(database, "b"+number))
	return string(data), err == nil
}
