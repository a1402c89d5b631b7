package engine

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"github.com/lund-storage/lund/daemon/records"
)

// mountPoints says which directories must be sealed, and for whom. Several volumes can claim one
// directory, because a dormant volume remembers a directory that another may have now.
// The zero value is ready to use.
type mountPoints struct {
	mu       sync.Mutex
	claims   map[string]map[string]records.Mount // by directory, then by volume
	stopping map[string]int                      // by directory: units that are still being stopped
	locked   map[string]chan struct{}            // by directory; closed by the unlock
}

// claim keeps a mount's directory sealed for a volume.
func (m *mountPoints) claim(name string, mount records.Mount) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.claims == nil {
		m.claims = map[string]map[string]records.Mount{}
	}
	if m.claims[mount.Directory] == nil {
		m.claims[mount.Directory] = map[string]records.Mount{}
	}
	m.claims[mount.Directory][name] = mount
}

// unclaim ends a volume's claim on a directory, if it has one.
func (m *mountPoints) unclaim(name, directory string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.claims[directory], name)
	if len(m.claims[directory]) == 0 {
		delete(m.claims, directory)
	}
}

func (m *mountPoints) claimed(name, directory string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, found := m.claims[directory][name]
	return found
}

// keepWhileStopping keeps the directories from being unsealed until done is called.
func (m *mountPoints) keepWhileStopping(directories []string) (done func()) {
	count := func(change int) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.stopping == nil {
			m.stopping = map[string]int{}
		}
		for _, directory := range directories {
			m.stopping[directory] += change
			if m.stopping[directory] == 0 {
				delete(m.stopping, directory)
			}
		}
	}
	count(+1)
	return func() { count(-1) }
}

// wantedOn returns a mount that claims the directory, or nil. It prefers one that is not dormant.
func (m *mountPoints) wantedOn(directory string) (mount *records.Mount, stopping bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, claim := range m.claims[directory] {
		if mount == nil || !claim.Dormant {
			mount = &claim
		}
	}
	return mount, m.stopping[directory] > 0
}

// directories lists all that are claimed.
func (m *mountPoints) directories() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.claims))
}

// around lists the claimed directories that this one lies in.
func (m *mountPoints) around(directory string) []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	var outer []string
	for directory != "/" {
		directory = filepath.Dir(directory)
		if m.claims[directory] != nil {
			outer = append(outer, directory)
		}
	}
	return outer
}

// lock waits for a directory's turn. Whoever holds it reads the claims and then changes the
// host, so the last change always follows the latest claims.
func (m *mountPoints) lock(ctx context.Context, directory string) (unlock func(), err error) {
	for {
		turn, taken := m.tryLock(directory)
		if taken {
			return func() {
				m.mu.Lock()
				defer m.mu.Unlock()
				delete(m.locked, directory)
				close(turn)
			}, nil
		}
		select {
		case <-turn:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// tryLock returns the channel of the turn that is now under way, and whether that is the caller's.
func (m *mountPoints) tryLock(directory string) (turn chan struct{}, taken bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.locked[directory] != nil {
		return m.locked[directory], false
	}
	if m.locked == nil {
		m.locked = map[string]chan struct{}{}
	}
	m.locked[directory] = make(chan struct{})
	return m.locked[directory], true
}
