package pool

import (
	"slices"
	"sync/atomic"

	"github.com/lund-storage/lund/dbus/client"
)

// maxFailures outlasts a restart of lund, with the controller's pauses between tries.
const maxFailures = 6

// lead finds out that a leader should make way for a host that can reach the array.
type lead struct {
	failures atomic.Int32 // in a row
	zeroing  atomic.Int32 // the wipes under way, which another leader would have to read again
}

// note passes over an error that says nothing of the array, such as a mistake in a claim.
func (l *lead) note(err error) {
	isThisHosts := err != nil && slices.Contains([]client.Kind{client.Unreachable, client.Unavailable, client.HostNotReady}, client.KindOf(err))
	switch {
	case isThisHosts:
		l.failures.Add(1)
	case err == nil:
		l.failures.Store(0)
	}
}

func (l *lead) isInVain() bool { return l.failures.Load() >= maxFailures && l.zeroing.Load() == 0 }
