// Package hints tells lund's udev rules which disks and maps are lund's, so that they can spare
// them work. Most of an attach is otherwise udev. A hint that is missing costs only time.
package hints

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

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
	// headFormat begins a path's file, for a later process. udev stores no property that begins with a dot.
	headFormat = ".LUND_SERIAL=%d\n.LUND_WWID=%s\n"
	temporary  = ".new"
)

func (p Path) name() string { return fmt.Sprintf(nameFormat, p.Session, p.Host, p.Target, p.LUN) }

type place struct {
	session int
	lun     uint64
}

type hint struct {
	Path
	serial uint64 // as in host.Disk; 0 until the disk exists
	wwid   string // empty until it is known
	scans  int    // under way
}

// Hints are the files that 55-lund.rules looks for.
type Hints struct {
	dir, sys string

	mu    sync.Mutex
	paths map[place]*hint
}

// New takes up the hints of an earlier process.
func New() *Hints { return open("/run/lund/hints", "/sys") }

func open(dir, sys string) *Hints {
	h := &Hints{dir: dir, sys: sys, paths: map[place]*hint{}}
	names, _ := sysfs.List(dir)
	for _, name := range names {
		p := new(hint)
		if _, err := fmt.Sscanf(name, nameFormat, &p.Session, &p.Host, &p.Target, &p.LUN); err != nil {
			continue
		}
		// One without a head is of no disk, and is pruned.
		if _, _ = fmt.Sscanf(sysfs.Text(dir, name), headFormat, &p.serial, &p.wwid); !sysfs.PlainWord(p.wwid) {
			p.wwid = ""
		}
		h.paths[place{p.Session, p.LUN}] = p
	}
	_ = os.Remove(filepath.Join(dir, temporary))
	return h
}

// Expect comes before a scan, and the function that it returns comes after, with the disk's WWID if
// one is known. A disk that is there already stays as it is, since it may be someone else's.
func (h *Hints) Expect(p Path) (scanned func(wwid string)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	at := place{p.Session, p.LUN}
	if h.prune(at); h.serialAt(p) != 0 {
		return func(string) {}
	}
	if h.paths[at] == nil {
		h.paths[at] = &hint{Path: p}
		h.write(p.name(), "")
	}
	expected := h.paths[at]
	expected.scans++
	return func(wwid string) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.describe(expected, wwid)
		expected.scans--
		h.prune(at)
	}
}

// describe writes the properties that the distribution's rules would start programs to find out.
func (h *Hints) describe(path *hint, wwid string) {
	if path.wwid != "" {
		return
	}
	if path.serial = h.serialAt(path.Path); path.serial == 0 {
		return
	}
	if sysfs.PlainWord(wwid) {
		path.wwid = wwid
	}
	properties := fmt.Sprintf(headFormat, path.serial, path.wwid)
	const wwnDigits = 16
	if naa, ok := strings.CutPrefix(path.wwid, "3"); ok && len(naa) >= wwnDigits {
		properties += "ID_WWN=0x" + naa[:wwnDigits] + "\n"
	}
	// The path's first, since only that leads a later process to the map's.
	if h.write(path.name(), properties); path.wwid != "" {
		h.write(devmapper.MapPrefix+wwid, "DM_TYPE=scsi\nDM_SERIAL="+wwid+"\nDM_WWN=0x"+wwid[1:]+"\n")
	}
}

func (h *Hints) write(name, text string) {
	from := filepath.Join(h.dir, temporary)
	if os.MkdirAll(h.dir, 0o755) == nil && os.WriteFile(from, []byte(text), 0o644) == nil {
		_ = os.Rename(from, filepath.Join(h.dir, name))
	}
}

func (h *Hints) deviceDir(p Path) string {
	target := fmt.Sprintf("%d:0:%d", p.Host, p.Target)
	return filepath.Join(sysfs.SessionDir(h.sys, p.Session), "device", "target"+target, fmt.Sprint(target, ":", p.LUN))
}

func (h *Hints) serialAt(p Path) uint64 { return sysfs.Inode(h.deviceDir(p)) }

func (h *Hints) prune(at place) {
	if path := h.paths[at]; path != nil && path.scans == 0 && (path.serial == 0 || path.serial != h.serialAt(path.Path)) {
		h.remove(at)
	}
}

// remove also has udev look again at any disk in that place, which the hint may have hidden.
func (h *Hints) remove(at place) {
	path := h.paths[at]
	if path.wwid != "" { // other paths may lose it too, but it serves only the making of the map
		_ = os.Remove(filepath.Join(h.dir, devmapper.MapPrefix+path.wwid))
	}
	_ = os.Remove(filepath.Join(h.dir, path.name()))
	delete(h.paths, at)
	block := filepath.Join(h.deviceDir(path.Path), "block")
	names, _ := sysfs.List(block)
	for _, name := range names {
		_ = sysfs.Write("change", block, name, "uevent") // it fails for a disk that is going
	}
}

// Notice brings a disk's hints up to date. udev may reach the disk before its scan has returned,
// so the WWID is asked for as soon as the kernel announces it.
func (h *Hints) Notice(session int, lun uint64, wwidOf func() string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if path := h.paths[place{session, lun}]; path != nil && path.scans > 0 && path.wwid == "" {
		h.describe(path, wwidOf())
	}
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
