package stack

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/reconcile"
)

// maxCheckDelay is how many intervals a routine check gives way to other work.
const maxCheckDelay = 3

// routineChecks times the checks of one stack. Only the stack's goroutine calls its methods.
type routineChecks struct {
	shared *Shared
	waker  *Waker

	next  time.Time   // zero if none is scheduled
	timer *time.Timer // of that check
	isDue atomic.Bool
	// isSpread is set once the stack has moved out of step with those that began with it.
	isSpread bool
}

// schedule sets a time for the next check, unless it has one.
func (c *routineChecks) schedule() {
	if !c.next.IsZero() {
		return
	}
	now, interval := time.Now(), c.shared.Settings().CheckInterval
	if !c.isSpread {
		interval, c.isSpread = reconcile.Jitter(interval), true
	}
	c.next = now.Add(interval)
	beat := blocking.LastBeat(c.next)
	if beat.Sub(now) > interval/2 {
		c.next = beat
	}
	c.timer = time.AfterFunc(c.next.Sub(now), func() {
		ctx, cancel := context.WithTimeout(c.shared.Ctx, maxCheckDelay*interval)
		defer cancel()
		c.shared.Turns.GiveWay(ctx)
		c.isDue.Store(true)
		c.waker.ring()
	})
}

// takeDue reports whether it is time for a check.
func (c *routineChecks) takeDue() bool {
	wasShortened := time.Until(c.next) > c.shared.Settings().CheckInterval
	if !c.isDue.Swap(false) && !wasShortened {
		return false
	}
	c.stop()
	c.isSpread = !wasShortened
	return true
}

func (c *routineChecks) stop() {
	if c.timer != nil {
		c.timer.Stop()
	}
	c.next, c.timer = time.Time{}, nil
}
