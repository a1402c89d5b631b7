// Package filesystems looks at, makes, mounts and grows ext4, XFS and btrfs filesystems.
package filesystems

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

const mountTable = "/proc/self/mountinfo"

// Filesystems implements driver.Mounter and driver.MountPoints.
type Filesystems struct {
	sys, dev string
	markers  string // the directory that says which mount points lund has made immutable
	kernel   blocking.Caller

	// A Kubernetes node has thousands of mounts, so the table is parsed only when it has changed.
	mu      sync.Mutex
	changes changes
	table   map[string][]*mountinfo.Info // by mount point

	counters map[string]ioCounters // by device, as of its filesystem's last check; mu covers it too
}

var (
	_ driver.Mounter     = (*Filesystems)(nil)
	_ driver.MountPoints = (*Filesystems)(nil)
)

// New returns the machine's filesystems.
func New() (*Filesystems, error) {
	changes, err := openChanges()
	return &Filesystems{sys: "/sys", dev: "/dev", markers: immutableMarkers, changes: changes, counters: map[string]ioCounters{}}, err
}

// changes is a descriptor that tells, once each time, that the mount table has changed. It is
// kept from Go's poller, which would use the news up.
type changes int

func openChanges() (changes, error) {
	fd, err := unix.Open(mountTable, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("cannot open %s: %w", mountTable, err)
	}
	return changes(fd), nil
}

// happened says yes when in doubt.
func (c changes) happened() bool {
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(c), Events: unix.POLLPRI}}, 0) //nolint:gosec // descriptors are small
	return n > 0 || err != nil
}

func parseTable(r io.Reader) (map[string][]*mountinfo.Info, error) {
	mounts, err := mountinfo.GetMountsFromReader(r, nil)
	if err != nil {
		return nil, err
	}
	table := make(map[string][]*mountinfo.Info, len(mounts))
	for _, m := range mounts {
		table[m.Mountpoint] = append(table[m.Mountpoint], m)
	}
	return table, nil
}

// current returns the table, which is never changed once made, and is the same map until it is out of date.
func (f *Filesystems) current() (map[string][]*mountinfo.Info, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.changes.happened() && f.table != nil {
		return f.table, nil
	}
	f.table = nil
	file, err := os.Open(mountTable)
	if err == nil {
		defer file.Close()
		f.table, err = parseTable(file)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot list mounts: %w", err)
	}
	return f.table, nil
}

// MountsAt implements driver.Mounter.
func (f *Filesystems) MountsAt(directory string) ([]host.Mounted, error) {
	table, err := f.current()
	var found []host.Mounted
	for _, m := range table[directory] {
		found = append(found, f.describe(m))
	}
	return found, err
}

func (f *Filesystems) describe(m *mountinfo.Info) host.Mounted {
	mounted := host.Mounted{
		ID: m.ID, Directory: m.Mountpoint, FS: m.FSType, Source: sysfs.Tidy(m.Source),
		ReadOnly: slices.Contains(strings.Split(m.Options, ","), "ro"),
	}
	switch {
	case m.FSType == "devtmpfs" && m.Root != "/":
		name, deleted := strings.CutSuffix(m.Root[1:], "//deleted")
		mounted.FS, mounted.Source, mounted.Orphan = "", "/dev/"+sysfs.Tidy(name), deleted
		if !deleted {
			mounted.Device = name
		}
	case m.FSType == volume.Btrfs && isWholeSubvolume(m):
		mounted.Device = f.btrfsDeviceOf(m)
		mounted.Orphan = mounted.Device == ""
	case m.Major != 0 && m.Root == "/": // not someone's bind mount of a subdirectory
		link, err := os.Readlink(fmt.Sprintf("%s/dev/block/%d:%d", f.sys, m.Major, m.Minor))
		mounted.Orphan = err != nil
		if err == nil {
			mounted.Device = filepath.Base(link)
		}
	}
	return mounted
}

// WatchMounts sends MountChanged for each path whose mounts change, until ctx ends.
func (f *Filesystems) WatchMounts(ctx context.Context, notify func(host.Event)) {
	changes, err := openChanges()
	if err != nil {
		return // the engine's periodic check remains
	}
	defer sysfs.Close(int(changes))
	same := func(a, b *mountinfo.Info) bool { return *a == *b }
	last, _ := f.current()
	// Asking once a second costs one system call, and makes one change of a storm of them.
	for blocking.Sleep(ctx, time.Second) == nil {
		if !changes.happened() {
			continue
		}
		now, err := f.current()
		if err != nil {
			continue
		}
		for directory, mounts := range now {
			if !slices.EqualFunc(mounts, last[directory], same) {
				notify(host.Event{Kind: host.MountChanged, Directory: directory})
			}
		}
		for directory := range last {
			if now[directory] == nil {
				notify(host.Event{Kind: host.MountChanged, Directory: directory})
			}
		}
		last = now
	}
}
