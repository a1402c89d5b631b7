package scsi

import (
	"maps"
	"path/filepath"
	"sync"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
)

// memo holds what never changes about a disk, which is most of what it costs to look at one.
type memo struct {
	mu    sync.Mutex
	disks map[place]fixed
	swept int // how many were left after the last sweep
}

type place struct {
	session int
	lun     uint64
}

type fixed struct {
	dir, name string
	instance  uint64
}

func (m *memo) get(session int, lun uint64) (fixed, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	known, ok := m.disks[place{session, lun}]
	return known, ok
}

func (m *memo) keep(dir string, disk host.Disk) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.disks == nil {
		m.disks = map[place]fixed{}
	}
	m.disks[place{disk.Session, disk.LUN}] = fixed{dir, disk.Name, disk.Instance}
	// Nobody asks again about a disk that went with its session.
	if len(m.disks) > 2*m.swept {
		maps.DeleteFunc(m.disks, func(_ place, known fixed) bool { return sysfs.Inode(known.dir) != known.instance })
		m.swept = len(m.disks)
	}
}

func (m *memo) forget(session int, lun uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.disks, place{session, lun})
}
