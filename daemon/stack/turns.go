package stack

import (
	"context"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
)

const (
	// passesAtOnce bounds the passes that share the CPU. An outage wakes every volume, and hundreds of passes that
	// interleave would each last as long as all of them together. A volume that waits handles all its events in one pass.
	passesAtOnce = 8
	// turnLimit keeps a pass that is stuck from holding up the others.
	turnLimit = time.Second
)

// Turns admits passes in the order in which they come.
type Turns struct{ running, givingWay blocking.Locks[struct{}] }

// NewTurns returns the turns of one host.
func NewTurns() *Turns { return &Turns{running: blocking.Locks[struct{}]{Holders: passesAtOnce}} }

// Run runs a pass in its turn, or at once when ctx has ended. After turnLimit the pass goes on, but no longer counts.
func (t *Turns) Run(ctx context.Context, pass func()) {
	unlock, err := t.running.Lock(ctx, struct{}{})
	if err == nil {
		endTurn := sync.OnceFunc(unlock)
		defer endTurn()
		overdue := time.AfterFunc(turnLimit, endTurn)
		defer overdue.Stop()
	}
	pass()
}

// GiveWay comes before work that can wait, and returns early if ctx ends. Its callers go through the queue one at a time,
// so they are not delayed on an idle host, and take little from the repairs on a busy one.
func (t *Turns) GiveWay(ctx context.Context) {
	unlock, err := t.givingWay.Lock(ctx, struct{}{})
	if err != nil {
		return
	}
	defer unlock()
	t.Run(ctx, func() {})
}
