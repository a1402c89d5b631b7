package stack

import (
	"sync"
	"time"
)

const (
	// passesAtOnce bounds the passes that share the CPU. An outage wakes every volume, and hundreds of passes that
	// interleave would each last as long as all of them together. Those that wait here gather their events into one pass.
	passesAtOnce = 8
	// turnLimit keeps a pass that is stuck from holding up the others.
	turnLimit = time.Second
)

// Turns admits passes in the order in which they come.
type Turns chan struct{}

// NewTurns returns the turns of one host.
func NewTurns() Turns { return make(Turns, passesAtOnce) }

// Run runs a pass in its turn. No turn lasts beyond turnLimit, which bounds the wait.
func (t Turns) Run(pass func()) {
	t <- struct{}{}
	endTurn := sync.OnceFunc(func() { <-t })
	defer endTurn()
	defer time.AfterFunc(turnLimit, endTurn).Stop()
	pass()
}
