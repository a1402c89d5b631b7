package doctor

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lund-storage/lund/daemon/sysfs"
)

const fstab, crypttab = "/etc/fstab", "/etc/crypttab"

// tableLine is a line of fstab or crypttab that takes effect at boot, and names a block device.
type tableLine struct {
	where   string // such as "/etc/fstab line 3"
	source  string // as written
	device  string // the path that systemd waits for
	options []string
	isSwap  bool
	opens   string // for crypttab, the path of the device that it makes
}

func (l tableLine) String() string { return fmt.Sprintf("%s (%s)", l.where, sysfs.Tidy(l.source)) }

func (l tableLine) has(option string) bool {
	return slices.ContainsFunc(l.options, func(o string) bool { return o == option || strings.HasPrefix(o, option+"=") })
}

// bootTables reads both files. A host need not have either.
func (m Machine) bootTables() (lines []tableLine, _ error) {
	const typeColumn, optionsColumn = 2, 3
	for _, file := range []string{fstab, crypttab} {
		sourceColumn := map[string]int{fstab: 0, crypttab: 1}[file]
		text, err := os.ReadFile(m.path(file))
		if err != nil && !os.IsNotExist(err) {
			return nil, err
		}
		for i, row := range strings.Split(string(text), "\n") {
			columns := strings.Fields(row)
			if len(columns) <= sourceColumn || strings.HasPrefix(columns[0], "#") {
				continue
			}
			line := tableLine{where: fmt.Sprint(file, " line ", i+1), source: columns[sourceColumn], device: deviceOf(columns[sourceColumn])}
			if len(columns) > optionsColumn {
				line.options = strings.Split(columns[optionsColumn], ",")
			}
			line.isSwap = file == fstab && len(columns) > typeColumn && columns[typeColumn] == "swap"
			if file == crypttab {
				line.opens = "/dev/mapper/" + columns[0]
			}
			if line.device != "" && !line.has("noauto") {
				lines = append(lines, line)
			}
		}
	}
	return lines, nil
}

// deviceOf returns the path in /dev that a source stands for, or "" if it is no block device.
func deviceOf(source string) string {
	tag, value, _ := strings.Cut(source, "=")
	switch {
	case slices.Contains([]string{"UUID", "LABEL", "PARTUUID", "PARTLABEL", "ID"}, tag):
		escaped := strings.NewReplacer(`\040`, `\x20`, "/", `\x2f`).Replace(strings.Trim(value, `"'`))
		return "/dev/disk/by-" + strings.ToLower(tag) + "/" + escaped
	case strings.HasPrefix(source, "/dev/"):
		return source
	}
	return ""
}

// kernelNameAt returns the device that a path leads to now, or "".
func (m Machine) kernelNameAt(path string) string {
	resolved, err := filepath.EvalSymlinks(m.path(path))
	if err != nil {
		return ""
	}
	return filepath.Base(resolved)
}
