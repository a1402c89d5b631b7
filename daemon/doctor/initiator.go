package doctor

import (
	"context"
	"os"
	"regexp"
	"slices"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/iscsi"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// RFC 7143, section 4.2.7.
var wellFormed = regexp.MustCompile(`(?i)^(iqn\.\d{4}-\d{2}\.[^\s"'_]+|eui\.[0-9a-f]{16}|naa\.([0-9a-f]{16}){1,2})$`)

func (e *exam) initiator(ctx context.Context) string {
	names, err := iscsi.ReadSettings(e.path("etc/iscsi/initiatorname.iscsi"), "InitiatorName")
	name := names["InitiatorName"]
	switch {
	case err != nil && !os.IsNotExist(err):
		e.report(cannotLook, err)
	case name == "":
		e.report(noInitiatorName)
	case !wellFormed.MatchString(name) || volume.CheckISCSIName("name", name) != nil:
		e.report(badInitiatorName, volume.Quote(name))
	}
	settings, _ := iscsi.ReadSettings(e.path("etc/iscsi/iscsid.conf"), "node.") // without it, the defaults ping
	for _, key := range []string{"node.conn[0].timeo.noop_out_interval", "node.conn[0].timeo.noop_out_timeout"} {
		if settings[key] == "0" {
			e.report(noPings, key)
		}
	}
	if settings["node.session.scan"] != "manual" && e.hasSessionFromEarlierIscsid() {
		e.automaticScan(ctx)
	}
	return name
}

// hasSessionFromEarlierIscsid reports whether iscsid has had to take the settings of one of lund's sessions from iscsid.conf.
func (e *exam) hasSessionFromEarlierIscsid() bool {
	all, _ := e.units() // the daemons check reports that
	iscsid := all["iscsid.service"]
	if iscsid["ActiveState"] != "active" {
		return false
	}
	dir := e.path("sys/class/iscsi_session")
	sessions, _ := sysfs.List(dir)
	return slices.ContainsFunc(sessions, func(session string) bool {
		return host.OwnIface(sysfs.Text(dir, session, "ifacename")) && sysfs.Text(dir, session, "creator") != iscsid["MainPID"]
	})
}

// From 2.1.10 on, an array's announcement makes iscsid look only at the disks that it has.
func (e *exam) automaticScan(ctx context.Context) {
	installed := e.versionOf(ctx, "iscsiadm", "--version")
	if installed != nil && slices.Compare(installed, version{2, 1, 10}) < 0 {
		e.report(automaticScan, installed)
	}
}
