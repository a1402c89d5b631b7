// Package udevhold holds a new disk back from udev, and so from multipathd, until lund has checked its WWID.
//
// It keeps two files for each disk, which 55-lund.rules looks for. The hold file is named for the disk's
// address. While it is empty, lund-wait delays the disk's uevent; filling it releases the disk. The marker
// is named for the address and the checked WWID, and keeps systemd off that disk. Its content is never read.
package udevhold

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/atomicfile"
	"github.com/lund-storage/lund/daemon/sysfs"
)

// Path is a disk that will only ever be a path of a map. The session is part of its name because the
// kernel reuses the other numbers, and a file left by a crash must not hide someone else's disk.
type Path struct {
	Session, Host, Target int
	LUN                   uint64 // as the kernel spells it
}

// These formats must outlast an upgrade, since the next process reads this one's files.
const (
	nameFormat = "session%d-%d:0:%d:%d"
	// releasedFormat fills the hold file of a released disk with the disk's instance.
	releasedFormat = ".LUND_SERIAL=%d\n"
	// markerSeparator joins the hold file's name to the kernel's WWID, which gives the marker's name.
	markerSeparator = "@"
)

func (p Path) name() string { return fmt.Sprintf(nameFormat, p.Session, p.Host, p.Target, p.LUN) }

func (p Path) address() address { return address{p.Session, p.LUN} }

type address struct {
	session int
	lun     uint64
}

type hold struct {
	Path
	instance uint64   // as in host.Disk; 0 until the scan has found a disk
	marker   string   // the name of that file, if there is one
	scans    int      // under way
	lock     *os.File // the empty hold file, whose flock lund-wait waits for; nil once the disk is released
}

// Holds are the disks that lund has scanned as paths.
type Holds struct {
	dir, sys string

	mu    sync.Mutex
	paths map[address]*hold
}

// New takes up the holds of an earlier process.
func New() *Holds { return open("/run/lund/hints", "/sys") }

func open(dir, sys string) *Holds {
	h := &Holds{dir: dir, sys: sys, paths: map[address]*hold{}}
	names, _ := sysfs.List(dir)
	slices.Sort(names) // a hold file comes before its marker
	for _, name := range names {
		if !h.load(name) {
			_ = os.Remove(filepath.Join(dir, name))
		}
	}
	return h
}

// load takes up one file, and reports whether it is a hold file or the marker of a released disk.
func (h *Holds) load(name string) bool {
	holdName, _, isMarker := strings.Cut(name, markerSeparator)
	var p Path
	_, err := fmt.Sscanf(holdName, nameFormat, &p.Session, &p.Host, &p.Target, &p.LUN)
	if err != nil || p.name() != holdName {
		return false
	}
	if isMarker {
		disk := h.paths[p.address()]
		if disk == nil || disk.lock != nil {
			return false
		}
		disk.marker = name
		return true
	}
	disk := &hold{Path: p}
	_, err = fmt.Sscanf(sysfs.Text(h.dir, name), releasedFormat, &disk.instance)
	if err != nil { // the process died before it released the disk
		disk.instance = h.instanceAt(p)
		disk.lock, _ = h.lock(name) // lund-wait waits for an empty file all the same
	}
	h.paths[p.address()] = disk
	return true
}

// lock makes an empty hold file, and takes the exclusive flock on it.
func (h *Holds) lock(name string) (*os.File, error) {
	err := os.MkdirAll(h.dir, 0o755)
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(h.dir, name), os.O_RDONLY|os.O_CREATE, 0o600)
	if err == nil {
		_ = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) // without it, lund-wait polls
	}
	return file, err
}

func (d *hold) unlock() {
	if d.lock != nil {
		_ = d.lock.Close() // nothing was written
		d.lock = nil
	}
}

// Expect must be called before a scan, and the function that it returns after the scan. A disk that
// is there already is not held, since it may be someone else's.
func (h *Holds) Expect(p Path) (scanned func(), err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	at := p.address()
	h.prune(at)
	if h.instanceAt(p) != 0 {
		return func() {}, nil
	}
	if h.paths[at] == nil {
		lock, err := h.lock(p.name())
		if err != nil {
			return nil, fmt.Errorf("cannot hold the disk back from udev: %w", err)
		}
		h.paths[at] = &hold{Path: p, lock: lock}
	}
	expected := h.paths[at]
	expected.scans++
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		expected.scans--
		if expected.lock != nil {
			expected.instance = h.instanceAt(p)
		}
		h.prune(at)
	}, nil
}

