// Package catalog is the list of volumes that callers see: the latest status of each, and the
// records that could not be loaded. Reading it never waits for the host.
package catalog

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Store deletes the records that could not be loaded.
type Store interface {
	Forget(file string) error
	Delete(name string) error
}

// Catalog may be used from any goroutine.
type Catalog struct {
	store   Store
	changed func(name string)

	mu         sync.Mutex
	statuses   map[string]volume.Status
	unreadable map[string]records.Unreadable // by file
}

// New returns an empty catalog. changed, which must not block, is called whenever a volume comes, changes or goes.
func New(store Store, changed func(name string)) *Catalog {
	return &Catalog{store: store, changed: changed, statuses: map[string]volume.Status{}, unreadable: map[string]records.Unreadable{}}
}

// Volumes lists every volume by name.
func (c *Catalog) Volumes() []volume.Status {
	c.mu.Lock()
	all := slices.Collect(maps.Values(c.statuses))
	for _, u := range c.unreadable {
		status := Placeholder(u)
		_, isAttachedAgain := c.statuses[status.Name]
		if !isAttachedAgain {
			all = append(all, status)
		}
	}
	c.mu.Unlock()
	slices.SortFunc(all, func(a, b volume.Status) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// Volume returns one volume.
func (c *Catalog) Volume(name string) (volume.Status, bool) {
	status, found := c.Loaded(name)
	if found {
		return status, true
	}
	u, found := c.findUnreadable(name)
	return Placeholder(u), found
}

// Loaded is Volume for one whose record has been read.
func (c *Catalog) Loaded(name string) (volume.Status, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	status, found := c.statuses[name]
	return status, found
}

// Len is the number of volumes whose records have been read.
func (c *Catalog) Len() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.statuses)
}

// Set lists a volume, or changes its status.
func (c *Catalog) Set(status volume.Status) {
	c.mu.Lock()
	c.statuses[status.Name] = status
	c.mu.Unlock()
	c.changed(status.Name)
}

// Remove takes a volume off the list.
func (c *Catalog) Remove(name string) {
	c.mu.Lock()
	_, found := c.statuses[name]
	delete(c.statuses, name)
	c.mu.Unlock()
	if found {
		c.changed(name)
	}
}

// MountedOn names the volumes that have a mount on the directory, in any state.
// Dormant volumes may remember it beside the one that has it now.
func (c *Catalog) MountedOn(directory string) (names []string) {
	for _, status := range c.Volumes() {
		if slices.ContainsFunc(status.Mounts, func(m volume.MountStatus) bool { return m.Directory == directory }) {
			names = append(names, status.Name)
		}
	}
	return names
}
