package events

import (
	"context"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
)

// pollEvery is well inside the 5 s for which a session holds I/O under multipathd.
const pollEvery = time.Second

// states polls the state of sessions and disks, since the kernel (6.1) announces no change
// of either. The files stay open, which makes each look one system call.
type states struct {
	sys    string
	notify func(host.Event)
	files  map[string]*stateFile

	mu    sync.Mutex
	stale map[int]bool // sessions
}

type stateFile struct {
	fd    int
	event host.Event
	last  string // empty until it is first read
}

func newStates(sys string, notify func(host.Event)) *states {
	s := &states{sys: sys, notify: notify, files: map[string]*stateFile{}, stale: map[int]bool{}}
	s.relist(everySession)
	return s
}

const everySession = -1

// relist has the next poll look for a session's new files.
func (s *states) relist(session int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stale[session] = true
}

func (s *states) takeStale() map[int]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	stale := s.stale
	s.stale = map[int]bool{}
	return stale
}

func (s *states) run(ctx context.Context) {
	for {
		s.poll()
		if blocking.SleepToBeat(ctx, pollEvery) != nil {
			break
		}
	}
	for _, file := range s.files {
		sysfs.Close(file.fd)
	}
}

// poll also reports a file that is new, whose state may have changed since its uevent.
func (s *states) poll() {
	for session := range s.takeStale() {
		if session == everySession {
			s.listAll()
		} else {
			s.list(session)
		}
	}
	var buffer [32]byte
	for path, file := range s.files {
		n, err := unix.Pread(file.fd, buffer[:], 0)
		switch {
		case sysfs.Gone(err):
			sysfs.Close(file.fd)
			delete(s.files, path)
			s.relist(file.event.Session) // a successor may have the same path
		case err != nil: // access_state until a handler is attached, and local_port while there is no connection
			continue
		case string(buffer[:n]) == file.last:
			continue
		default:
			file.last = string(buffer[:n])
		}
		notifyLUN(s.notify, file.event)
	}
}

func (s *states) listAll() {
	names, err := sysfs.List(s.sys, "class/iscsi_session")
	if err != nil {
		s.relist(everySession)
	}
	for _, name := range names {
		if id, ok := sysfs.Numbered(name, "session"); ok {
			s.list(id)
		}
	}
}

func (s *states) list(id int) {
	dir := sysfs.SessionDir(s.sys, id)
	if sysfs.Inode(dir) == 0 {
		return
	}
	changed := host.Event{Kind: host.SessionChanged, Session: id}
	s.open(dir+"/state", changed)
	// A connection can be lost and back between two polls. The new one has another port.
	s.openIfPresent(sysfs.ConnectionDir(s.sys, id)+"/local_port", changed)
	targets, _ := filepath.Glob(dir + "/device/target*")
	for _, target := range targets {
		names, _ := sysfs.List(target)
		for _, name := range names {
			s.listDisk(id, target+"/"+name)
		}
	}
}

func (s *states) listDisk(session int, dir string) {
	lun, isDisk := lunOf(dir)
	if !isDisk {
		return
	}
	s.open(dir+"/state", host.Event{Kind: host.DiskChanged, Session: session, LUN: lun})
	// ALUA's state, if the kernel has a handler for it.
	s.openIfPresent(dir+"/access_state", host.Event{Kind: host.LUNChanged, Session: session, LUN: lun})
}

func (s *states) openIfPresent(path string, event host.Event) {
	if s.files[path] == nil && sysfs.Inode(path) != 0 {
		s.open(path, event)
	}
}

func (s *states) open(path string, event host.Event) {
	if s.files[path] != nil {
		return
	}
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		s.relist(event.Session) // it is half made or half gone
		return
	}
	s.files[path] = &stateFile{fd: fd, event: event}
}
