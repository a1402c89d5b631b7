package block

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lund-storage/lund/daemon/sysfs"
)

// processes finds open descriptors, and the mounts in other namespaces that are not in seen.
func (d *Devices) processes(ctx context.Context, f family, seen map[string]bool) (found use, _ error) {
	entries, err := sysfs.List(d.proc)
	if err != nil {
		return found, fmt.Errorf("cannot list processes: %w", err)
	}
	own, _ := os.Readlink(filepath.Join(d.proc, "self/ns/mnt"))
	namespaces := map[string]bool{own: true}
	for _, pid := range entries {
		if ctx.Err() != nil {
			return found, ctx.Err()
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
					found.users = append(found.users, fmt.Sprintf("the mount at %s in the namespace of %s", sysfs.Tidy(mount.Mountpoint), who()))
				}
			}
		}
		switch {
		case !d.holds(pid, f), sysfs.Text(d.proc, pid, "comm") == "multipathd":
		case d.isUdev(pid), d.isOwnLVM(pid):
			found.probed = true
		default:
			found.users = append(found.users, who())
		}
	}
	return found, nil
}

func (d *Devices) holds(pid string, f family) bool {
	descriptors, _ := sysfs.List(d.proc, pid, "fd")
	return slices.ContainsFunc(descriptors, func(fd string) bool {
		return f.byNumber(d.numberOf(filepath.Join(d.proc, pid, "fd", fd))) != ""
	})
}

// isUdev reports whether a process is udev or a program that its rules run.
func (d *Devices) isUdev(pid string) bool {
	switch sysfs.Text(d.proc, pid, "comm") {
	case "systemd-udevd", "(udev-worker)":
		return true
	}
	return strings.Contains(sysfs.Text(d.proc, pid, "cgroup"), "/systemd-udevd.service")
}

// isOwnLVM reports whether a process is an LVM command of lund's. One for another volume may read this one too,
// and one that has been killed takes a moment to end.
func (d *Devices) isOwnLVM(pid string) bool {
	cgroup := sysfs.Text(d.proc, pid, "cgroup")
	isScan := sysfs.Text(d.proc, pid, "comm") == "pvs" && strings.Contains(cgroup, "/lund.service")
	return isScan || strings.Contains(cgroup, "/"+LVMUnitPrefix)
}

// LVMUnitPrefix begins the names of the units in which lund has systemd run LVM.
const LVMUnitPrefix = "lund-lvm-"
