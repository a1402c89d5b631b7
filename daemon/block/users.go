package block

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// udevPatience is how long a map may be open with nobody to name before that counts as use.
const udevPatience = 2 * time.Second

// Users implements host.Devices.
func (d *Devices) Users(ctx context.Context, devices []string) ([]string, error) {
	// Reading about a process can wait on that process.
	look := func() ([]string, error) {
		return sysfs.Call(ctx, &d.gate, "users "+strings.Join(devices, " "), func() ([]string, error) {
			return d.users(ctx, d.family(devices, true))
		})
	}
	if users, err := look(); err != nil || len(users) > 0 {
		return users, err
	}
	var open string
	if sysfs.Until(ctx, udevPatience, func() bool { open = d.openMap(d.family(devices, true)); return open == "" }) {
		return nil, nil
	}
	if users, err := look(); err != nil || len(users) > 0 {
		return users, err
	}
	return []string{"something unnamed that holds " + open + " open (a lazily unmounted filesystem, a stuck udev worker, or the kernel)"}, nil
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

func (d *Devices) users(ctx context.Context, f family) ([]string, error) {
	if len(f) == 0 {
		return nil, nil
	}
	mounts, err := d.mounts("self")
	if err != nil {
		return nil, fmt.Errorf("cannot list mounts: %w", err)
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
		processes, err := d.processes(ctx, f, seen)
		if err != nil {
			return nil, err
		}
		users = slices.Concat(users, d.swaps(f), d.loops(f), processes)
	}
	return volume.Unique(users), nil
}

func (d *Devices) stacked(f family) (users []string) {
	for _, m := range f {
		for _, holder := range m.holders {
			if f.hasName(holder) {
				continue
			}
			kind := "device"
			switch prefix, _, _ := strings.Cut(sysfs.Text(d.dir(holder), "dm/uuid"), "-"); prefix {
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

// processes finds open descriptors, and the mounts in other namespaces that are not in seen.
func (d *Devices) processes(ctx context.Context, f family, seen map[string]bool) (users []string, err error) {
	entries, err := sysfs.List(d.proc)
	if err != nil {
		return nil, fmt.Errorf("cannot list processes: %w", err)
	}
	own, _ := os.Readlink(filepath.Join(d.proc, "self/ns/mnt"))
	namespaces := map[string]bool{own: true}
	for _, pid := range entries {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if n, err := strconv.Atoi(pid); err != nil || n == os.Getpid() {
			continue
		}
		who := func() string {
			return fmt.Sprintf("process %s (pid %s)", sysfs.Tidy(sysfs.Text(d.proc, pid, "comm")), pid)
		}
		if namespace, err := os.Readlink(filepath.Join(d.proc, pid, "ns/mnt")); err == nil && !namespaces[namespace] {
			mounts, err := d.mounts(pid)
			namespaces[namespace] = err == nil // or else the process has gone; ask the next
			for _, mount := range mounts {
				if !seen[mount.Mountpoint] && d.mounted(f, mount) != "" {
					seen[mount.Mountpoint] = true
					users = append(users, fmt.Sprintf("the mount at %s in the namespace of %s", sysfs.Tidy(mount.Mountpoint), who()))
				}
			}
		}
		if d.holds(pid, f) && !d.onlyLooks(pid) {
			users = append(users, who())
		}
	}
	return users, nil
}

func (d *Devices) holds(pid string, f family) bool {
	descriptors, _ := sysfs.List(d.proc, pid, "fd")
	return slices.ContainsFunc(descriptors, func(fd string) bool {
		return f.byNumber(d.numberOf(filepath.Join(d.proc, pid, "fd", fd))) != ""
	})
}

// onlyLooks reports whether a process is multipathd, or udev or a program that its rules run.
func (d *Devices) onlyLooks(pid string) bool {
	switch sysfs.Text(d.proc, pid, "comm") {
	case "multipathd", "systemd-udevd", "(udev-worker)":
		return true
	}
	return strings.Contains(sysfs.Text(d.proc, pid, "cgroup"), "/systemd-udevd.service")
}