// IsPath reports whether lund scanned the disk at this LUN, as the kernel spells it, to be a path of a map.
func (h *Holds) IsPath(session int, lun uint64) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.paths[address{session, lun}] != nil
}

// Held reports whether this instance of the disk is held from udev.
func (h *Holds) Held(session int, lun, instance uint64) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.held(address{session, lun}, instance) != nil
}

func (h *Holds) held(at address, instance uint64) *hold {
	disk := h.paths[at]
	if disk == nil || disk.lock == nil || h.instanceAt(disk.Path) != instance {
		return nil
	}
	return disk
}

// Release lets udev go on with this instance of the disk, whose WWID lund has checked.
func (h *Holds) Release(session int, lun, instance uint64, wwid string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	disk := h.held(address{session, lun}, instance)
	if disk == nil {
		return nil
	}
	known := kernelWWID(wwid)
	if known != "" {
		disk.marker = disk.name() + markerSeparator + known
		// Without its marker, udev treats the disk like any other.
		_ = os.WriteFile(filepath.Join(h.dir, disk.marker), nil, 0o644)
	}
	err := atomicfile.Write(filepath.Join(h.dir, disk.name()), fmt.Appendf(nil, releasedFormat, instance), 0o644)
	if err != nil {
		return fmt.Errorf("cannot release the disk to udev: %w", err)
	}
	disk.instance = instance
	disk.unlock()
	return nil
}

// kernelWWID is what sysfs calls the disk that multipathd knows by wwid, or "" if that cannot be told.
// The result is safe in a file name.
func kernelWWID(wwid string) string {
	if !sysfs.PlainWord(wwid) {
		return ""
	}
	switch wwid[0] {
	case '3':
		return "naa." + wwid[1:]
	case '2':
		return "eui." + wwid[1:]
	}
	return ""
}

func (h *Holds) deviceDir(p Path) string {
	target := fmt.Sprintf("%d:0:%d", p.Host, p.Target)
	return filepath.Join(sysfs.SessionDir(h.sys, p.Session), "device", "target"+target, fmt.Sprint(target, ":", p.LUN))
}

// instanceAt is 0 if there is no device, and also for the placeholder of an absent LUN, which a scan replaces.
func (h *Holds) instanceAt(p Path) uint64 {
	const placeholder = 0x20 // the lowest first byte of INQUIRY data with a peripheral qualifier
	dir := h.deviceDir(p)
	inquiry, _ := sysfs.Bytes(dir, "inquiry")
	if len(inquiry) > 0 && inquiry[0] >= placeholder {
		return 0
	}
	return sysfs.Inode(dir)
}

func (h *Holds) prune(at address) {
	disk := h.paths[at]
	if disk == nil || disk.scans > 0 {
		return
	}
	if disk.instance == 0 || disk.instance != h.instanceAt(disk.Path) {
		h.remove(disk)
	}
}

// remove also has udev look again at any disk at that address, and at its partitions, which the marker may have hidden.
func (h *Holds) remove(disk *hold) {
	if disk.marker != "" {
		_ = os.Remove(filepath.Join(h.dir, disk.marker))
	}
	_ = os.Remove(filepath.Join(h.dir, disk.name()))
	disk.unlock()
	delete(h.paths, disk.address())
	block := filepath.Join(h.deviceDir(disk.Path), "block")
	disks, _ := filepath.Glob(block + "/sd*")
	partitions, _ := filepath.Glob(block + "/sd*/sd*")
	for _, dir := range slices.Concat(disks, partitions) {
		_ = sysfs.Write("change", dir, "uevent") // it fails for a disk that is going
	}
}

// Prune removes a disk's files if it has gone.
func (h *Holds) Prune(session int, lun uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.prune(address{session, lun})
}

// Forget removes the files of a disk that stays, but is no longer lund's.
func (h *Holds) Forget(session int, lun uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	disk := h.paths[address{session, lun}]
	if disk != nil && disk.scans == 0 {
		h.remove(disk)
	}
}

// PruneAll removes the files of every disk that has gone.
func (h *Holds) PruneAll() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for at := range h.paths {
		h.prune(at)
	}
}
