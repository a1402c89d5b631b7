package stack

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lund-storage/lund/daemon/layer"
)

// Waker gathers the reasons for a goroutine's next pass.
type Waker struct {
	signal       chan struct{}
	next         time.Time // when to wake if nothing else happens; only the sleeper's goroutine uses it
	previousNext time.Time // next, as the latest Take found it
	screen       atomic.Pointer[layer.Screen]
	// passBegan is nil while the goroutine sleeps.
	passBegan atomic.Pointer[time.Time]

	mu      sync.Mutex
	pending layer.Reason
}

// NewWaker returns a waker with nothing pending.
func NewWaker() *Waker { return &Waker{signal: make(chan struct{}, 1)} }

// Wake asks for a pass. It may be called from any goroutine, and does not block.
func (w *Waker) Wake(reason layer.Reason) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pending |= reason
	w.ring()
}

// ring ends the sleep, with no reason to read the host again.
func (w *Waker) ring() {
	select {
	case w.signal <- struct{}{}:
	default:
	}
}

// WakeAt asks for a pass at a time. The request lasts until the next Take.
func (w *Waker) WakeAt(t time.Time) {
	if w.next.IsZero() || t.Before(w.next) {
		w.next = t
	}
}

// Sleep returns true when a pass is wanted, or false when ctx ends.
func (w *Waker) Sleep(ctx context.Context) bool {
	w.passBegan.Store(nil)
	var due <-chan time.Time
	if !w.next.IsZero() {
		due = time.After(time.Until(w.next))
	}
	select {
	case <-w.signal:
	case <-due:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Take begins a pass. It has to come before the pass reads anything, so that a request
// which arrives during the pass brings another one.
func (w *Waker) Take() layer.Reason {
	w.passBegan.Store(new(time.Now()))
	w.mu.Lock()
	defer w.mu.Unlock()
	select {
	case <-w.signal:
	default:
	}
	reason := w.pending
	if !w.next.IsZero() && !time.Now().Before(w.next) {
		reason |= layer.Look
	}
	w.pending, w.previousNext, w.next = 0, w.next, time.Time{}
	return reason
}

// stuckAfter is far beyond any pass, which waits for nothing but sysfs and the state directory.
const stuckAfter = time.Minute

// CheckAlive returns an error if the pass under way is stuck. what names the goroutine. It may be called from any other.
func (w *Waker) CheckAlive(what string) error {
	began := w.passBegan.Load()
	if began == nil || time.Since(*began) <= stuckAfter {
		return nil
	}
	return fmt.Errorf("the loop of %s has been stuck for %s", what, time.Since(*began).Round(time.Second))
}
