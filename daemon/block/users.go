package block

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// slowProbeTime replaces sysfs.UdevProbeTime while a probe is seen to have the map open. A probe takes
// seconds on a loaded host, and as long as the path's failure takes to be noticed if it meets one.
const slowProbeTime = 20 * time.Second

// use is what a search has found.
type use struct {
	users  []string
	probed bool // udev, or an LVM command of lund's, has a device open
}

// Users implements driver.Devices.
func (d *Devices) Users(ctx context.Context, devices []string) ([]string, error) {
	var open string
	for began := time.Now(); ; {
		// Reading about a process can wait on that process.
		found, err := blocking.Call(ctx, &d.kernel, "users "+strings.Join(devices, " "), func() (use, error) {
			return d.users(ctx, d.family(devices, true))
		})
		switch {
		case err != nil || len(found.users) > 0:
			return found.users, err
		case open == "", found.probed && time.Since(began) < slowProbeTime:
			closed := blocking.Until(ctx, sysfs.UdevProbeTime, func() bool {
				open = d.openMap(d.family(devices, true))
				return open == ""
			})
			if closed {
				return nil, nil
			}
		case found.probed:
			return []string{"udev or LVM, whose probe of " + open + " does not end"}, nil
		case d.openMap(d.family(devices, true)) == "":
			return nil, nil
		default:
			return []string{"something unnamed that holds " + open + " open (a lazily unmounted filesystem, or the kernel)"}, nil
		}
	}
}

// openMap returns a device-mapper member that is open by more than the devices on it, or "".
func (d *Devices) openMap(f family) string {
	for _, m := range f {
		if m.uuid == "" {
			continue
		}
		if status, err := d.status(m.uuid); !sysfs.Gone(err) && (err != nil || status.Opens > len(m.holders)) {
			return m.name
		}
	}
	return ""
}

func (d *Devices) users(ctx context.Context, f family) (found use, _ error) {
	if len(f) == 0 {
		return found, nil
	}
	mounts, err := d.mounts("self")
	if err != nil {
		return found, fmt.Errorf("cannot list mounts: %w", err)
	}
	var users []string
	seen := map[string]bool{} // mount points
	for _, mount := range mounts {
		if d.mounted(f, mount) != "" {
			seen[mount.Mountpoint] = true
			users = append(users, "the mount at "+sysfs.Tidy(mount.Mountpoint))
		}
	}
	users = append(users, d.stacked(f)...)

	// Only device-mapper says how often a device is open.
	if d.openMap(f) != "" || slices.ContainsFunc(f, func(m member) bool { return m.uuid == "" }) {
		found, err = d.processes(ctx, f, seen)
		if err != nil {
			return found, err
		}
		users = slices.Concat(users, d.swaps(f), d.loops(f), found.users)
	}
	found.users = volume.Unique(users)
	return found, nil
}

func (d *Devices) stacked(f family) (users []string) {
	for _, m := range f {
		for _, holder := range m.holders {
			if f.hasName(holder) {
				continue
			}
			kind := "device"
			switch prefix, _, _ := strings.Cut(d.uuidOf(holder), "-"); prefix {
			case "LVM":
				kind = "LVM volume"
			case "CRYPT":
				kind = "encrypted device"
			}
			if name := sysfs.Text(d.dir(holder), "dm/name"); name != "" {
				holder = sysfs.Tidy(name)
			}
			users = append(users, kind+" "+holder)
		}
	}
	return users
}

func (d *Devices) swaps(f family) (users []string) {
	table, _ := os.ReadFile(filepath.Join(d.proc, "swaps")) // absent if the kernel cannot swap
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[1] == "partition" {
			if name := f.byNumber(d.numberOf(fields[0])); name != "" {
				users = append(users, "swap on "+name)
			}
		}
	}
	return users
}

func (d *Devices) loops(f family) (users []string) {
	names, _ := sysfs.List(d.sys, "class/block")
	slices.Sort(names)
	for _, name := range names {
		if !strings.HasPrefix(name, "loop") {
			continue
		}
		if path := sysfs.Text(d.dir(name), "loop/backing_file"); path != "" && f.byNumber(d.numberOf(path)) != "" {
			users = append(users, "loop device "+name)
		}
	}
	return users
}
