package mountpoints

import (
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"github.com/lund-storage/lund/daemon/records"
)

// table says which directories must be immutable, and for whom. Several volumes can claim one
// directory, because a dormant volume remembers a directory that another may have now.
type table struct {
	mu       sync.Mutex
	claims   map[string]map[string]records.Mount // by directory, then by volume
	stopping map[string]int                      // by directory: units that are still being stopped
}

func (t *table) claim(name string, mount records.Mount) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.claims[mount.Directory] == nil {
		t.claims[mount.Directory] = map[string]records.Mount{}
	}
	t.claims[mount.Directory][name] = mount
}

func (t *table) unclaim(name, directory string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.claims[directory], name)
	if len(t.claims[directory]) == 0 {
		delete(t.claims, directory)
	}
}

func (t *table) claimed(name, directory string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, found := t.claims[directory][name]
	return found
}

// countStopping keeps the directories immutable for as long as their count is above zero.
func (t *table) countStopping(directories []string, change int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, directory := range directories {
		t.stopping[directory] += change
		if t.stopping[directory] == 0 {
			delete(t.stopping, directory)
		}
	}
}

// wantedOn returns a mount that claims the directory, or nil. It prefers one that is not dormant, and then systemd's.
func (t *table) wantedOn(directory string) (mount *records.Mount, stopping bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for name, claim := range t.claims[directory] {
		if mount == nil || !claim.Dormant || (name == systemdClaimant && mount.Dormant) {
			mount = &claim
		}
	}
	return mount, t.stopping[directory] > 0
}

func (t *table) directories() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.claims))
}

// directoriesAbove lists the claimed directories that this one lies in.
func (t *table) directoriesAbove(directory string) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var outer []string
	for directory != "/" {
		directory = filepath.Dir(directory)
		if t.claims[directory] != nil {
			outer = append(outer, directory)
		}
	}
	return outer
}
