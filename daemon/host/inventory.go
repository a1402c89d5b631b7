package host

import (
	"github.com/lund-storage/lund/daemon/volume"
)

// NodeRecord is an entry of open-iscsi's database.
type NodeRecord struct {
	Target string
	Portal volume.Portal
	Iface  string // the iface name
	AtBoot bool   // open-iscsi logs in by it at boot
	Path   string
}
