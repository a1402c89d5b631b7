package array

import (
	"strconv"

	"github.com/lund-storage/lund/daemon/host"
)

// Contents is what the disks hold, by WWID.
type Contents map[string]host.Content

// Of returns what a disk holds. A disk starts blank.
func (c Contents) Of(wwid string) host.Content {
	if content, ok := c[wwid]; ok {
		return content
	}
	return host.Content{Blank: true}
}

// Marks is what the disks show of their last writable mounts. All machines on an array share it.
type Marks struct {
	byWWID map[string]host.MountMark
	mounts int // how many there have been, which gives each its ID
}

// NewMarks returns the marks of disks that were never mounted.
func NewMarks() *Marks { return &Marks{byWWID: map[string]host.MountMark{}} }

// Of returns a disk's mark. Here is never set, since the disk does not know who asks.
func (m *Marks) Of(wwid string) host.MountMark { return m.byWWID[wwid] }

// Set replaces a disk's mark.
func (m *Marks) Set(wwid string, mounted bool, id string) {
	m.byWWID[wwid] = host.MountMark{Mounted: mounted, ID: id}
}

// Mount gives a disk the mark of a new writable mount.
func (m *Marks) Mount(wwid string) {
	m.mounts++
	m.Set(wwid, true, strconv.Itoa(m.mounts))
}

// Clear marks a disk as not mounted. It keeps the ID of its last mount.
func (m *Marks) Clear(wwid string) { m.Set(wwid, false, m.byWWID[wwid].ID) }
