package lab

import (
	"fmt"
	"os"
)

// mpathconf has the settings that Red Hat's "mpathconf --enable" writes.
const mpathconf = `defaults {
	user_friendly_names yes
	find_multipaths yes
}

blacklist_exceptions {
	property "(SCSI_IDENT_|ID_WWN)"
}

blacklist {
}
`

// chosenMultipathConf returns the guests' multipath.conf that $LUND_LAB_MULTIPATH names.
func chosenMultipathConf() (string, error) {
	switch choice := os.Getenv("LUND_LAB_MULTIPATH"); choice {
	case "", "stock":
		return "", nil
	case "mpathconf":
		return mpathconf, nil
	default:
		return "", fmt.Errorf("LUND_LAB_MULTIPATH is %q: it must be stock or mpathconf", choice)
	}
}

// FriendlyNames reports whether the guests' multipathd calls its maps mpatha, mpathb and so on.
func (s *Scene) FriendlyNames() bool { return s.lab.multipathConf == mpathconf }
