package engine

import (
	"maps"
	"slices"
	"sync"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/stack"
)

// workers is the table of the volumes' goroutines.
type workers struct {
	mu       sync.Mutex // covers the rest, and each worker's inbox
	byName   map[string]*worker
	stopping bool
}

// post hands a call to a volume's worker, and starts one if need be.
func (e *Engine) post(name string, c *call) error {
	t := &e.workers
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stopping {
		return stack.ErrStopping
	}
	w := t.byName[name]
	if w == nil {
		w = e.newWorker(name)
		t.byName[name] = w
		e.running.Go(w.run)
	}
	w.receive(c)
	return nil
}

// stop refuses all later calls, and hands each worker a last one.
func (t *workers) stop(newCall func() *call) (calls []*call) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopping = true
	for _, w := range t.byName {
		c := newCall()
		w.receive(c)
		calls = append(calls, c)
	}
	return calls
}

// add enters a worker that is not running yet.
func (t *workers) add(w *worker) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byName[w.name] = w
}

// takeInbox returns the calls that have come since the last time.
func (t *workers) takeInbox(w *worker) []*call {
	t.mu.Lock()
	defer t.mu.Unlock()
	inbox := w.inbox
	w.inbox = nil
	return inbox
}

// retire removes a worker that has nothing to do, unless a call has just come.
func (t *workers) retire(w *worker) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(w.inbox) > 0 {
		return false
	}
	delete(t.byName, w.name)
	return true
}

func (t *workers) all() []*worker {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.byName))
}

// any calls match with the table's lock held.
func (t *workers) any(match func(*worker) bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, w := range t.byName {
		if match(w) {
			return true
		}
	}
	return false
}

func (t *workers) wakeAll(reason layer.Reason) {
	for _, w := range t.all() {
		w.waker.Wake(reason)
	}
}

// find returns nil for a name that has no worker.
func (t *workers) find(name string) *worker {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byName[name]
}
