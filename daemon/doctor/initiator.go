package doctor

import (
	"context"
	"os"
	"regexp"

	"github.com/lund-storage/lund/daemon/iscsi"
	"github.com/lund-storage/lund/daemon/volume"
)

// RFC 7143, section 4.2.7.
var wellFormed = regexp.MustCompile(`(?i)^(iqn\.\d{4}-\d{2}\.[^\s"'_]+|eui\.[0-9a-f]{16}|naa\.([0-9a-f]{16}){1,2})$`)

func (e *exam) initiator(context.Context) string {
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
	return name
}
