package reconcile

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"time"
)

// Owner is the goroutine on whose behalf steps run.
type Owner struct {
	Ctx    context.Context //nolint:containedctx // steps outlive the pass that started them
	Log    *slog.Logger
	Go     func(func())    // starts a goroutine
	Wake   func()          // is called from a step's goroutine when it has ended
	WakeAt func(time.Time) // is told when a step that has to wait will be due
	// Explain may reword the error of a step.
	Explain func(Op, error) error
}

// Group is the runners of one owner. Their steps share its locks.
// Only the owner's goroutine may use a Group or its runners.
type Group struct {
	owner   Owner
	locks   map[Lock]int
	running int
}

// NewGroup returns a group in which nothing runs.
func NewGroup(owner Owner) *Group { return &Group{owner: owner, locks: map[Lock]int{}} }

// Busy reports whether any step is running, or has a result that has not been collected.
func (g *Group) Busy() bool { return g.running > 0 }

func (g *Group) blocks(policy Policy) bool {
	return slices.ContainsFunc(policy.WaitsFor, func(lock Lock) bool { return g.locks[lock] > 0 })
}

func (g *Group) enter(policy Policy) {
	g.running++
	for _, lock := range policy.Takes {
		g.locks[lock]++
	}
}

func (g *Group) leave(policy Policy) {
	g.running--
	for _, lock := range policy.Takes {
		g.locks[lock]--
		if g.locks[lock] == 0 {
			delete(g.locks, lock)
		}
	}
}

// PanicError is a panic that Contain has caught.
type PanicError struct{ Value, Stack string }

func (e *PanicError) Error() string { return "internal error: " + e.Value }

// Contain turns a panic into an error. A fault that one volume provokes then does not end the
// process, which would leave the reservations of all the others undefended.
func Contain(do func() error) (err error) {
	defer func() {
		value := recover()
		if value != nil {
			err = &PanicError{Value: fmt.Sprint(value), Stack: string(debug.Stack())}
		}
	}()
	return do()
}
