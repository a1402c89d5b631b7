package stack

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
)

const (
	// passesAtOnce bounds the passes that share the CPU. An outage wakes every volume, and hundreds of passes that
	// interleave would each last as long as all of them together. A volume that waits handles all its events in one pass.
	passesAtOnce = 4
	// stuckLimit is how long no pass may end before those under way are taken to be stuck, and give up their turns.
	// Passes that are only slow keep theirs, because more passes at once would make each slower still.
	stuckLimit = time.Second
)

// Turns admits passes in the order in which they come.
type Turns struct {
	running, givingWay blocking.Locks[struct{}]
	ended              atomic.Uint64 // counts passes
}

// NewTurns returns the turns of one host.
func NewTurns() *Turns { return &Turns{running: blocking.Locks[struct{}]{Holders: passesAtOnce}} }

// Run runs a pass in its turn, or at once when ctx has ended.
func (t *Turns) Run(ctx context.Context, pass func()) {
	defer t.ended.Add(1)
	unlock, err := t.running.Lock(ctx, struct{}{})
	if err == nil {
		endTurn := sync.OnceFunc(unlock)
		defer endTurn()
		done := make(chan struct{})
		defer close(done)
		endedBefore := t.ended.Load()
		watch := time.AfterFunc(stuckLimit, func() {
			t.awaitStandstill(endedBefore, done)
			endTurn()
		})
		defer watch.Stop()
	}
	pass()
}

// awaitStandstill returns when no pass has ended for stuckLimit, or done is closed.
// endedBefore is how many passes had ended one stuckLimit before the call.
func (t *Turns) awaitStandstill(endedBefore uint64, done <-chan struct{}) {
	for t.ended.Load() != endedBefore {
		endedBefore = t.ended.Load()
		select {
		case <-time.After(stuckLimit):
		case <-done:
			return
		}
	}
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
