package layer

import (
	"net/netip"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// Reason is why a pass is wanted. Reasons that arrive together are merged.
type Reason uint32

// The reasons. Each of them has the host read again.
const (
	Look      Reason = 1 << iota // only read the host
	Recheck                      // also ask the target and the filesystem whether all is well
	Reconnect                    // also retry now the portals that could not be reached
	Retry                        // also retry now every step, unless its credentials were refused
	Repair                       // recheck, retry every step even if its credentials were refused, and discover again
)

// Rechecks reports whether the routine checks are due.
func (r Reason) Rechecks() bool { return r&(Recheck|Repair) != 0 }

// Hurries reports whether a step that ended in err should be tried again now.
func (r Reason) Hurries(err error) bool {
	kind := volume.KindOf(err)
	switch {
	case r&Repair != 0:
		return true
	case r&Retry != 0:
		return !refusesSecret(kind)
	}
	return r&Reconnect != 0 && kind == volume.Unreachable
}

// Wakeup is all that has asked for a pass since the last one.
type Wakeup struct {
	Reason Reason
	// LUNsChanged lists the sessions on which the target has reported that its list of LUNs has changed.
	LUNsChanged []int
}

// Clock lets a layer ask for passes.
type Clock interface {
	// Wake asks for a pass. It may be called from any goroutine, and does not block.
	Wake(reason Reason)
	// WakeAt asks for one at a time. The request lasts until the next pass.
	WakeAt(t time.Time)
	// LookAgain restarts the pass under way, since the layer's state is out of date.
	LookAgain()
}

// Topic is something that events are about.
type Topic struct {
	Kind      host.EventKind // SessionChanged, DiskChanged, MapChanged, MountChanged or NetworkChanged
	Session   int
	LUN       uint64
	WWID      string
	Directory string
	Address   netip.Addr // not valid for a host name that has none
}
