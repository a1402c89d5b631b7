// Package hints tells lund's udev rules which disks and maps are lund's. The rules hold such a disk
// back, and with it multipathd, until lund has vouched for it; then they spare it work.
package hints

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/devmapper"
	"github.com/lund-storage/lund/daemon/sysfs"
)

// Path is a disk that will only ever be a path of a map. The session is part of its name because the
// kernel reuses the other numbers, and a hint left by a crash must not hide someone else's disk.
type Path struct {
	Session, Host, Target int
	LUN                   uint64 // as the kernel spells it
}

const (
	nameFormat = "session%d-%d:0:%d:%d"
	// verdictFormat fills the file of a disk that has been vouched for. udev stores no property that begins with a dot.
	verdictFormat = ".LUND_SERIAL=%d\n"
	// answersMark joins that file's name to the kernel's WWID, and so names the file of answers about the disk.
	// Another disk that takes the place while lund is not running finds none.
	answersMark = "@"
	temporary   = ".new"
	// mapLife is how long after a new path udev takes lund's word that the map has one that works.
	mapLife = 15 * time.Second
)

func (p Path) name() string { return fmt.Sprintf(nameFormat, p.Session, p.Host, p.Target, p.LUN) }

type place struct {
	session int
	lun     uint64
}

type hint struct {
	Path
	serial  uint64   // as in host.Disk; 0 until the scan has found a disk
	wwid    string   // empty unless this process has vouched for it, and it is a plain word
	answers string   // the name of that file, if there is one
	scans   int      // under way
	lock    *os.File // the empty file that lund-wait waits at; nil once the disk is vouched for
}

// Hints are the files that 55-lund.rules looks for.
type Hints struct {
	dir, sys string

	mu    sync.Mutex
	paths map[place]*hint
	maps  map[string]*time.Timer // by WWID
}

// New takes up the hints of an earlier process.
func New() *Hints { return open("/run/lund/hints", "/sys") }

func open(dir, sys string) *Hints {
	h := &Hints{dir: dir, sys: sys, paths: map[place]*hint{}, maps: map[string]*time.Timer{}}
	names, _ := sysfs.List(dir)
	slices.Sort(names) // a disk's file comes before its answers
	for _, name := range names {
		p := new(hint)
		_, err := fmt.Sscanf(name, nameFormat, &p.Session, &p.Host, &p.Target, &p.LUN)
		answers := strings.Contains(name, answersMark)
		if known := h.paths[place{p.Session, p.LUN}]; answers && known != nil && known.lock == nil {
			known.answers = name
			continue
		}
		if err != nil || answers {
			_ = os.Remove(filepath.Join(dir, name)) // a map's, or half written
			continue
		}
		if _, _ = fmt.Sscanf(sysfs.Text(dir, name), verdictFormat, &p.serial); p.serial == 0 { // the process died before its verdict
			p.serial = h.serialAt(p.Path)
			p.lock, _ = h.lock(name) // the rule waits for an empty file all the same
		}
		h.paths[place{p.Session, p.LUN}] = p
	}
	return h
}

// lock makes an empty file, and keeps those who would share it waiting.
func (h *Hints) lock(name string) (*os.File, error) {
	if err := os.MkdirAll(h.dir, 0o755); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(h.dir, name), os.O_RDONLY|os.O_CREATE, 0o600)
	if err == nil {
		_ = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) // without it, lund-wait polls
	}
	return file, err
}

func (p *hint) unlock() {
	if p.lock != nil {
		_ = p.lock.Close() // nothing was written
		p.lock = nil
	}
}

// Expect comes before a scan, and the function that it returns comes after. A disk that is there
// already stays as it is, since it may be someone else's.
func (h *Hints) Expect(p Path) (scanned func(), err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	at := place{p.Session, p.LUN}
	if h.prune(at); h.serialAt(p) != 0 {
		return func() {}, nil
	}
	if h.paths[at] == nil {
		lock, err := h.lock(p.name())
		if err != nil {
			return nil, fmt.Errorf("cannot hold the disk back from udev: %w", err)
		}
		h.paths[at] = &hint{Path: p, lock: lock}
	}
	expected := h.paths[at]
	expected.scans++
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if expected.scans--; expected.lock != nil {
			expected.serial = h.serialAt(p)
		}
		h.prune(at)
	}, nil
}

