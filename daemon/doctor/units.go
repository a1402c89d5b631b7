package doctor

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/lund-storage/lund/daemon/sysfs"
)

const lundUnit = "lund.service"

var (
	unitNames = []string{lundUnit, "iscsid.service", "iscsid.socket", "multipathd.service", "systemd-udevd.service", "dbus.socket"}
	// Each of these, unless it is at its default, gives a unit a mount namespace.
	namespaceSettings = []string{
		"ProtectSystem", "ProtectHome", "PrivateTmp", "PrivateDevices", "PrivateMounts", "PrivateIPC", "ProtectKernelTunables",
		"ProtectKernelModules", "ProtectKernelLogs", "ProtectControlGroups", "ProtectProc", "ProcSubset", "ReadWritePaths", "ReadOnlyPaths",
		"InaccessiblePaths", "ExecPaths", "NoExecPaths", "BindPaths", "BindReadOnlyPaths", "TemporaryFileSystem", "RootDirectory", "LogNamespace",
	}
	bonds = []string{"Requires", "Requisite", "BindsTo", "PartOf"}
	// lund must stop before each of these at shutdown.
	underneath = []string{"iscsid.service", "multipathd.service", "network-online.target", "open-iscsi.service", "iscsi.service"}
)

// units has the properties of each unit.
type units map[string]map[string]string

func (m Machine) readUnits(ctx context.Context) (units, error) {
	properties := slices.Concat([]string{"LoadState", "ActiveState", "UnitFileState", "MainPID", "After", "Before"}, bonds, namespaceSettings)
	out, err := m.Run(ctx, "systemctl", append([]string{"show", "--property=" + strings.Join(properties, ",")}, unitNames...)...)
	blocks := strings.Split(strings.TrimSpace(out), "\n\n")
	if err != nil || len(blocks) != len(unitNames) {
		return nil, fmt.Errorf("systemctl does not answer (%s)", sysfs.Tidy(cmp.Or(out, fmt.Sprint(err))))
	}
	all := units{}
	for i, block := range blocks {
		all[unitNames[i]] = map[string]string{}
		for line := range strings.SplitSeq(block, "\n") {
			key, value, _ := strings.Cut(line, "=")
			all[unitNames[i]][key] = value
		}
	}
	return all, nil
}

// lund returns the properties of lund's unit, or reports why there are none.
func (e *exam) lund() (map[string]string, bool) {
	all, err := e.units()
	if err != nil {
		e.report(cannotLook, err)
	} else if state := all[lundUnit]["LoadState"]; state != "loaded" {
		e.report(noUnit, state)
	}
	return all[lundUnit], len(e.findings) == 0
}

func (e *exam) daemons(context.Context) string {
	lund, loaded := e.lund()
	all, err := e.units()
	if err != nil {
		return ""
	}
	active := func(unit string) bool {
		return slices.Contains([]string{"active", "reloading"}, all[unit]["ActiveState"])
	}
	sessions, _ := sysfs.List(e.path("sys/class/iscsi_session"))
	for _, d := range []struct {
		unit, consequence string
		excused           bool
	}{
		{lundUnit, "no path is repaired and no exclusive volume defended", !loaded},
		{"iscsid.service", "nothing logs in or reconnects", active("iscsid.socket") && len(sessions) == 0}, // the first login starts it
		{"multipathd.service", "no path is added or brought back", false},
		{"systemd-udevd.service", "no new disk becomes ready", false},
		{"dbus.socket", "no call reaches lund", false},
	} {
		if !active(d.unit) && !d.excused {
			e.report(daemonDown, d.unit, all[d.unit]["ActiveState"], d.consequence)
		}
	}
	if !active("multipathd.service") && e.Has("mpathconf") && sysfs.Inode(e.path("etc/multipath.conf")) == 0 {
		e.report(noMultipathConf)
	}
	if state := lund["UnitFileState"]; loaded && state != "enabled" {
		e.report(notEnabled, state)
	}
	if program, _ := os.Readlink(e.path("proc", lund["MainPID"], "exe")); strings.HasSuffix(program, " (deleted)") {
		e.report(oldProcess)
	}
	return "lund, iscsid, multipathd, udev and D-Bus are ready"
}

func (e *exam) unitOrder(context.Context) string {
	lund, ok := e.lund()
	if !ok {
		return ""
	}
	has := func(property, unit string) bool { return slices.Contains(strings.Fields(lund[property]), unit) }
	var missing []string
	for _, unit := range underneath {
		// On Debian, iscsi.service is an alias, and systemd shows only the main name.
		if !has("After", unit) && (unit != "iscsi.service" || !has("After", "open-iscsi.service")) {
			missing = append(missing, "after "+unit)
		}
		for _, bond := range bonds {
			if has(bond, unit) {
				e.report(bound, bond+"="+unit)
			}
		}
	}
	if !has("Before", "remote-fs-pre.target") {
		missing = append(missing, "before remote-fs-pre.target")
	}
	if len(missing) > 0 {
		e.report(unordered, strings.Join(missing, ", "))
	}
	return "lund stops before iscsid, multipathd and the network"
}

func (e *exam) mountNamespace(context.Context) string {
	lund, ok := e.lund()
	if !ok {
		return ""
	}
	for _, setting := range namespaceSettings {
		if value := lund[setting]; !slices.Contains([]string{"", "no", "default", "all"}, value) {
			e.report(namespaceSetting, setting+"="+value)
		}
	}
	its, _ := os.Readlink(e.path("proc", lund["MainPID"], "ns/mnt"))
	if hosts, _ := os.Readlink(e.path("proc/1/ns/mnt")); its != "" && hosts != "" && its != hosts {
		e.report(ownNamespace)
	}
	return "lund's mounts are the host's"
}
