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

const nameFormat = "session%d-%d:0:%d:%d"

func (p Path) name() string { return fmt.Sprintf(nameFormat, p.Session, p.Host, p.Target, p.LUN) }

type place struct {
	session int
	lun     uint64
}

type hint struct {
	Path
	wwid  string // empty until the scan has ended
	scans int    // under way, during which the disk need not exist
}

// Hints are the files that 55-lund.rules looks for.
type Hints struct {
	dir, sys string

	mu    sync.Mutex
	paths map[place]*hint
}

// New takes up the hints of an earlier process.
func New() *Hints { return open("/run/lund/hints", "/sys") }

const wwidKey = ".LUND_WWID="

func open(dir, sys string) *Hints {
	h := &Hints{dir: dir, sys: sys, paths: map[place]*hint{}}
	names, _ := sysfs.List(dir)
	for _, name := range names {
		var p Path
		if _, err := fmt.Sscanf(name, nameFormat, &p.Session, &p.Host, &p.Target, &p.LUN); err != nil {
			continue
		}
		line, _, _ := strings.Cut(sysfs.Text(dir, name), "\n")
		found := &hint{Path: p}
		if wwid := strings.TrimPrefix(line, wwidKey); sysfs.PlainWord(wwid) {
			found.wwid = wwid
		}
		h.paths[place{p.Session, p.LUN}] = found
	}
	_ = os.Remove(filepath.Join(dir, temporary))
	return h
}

// Expect comes before a scan. The function that it returns comes after, with the disk's WWID if one is known.
func (h *Hints) Expect(p Path) (scanned func(wwid string)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	at := place{p.Session, p.LUN}
	if h.paths[at] == nil {
		h.paths[at] = &hint{Path: p}
	}
	expected := h.paths[at]
	expected.scans++
	// What an earlier disk at this place was says nothing of the next.
	h.describe(expected, "")
	return func(wwid string) {
		h.mu.Lock()
		defer h.mu.Unlock()
		expected.scans--
		if wwid != expected.wwid && h.exists(p) && sysfs.PlainWord(wwid) {
			h.describe(expected, wwid)
		}
		h.prune(at)
	}
}

// describe writes the properties that the distribution's rules would start programs to find out.
func (h *Hints) describe(path *hint, wwid string) {
	h.forgetMap(path)
	if path.wwid = wwid; wwid == "" {
		h.write(path.name(), "")
		return
	}
	properties := wwidKey + wwid + "\n"
	const wwnDigits = 16
	if naa, ok := strings.CutPrefix(wwid, "3"); ok && len(naa) >= wwnDigits {
		properties += "ID_WWN=0x" + naa[:wwnDigits] + "\n"
	}
	// The path's first, since only that leads a later process to the map's.
	h.write(path.name(), properties)
	h.write(devmapper.MapPrefix+wwid, "DM_TYPE=scsi\nDM_SERIAL="+wwid+"\nDM_WWN=0x"+wwid[1:]+"\n")
}

const temporary = ".new"

func (h *Hints) write(name, text string) {
	from := filepath.Join(h.dir, temporary)
	if os.MkdirAll(h.dir, 0o755) != nil || os.WriteFile(from, []byte(text), 0o644) != nil || os.Rename(from, filepath.Join(h.dir, name)) != nil {
		_ = os.Remove(filepath.Join(h.dir, name)) // it may be out of date
	}
}

// forgetMap may take the hint from other paths too. It only serves the making of the map.
func (h *Hints) forgetMap(path *hint) {
	if path.wwid != "" {
		_ = os.Remove(filepath.Join(h.dir, devmapper.MapPrefix+path.wwid))
	}
}

func (h *Hints) exists(p Path) bool {
	target := fmt.Sprintf("%d:0:%d", p.Host, p.Target)
	return sysfs.Inode(sysfs.SessionDir(h.sys, p.Session), "device", "target"+target, fmt.Sprint(target, ":", p.LUN)) != 0
}

func (h *Hints) prune(at place) {
	if path := h.paths[at]; path != nil && path.scans == 0 && !h.exists(path.Path) {
		h.forgetMap(path)
		_ = os.Remove(filepath.Join(h.dir, path.name()))
		delete(h.paths, at)
	}
}

// Notice brings a disk's hints up to date. udev may reach the disk before its scan has returned,
// so the WWID is asked for as soon as the kernel announces it.
func (h *Hints) Notice(session int, lun uint64, wwidOf func() string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if path := h.paths[place{session, lun}]; path != nil && path.scans > 0 && path.wwid == "" {
		if wwid := wwidOf(); sysfs.PlainWord(wwid) {
			h.describe(path, wwid)
		}
	}
	h.prune(place{session, lun})
}

// PruneAll removes the hints of every disk that has gone.
func (h *Hints) PruneAll() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for at := range h.paths {
		h.prune(at)
	}
}
