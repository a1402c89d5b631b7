// Package reservation is the SCSI-3 persistent reservations of the fake host's array. It has no lock of its own.
package reservation

import (
	"maps"
	"net/netip"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
)

// ErrUnknownCommand is the answer to a command that the target does not have.
var ErrUnknownCommand = volume.Errorf(volume.Unsupported, "the target refused a command")

// Quirks make the array differ from one that keeps every promise. The zero value has none.
type Quirks struct {
	NoReservations bool
	NoPersistence  bool
	NoAbort        bool
	NoFullStatus   bool
	Lax            bool // all of a host's paths may write if one is registered, as within a portal group of LIO's
	Unenforced     bool // anyone may write
	OwnNameOnly    bool // it refuses logins under any initiator name but the host's
	Full           bool // there is no room for another registration
	Forgetful      bool // a registration ends with its connection

	// These take a part out of the protocol, to show that the tests detect that.
	NoBarrier bool // a write barrier only seems to be suspended
	NoParking bool // parking a key frees the LUN

	// Pause is how long a reservation command or a write is held up at each of its stages.
	Pause func() time.Duration
	// TimesOut says whether an order fails, though it is still to be carried out.
	TimesOut func() bool
	// Dawdle is how much longer an order takes to reach the array.
	Dawdle func() time.Duration
}

// PauseOr returns the next Pause, or the usual time of an array that has none.
func (q *Quirks) PauseOr(usual time.Duration) time.Duration {
	if q.Pause == nil {
		return usual
	}
	return q.Pause()
}

// Nexus is an I_T nexus: a session as the target knows it.
type Nexus struct {
	Machine   int // 0 for one that is not in the test
	ISID      int // the numbers start again at each boot
	Portal    netip.AddrPort
	Initiator string
}

// Table holds the reservations of all LUNs. All machines on an array share it.
type Table struct {
	Quirks Quirks

	luns map[string]*LUN // by WWID
}

// NewTable returns a table in which every LUN is free.
func NewTable() *Table { return &Table{luns: map[string]*LUN{}} }

// LUN returns the logical unit of a WWID.
func (t *Table) LUN(wwid string) *LUN {
	if t.luns[wwid] == nil {
		t.luns[wwid] = &LUN{quirks: &t.Quirks, keys: map[Nexus]uint64{}, writes: map[*Write]bool{}, late: map[Nexus]func(){}}
	}
	return t.luns[wwid]
}

// Forget drops the matching registrations from every LUN.
func (t *Table) Forget(match func(Nexus) bool) {
	for _, l := range t.luns {
		l.drop(func(n Nexus, _ uint64) bool { return match(n) })
	}
}

// Reinstate is a login. It ends the writes of an earlier session with that nexus, as after a reboot (RFC 7143, 6.3.5).
func (t *Table) Reinstate(n Nexus) {
	for _, l := range t.luns {
		maps.DeleteFunc(l.writes, func(w *Write, _ bool) bool { return w.from == n })
	}
}