// Withheld reports whether this very disk waits to be vouched for.
func (h *Hints) Withheld(session int, lun, serial uint64) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.withheld(place{session, lun}, serial) != nil
}

func (h *Hints) withheld(at place, serial uint64) *hint {
	if path := h.paths[at]; path != nil && path.lock != nil && h.serialAt(path.Path) == serial {
		return path
	}
	return nil
}

// Vouch lets udev go on with this very disk, and gives it what the distribution's rules would start programs to find out.
func (h *Hints) Vouch(session int, lun, serial uint64, wwid string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	path := h.withheld(place{session, lun}, serial)
	if path == nil {
		return nil
	}
	if !sysfs.PlainWord(wwid) {
		wwid = ""
	}
	if known := kernelWWID(wwid); known != "" {
		path.answers = path.name() + answersMark + known
		_ = h.write(path.answers, pathProperties(h.deviceDir(path.Path), wwid)) // it only saves time
	}
	if err := h.write(path.name(), fmt.Sprintf(verdictFormat, serial)); err != nil {
		return fmt.Errorf("cannot tell udev about the disk: %w", err)
	}
	if path.serial, path.wwid = serial, wwid; wwid != "" {
		h.describeMap(wwid)
	}
	path.unlock()
	return nil
}

func (h *Hints) describeMap(wwid string) {
	if timer := h.maps[wwid]; timer != nil {
		timer.Reset(mapLife)
		return
	}
	_ = h.write(devmapper.MapPrefix+wwid, mapProperties(wwid)) // it only saves time
	h.maps[wwid] = time.AfterFunc(mapLife, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.removeMap(wwid)
	})
}

func (h *Hints) removeMap(wwid string) {
	if timer := h.maps[wwid]; timer != nil {
		timer.Stop()
		delete(h.maps, wwid)
		_ = os.Remove(filepath.Join(h.dir, devmapper.MapPrefix+wwid))
	}
}

func (h *Hints) write(name, text string) error {
	from := filepath.Join(h.dir, temporary)
	if err := os.WriteFile(from, []byte(text), 0o644); err != nil {
		return err
	}
	return os.Rename(from, filepath.Join(h.dir, name))
}

func (h *Hints) deviceDir(p Path) string {
	target := fmt.Sprintf("%d:0:%d", p.Host, p.Target)
	return filepath.Join(sysfs.SessionDir(h.sys, p.Session), "device", "target"+target, fmt.Sprint(target, ":", p.LUN))
}

// serialAt is 0 also for the placeholder of a LUN that is not there, which a scan replaces.
func (h *Hints) serialAt(p Path) uint64 {
	const placeholder = 0x20
	dir := h.deviceDir(p)
	if inquiry, _ := sysfs.Bytes(dir, "inquiry"); len(inquiry) > 0 && inquiry[0] >= placeholder {
		return 0
	}
	return sysfs.Inode(dir)
}

func (h *Hints) prune(at place) {
	if path := h.paths[at]; path != nil && path.scans == 0 && (path.serial == 0 || path.serial != h.serialAt(path.Path)) {
		h.remove(at)
	}
}

// remove also has udev look again at any disk in that place, which the hint may have hidden.
func (h *Hints) remove(at place) {
	path := h.paths[at]
	if h.removeMap(path.wwid); path.answers != "" {
		_ = os.Remove(filepath.Join(h.dir, path.answers))
	}
	_ = os.Remove(filepath.Join(h.dir, path.name()))
	path.unlock()
	delete(h.paths, at)
	block := filepath.Join(h.deviceDir(path.Path), "block")
	names, _ := sysfs.List(block)
	for _, name := range names {
		_ = sysfs.Write("change", block, name, "uevent") // it fails for a disk that is going
	}
}

// Prune removes a disk's hints if it has gone.
func (h *Hints) Prune(session int, lun uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.prune(place{session, lun})
}

// Forget removes the hints of a disk that stays, but is no longer lund's.
func (h *Hints) Forget(session int, lun uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if path := h.paths[place{session, lun}]; path != nil && path.scans == 0 {
		h.remove(place{session, lun})
	}
}

// PruneAll removes the hints of every disk that has gone.
func (h *Hints) PruneAll() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for at := range h.paths {
		h.prune(at)
	}
}
