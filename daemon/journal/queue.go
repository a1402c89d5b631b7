package journal

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/journal"
)

const (
	// queueLength allows four entries for each of the 4,096 volumes that a host may have.
	queueLength = 16 << 10
	// sendPatience is how long a caller waits, so that its entry usually outlives a crash that follows.
	sendPatience = 100 * time.Millisecond
	// flushPatience is how long an exit waits.
	flushPatience = 5 * time.Second
)

// sendFunc is journal.Send.
type sendFunc func(message string, priority journal.Priority, fields map[string]string) error

// queue keeps a slow journald from holding up its callers. journald is slowest in an outage,
// when the kernel floods it and the callers have paths to fail.
type queue struct {
	entries chan entry
	lagging atomic.Bool // a caller has given up waiting, and the queue has not been empty since
	dropped atomic.Int64
}

type entry struct {
	send func()
	sent chan struct{}
}

// queued returns a send that soon stops waiting for the given one, and a function that waits for all that it has been given.
func queued(send sendFunc, length int) (_ sendFunc, flush func()) {
	q := &queue{entries: make(chan entry, length)}
	go q.run(send)
	return func(message string, priority journal.Priority, fields map[string]string) error {
		q.add(priority, func() {
			_ = send(message, priority, fields) // there is nowhere to report it
		})
		return nil
	}, q.flush
}

// add keeps the last quarter of the queue for errors, such as those that tell of lost writes.
func (q *queue) add(priority journal.Priority, send func()) {
	isNearlyFull := len(q.entries) >= cap(q.entries)*3/4
	if isNearlyFull && priority > journal.PriErr {
		q.dropped.Add(1)
		return
	}
	e := entry{send, make(chan struct{})}
	select {
	case q.entries <- e:
	default:
		q.dropped.Add(1)
		return
	}
	if q.lagging.Load() {
		return
	}
	select {
	case <-e.sent:
	case <-time.After(sendPatience):
		q.lagging.Store(true)
	}
}

func (q *queue) run(send sendFunc) {
	for e := range q.entries {
		e.send()
		if len(q.entries) == 0 {
			q.lagging.Store(false)
			q.reportDropped(send)
		}
		close(e.sent)
	}
}

func (q *queue) reportDropped(send sendFunc) {
	dropped := q.dropped.Swap(0)
	if dropped > 0 {
		message := fmt.Sprintf("%d messages are missing, since journald did not take them in time", dropped)
		_ = send(message, journal.PriWarning, commonFields()) // as above
	}
}

func (q *queue) flush() {
	last, timeout := entry{func() {}, make(chan struct{})}, time.After(flushPatience)
	select {
	case q.entries <- last:
	case <-timeout:
		return
	}
	select {
	case <-last.sent:
	case <-timeout:
	}
}
