package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
)

// call is a request that lives in a worker until the volume's picture answers it.
type call interface {
	// advance runs after every look. a is nil while the volume has no record.
	advance(w *worker, a *assessment) (done bool, err error)
}

type pending struct {
	call
	reply chan error // has room for the one reply, so that a caller who left blocks nothing
	err   error
	// deadline is the caller's, and is zero for a call that lund made itself.
	deadline time.Time
}

func newPending(c call) *pending { return &pending{call: c, reply: make(chan error, 1)} }

// clock is the time that a call has.
type clock struct {
	start    time.Time
	deadline time.Time // zero for never
}

func newClock(timeout time.Duration) clock {
	c := clock{start: time.Now()}
	if timeout > 0 {
		c.deadline = c.start.Add(timeout)
	}
	return c
}

// expired reports whether the time is up, and otherwise has the worker wake when it is.
func (c clock) expired(w *worker) bool {
	if c.deadline.IsZero() {
		return false
	}
	if !time.Now().Before(c.deadline) {
		return true
	}
	w.wakeAt(c.deadline)
	return false
}

// remaining is the timeout for a call's next stage, which gets at least a second.
func (c clock) remaining() time.Duration { return max(time.Until(c.deadline), time.Second) }

func (c clock) String() string { return c.deadline.Sub(c.start).String() }

// refused reports whether f is a definite answer, given since the call began.
func (c clock) refused(f failure) bool { return definite(f.err) && !f.at.Before(c.start) }

var (
	errStopping  = volume.Errorf(volume.HostNotReady, "lund is stopping; it takes up unfinished work when it starts again")
	errNotFound  = volume.Errorf(volume.NotFound, "there is no such volume")
	errDetaching = volume.Errorf(volume.Busy, "it is being detached")
)

// answer advances each call, and stops early if one changes the record.
func (w *worker) answer(a *assessment) (answered []*pending) {
	revision := w.revision
	for _, p := range slices.Clone(w.calls) {
		done, err := true, errStopping
		if _, parting := p.call.(*partingCall); parting || !w.halted {
			done, err = p.advance(w, a)
		}
		if done {
			p.err, answered = err, append(answered, p)
			w.calls = slices.DeleteFunc(w.calls, func(other *pending) bool { return other == p })
		}
		if revision != w.revision {
			break
		}
	}
	return answered
}

// callsOf lists the worker's calls of one type.
func callsOf[T call](w *worker) []T {
	var found []T
	for _, p := range w.calls {
		if c, ok := p.call.(T); ok {
			found = append(found, c)
		}
	}
	return found
}

// post hands a call to a volume's worker, and starts one if need be. It needs e.mu held.
func (e *Engine) post(name string, c call) *pending {
	w := e.workers[name]
	if w == nil {
		w = newWorker(e, name)
		e.workers[name] = w
		e.running.Go(w.run)
	}
	p := newPending(c)
	w.inbox = append(w.inbox, p)
	w.nudge(look)
	return p
}

// submit waits for a call's answer. The work goes on if ctx ends first.
func (e *Engine) submit(ctx context.Context, name string, c call, timeout time.Duration) error {
	if timeout <= 0 {
		return volume.Errorf(volume.InvalidArgs, "timeout must be more than 0")
	}
	e.mu.Lock()
	if e.stopping {
		e.mu.Unlock()
		return errStopping
	}
	p := e.post(name, c)
	p.deadline = time.Now().Add(timeout)
	e.mu.Unlock()
	// A call keeps its own time, and then may need a while to undo its work. This is for a
	// worker that is stuck in a look at the host.
	backstop := time.NewTimer(timeout + 2*stepTimeout)
	defer backstop.Stop()
	select {
	case err := <-p.reply:
		return err
	case <-backstop.C:
		return volume.Errorf(volume.Timeout, "no result in time; see its status and lund's journal")
	case <-ctx.Done():
		return errors.Join(errStopping, ctx.Err())
	case <-e.life.Done():
		return errStopping
	}
}

// naming puts what was being done, and to which volume, before an error.
func naming(verb, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot %s %s: %w", verb, volume.Quote(name), err)
}

// Repair looks at a volume again now, and ends its back-off. "" means every volume.
func (e *Engine) Repair(name string) error {
	e.daemons.checkSoon()
	if name == "" {
		e.nudgeAll(repair)
		e.chores.sweepSoon()
		return nil
	}
	if damage, refusal := e.checkRecord(name); damage != nil || refusal != nil {
		return naming("repair", name, errors.Join(damage, refusal))
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	w := e.workers[name]
	if _, listed := e.statuses[name]; !listed || w == nil {
		return naming("repair", name, errNotFound)
	}
	w.nudge(repair)
	return nil
}
