package scsi

import (
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
)

// memo holds what never changes about a disk, which is most of what it costs to look at one.
type memo struct {
	mu    sync.RWMutex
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
	// state is that attribute, kept open. It cannot be read once the disk has gone.
	state  *os.File
	writes *writeMark
}

// isRunning is the quick answer, in one system call, for a disk that is known.
func (m *memo) isRunning(disk host.Disk) bool {
	const running = "running"
	known, ok := m.get(disk.Session, disk.LUN)
	if !ok || known.instance != disk.Instance {
		return false
	}
	var state [len(running)]byte
	_, err := known.state.ReadAt(state[:], 0)
	return err == nil && string(state[:]) == running
}

func (m *memo) get(session int, lun uint64) (fixed, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	known, ok := m.disks[place{session, lun}]
	return known, ok
}

func (m *memo) keep(dir string, disk host.Disk, writes *writeMark) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return
	}
	fd, err := unix.Open(dir+"/state", unix.O_RDONLY|unix.O_CLOEXEC, 0) // os.Open would add it to the poller
	if err != nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.disks == nil {
		m.disks = map[place]fixed{}
	}
	at := place{disk.Session, disk.LUN}
	m.drop(at)
	m.disks[at] = fixed{dir, disk.Name, disk.Instance, os.NewFile(uintptr(fd), "state"), writes}
	m.dropIfGone(at) // the file may be a successor's
	// Nobody asks again about a disk that went with its session.
	if len(m.disks) > 2*m.swept {
		for other := range m.disks {
			m.dropIfGone(other)
		}
		m.swept = len(m.disks)
	}
}

func (m *memo) forget(session int, lun uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.drop(place{session, lun})
}

// Prune lets go of a disk if it has gone.
func (d *Disks) Prune(session int, lun uint64) {
	d.known.mu.Lock()
	defer d.known.mu.Unlock()
	d.known.dropIfGone(place{session, lun})
}

func (m *memo) dropIfGone(at place) {
	known, ok := m.disks[at]
	if ok && sysfs.Inode(known.dir) != known.instance {
		m.drop(at)
	}
}

func (m *memo) drop(at place) {
	known, ok := m.disks[at]
	if ok {
		_ = known.state.Close() // nothing was written
		delete(m.disks, at)
	}
}
