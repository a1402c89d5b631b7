package engine

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
)

const (
	// sweepDelay lets a burst of events, and the work that caused it, pass first.
	sweepDelay = 2 * time.Second
	// shutdownPoll is how often systemd is asked about a shutdown while a volume has no path.
	shutdownPoll = 2 * time.Second
	// shutdownPatience is the last chance that a shutdown gives a path to return.
	shutdownPatience = 10 * time.Second
	// rouseEvery is iscsid's own pause between two tries at a session.
	rouseEvery = 3 * time.Second
	// stuckAfter is far beyond any pass, which waits for nothing but sysfs and the state disk.
	stuckAfter = time.Minute
)

// chores is the state of the work that belongs to no one volume.
type chores struct {
	sweepDue chan struct{}
	stalled  atomic.Int32 // attached volumes with no path
	severed  atomic.Int32 // volumes with a session that is down
	hopeless atomic.Bool  // a shutdown has waited long enough for them
}

func (c *chores) sweepSoon() {
	select {
	case c.sweepDue <- struct{}{}:
	default:
	}
}

// recount keeps a volume in a count for as long as it belongs there.
func recount(count *atomic.Int32, counted *bool, belongs bool) {
	if belongs && !*counted {
		count.Add(1)
	} else if !belongs && *counted {
		count.Add(-1)
	}
	*counted = belongs
}

func (e *Engine) startChores() {
	e.chores.sweepSoon()
	e.running.Go(e.sweep)
	e.running.Go(e.watchForShutdown)
	e.running.Go(e.rouseIscsid)
	e.running.Go(e.watchDaemons)
	e.running.Go(e.keepRereading)
}

// pause waits, and reports whether the engine is still running.
func (e *Engine) pause(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-e.life.Done():
		return false
	}
}

func (e *Engine) sweep() {
	var last error
	for {
		select {
		case <-e.chores.sweepDue:
		case <-e.life.Done():
			return
		}
		if !e.pause(sweepDelay) {
			return
		}
		ctx, cancel := context.WithTimeout(e.life, stepTimeout)
		err := e.owners.sweep(ctx)
		cancel()
		if err != nil && e.life.Err() == nil {
			if last == nil {
				e.log.Warn("cannot log out of an unused session; lund keeps trying", "error", err)
			}
			e.chores.sweepSoon()
			e.pause(stepTimeout)
		}
		last = err
	}
}

// rouseIscsid makes sure that someone is reconnecting the sessions that are down. Debian does not
// restart an iscsid that has died, and nothing shows that until a session needs it.
func (e *Engine) rouseIscsid() {
	for e.pause(rouseEvery) {
		if e.chores.severed.Load() > 0 {
			ctx, cancel := context.WithTimeout(e.life, rouseEvery)
			e.host.ActivateIscsid(ctx)
			cancel()
		}
	}
}

// watchForShutdown frees an unmount that would otherwise hold a shutdown for the whole
// ride-out. lund's own stop comes too late for that: it is ordered after the unmounts.
func (e *Engine) watchForShutdown() {
	for e.pause(shutdownPoll) {
		if e.chores.stalled.Load() > 0 && e.host.ShuttingDown(e.life) && e.pause(shutdownPatience) {
			e.chores.hopeless.Store(true)
			e.nudgeAll(look)
			return
		}
	}
}

// Alive returns an error if a volume's loop is stuck, and hangs if the engine's lock is.
func (e *Engine) Alive() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := time.Since(e.started)
	for name, w := range e.workers {
		if since := time.Duration(w.busy.Load()); since != 0 && now-since > stuckAfter {
			return fmt.Errorf("the loop of volume %s has been stuck for %s", volume.Quote(name), (now - since).Round(time.Second))
		}
	}
	return nil
}
