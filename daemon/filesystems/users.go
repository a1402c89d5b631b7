package filesystems

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// usersOf names, as far as it can, what keeps a mount busy: " by ...", or "".
func (f *Filesystems) usersOf(directory string) string {
	var users []string
	table, _ := f.current()
	for inner := range table {
		if inner != directory && volume.Within(inner, directory) {
			users = append(users, "the mount on "+volume.Quote(inner))
		}
	}
	pids, _ := sysfs.List("/proc")
	for _, pid := range pids {
		if _, err := strconv.Atoi(pid); err == nil && uses(filepath.Join("/proc", pid), directory) {
			users = append(users, fmt.Sprintf("%s (pid %s)", sysfs.Tidy(sysfs.Text("/proc", pid, "comm")), pid))
		}
	}
	if len(users) == 0 {
		return ""
	}
	const most = 8
	slices.Sort(users)
	if len(users) > most {
		users = append(users[:most], "others")
	}
	return " by " + strings.Join(users, ", ")
}

// uses reads links only, since to follow one could hang on a dead filesystem.
func uses(process, directory string) bool {
	links := []string{"cwd", "root", "exe"}
	fds, _ := sysfs.List(process, "fd")
	for _, fd := range fds {
		links = append(links, "fd/"+fd)
	}
	return slices.ContainsFunc(links, func(link string) bool {
		to, err := os.Readlink(filepath.Join(process, link))
		return err == nil && volume.Within(to, directory)
	})
}
