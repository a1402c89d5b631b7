package layer

import (
	"context"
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

// Screen is asked when a target reports that a session has other LUNs now. It returns true if the volume is
// certainly not affected, and so needs no pass. It runs outside the worker's goroutine, so it may read only a finished State.
type Screen func(ctx context.Context, session int) (isUnaffected bool)

// Clock lets a layer ask for passes.
type Clock interface {
	// Wake asks for a pass. It may be called from any goroutine, and does not block.
	Wake(reason Reason)
	// WakeAt asks for one at a time. The request lasts until the next pass that plans.
	WakeAt(t time.Time)
	// LookAgain restarts the pass under way, since the layer's state is out of date.
	LookAgain()
	// SetScreen replaces the volume's Screen. With nil, every such report brings a pass.
	SetScreen(screen Screen)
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
