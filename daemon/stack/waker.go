package stack

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/layer"
)

// Waker gathers the reasons for a goroutine's next pass.
type Waker struct {
	signal chan struct{}
	next   time.Time // when to wake if nothing else happens; only the sleeper's goroutine uses it

	mu      sync.Mutex
	pending layer.Wakeup
}

// NewWaker returns a waker with nothing pending.
func NewWaker() *Waker { return &Waker{signal: make(chan struct{}, 1)} }

// Wake asks for a pass. It may be called from any goroutine, and does not block.
func (w *Waker) Wake(reason layer.Reason) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pending.Reason |= reason
	w.ring()
}

func (w *Waker) lunsChanged(session int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Contains(w.pending.LUNsChanged, session) {
		w.pending.LUNsChanged = append(w.pending.LUNsChanged, session)
	}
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
func (w *Waker) Take() layer.Wakeup {
	w.mu.Lock()
	defer w.mu.Unlock()
	select {
	case <-w.signal:
	default:
	}
	wakeup := w.pending
	if !w.next.IsZero() && !time.Now().Before(w.next) {
		wakeup.Reason |= layer.Look
	}
	w.pending, w.next = layer.Wakeup{}, time.Time{}
	return wakeup
}
