package engine

import (
	"context"
	"sync/atomic"
	"time"
)

// daemons knows whether multipathd and iscsid run. Neither sends an event when it stops, and I/O
// goes on without them until a path fails.
type daemons struct {
	noMultipathd, noIscsid atomic.Bool
	checkDue               chan struct{}
}

// stoppedDaemons is a copy that stays the same while a volume is assessed.
type stoppedDaemons struct{ multipathd, iscsid bool }

func (d *daemons) stopped() stoppedDaemons {
	return stoppedDaemons{multipathd: d.noMultipathd.Load(), iscsid: d.noIscsid.Load()}
}

func (d *daemons) checkSoon() {
	select {
	case d.checkDue <- struct{}{}:
	default:
	}
}

// watchDaemons asks once for the whole host. It does not ask while there is no volume, since asking can start a daemon.
func (e *Engine) watchDaemons() {
	for {
		if e.hasVolumes() {
			e.checkMultipathd(e.life)
			e.checkIscsid()
		}
		settings := e.settings.Load()
		interval := settings.CheckInterval * 4 / 5
		if e.daemons.stopped() != (stoppedDaemons{}) {
			interval = min(interval, settings.RetryInterval)
		}
		select {
		case <-time.After(interval):
		case <-e.daemons.checkDue:
		case <-e.life.Done():
			return
		}
	}
}

func (e *Engine) hasVolumes() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.statuses) > 0
}

// checkMultipathd reports whether multipathd runs, and has every volume's health follow.
func (e *Engine) checkMultipathd(ctx context.Context) bool {
	running := e.host.MultipathdRunning(ctx)
	e.noteDaemon(&e.daemons.noMultipathd, !running)
	return running
}

// checkIscsid first gives iscsid.socket the chance to start an iscsid that has died.
func (e *Engine) checkIscsid() {
	running := e.host.IscsidRunning()
	if !running {
		ctx, cancel := context.WithTimeout(e.life, rouseEvery)
		defer cancel()
		e.host.ActivateIscsid(ctx)
		e.pause(rouseEvery)
		running = e.host.IscsidRunning()
	}
	e.noteDaemon(&e.daemons.noIscsid, !running)
}

func (e *Engine) noteDaemon(stopped *atomic.Bool, now bool) {
	if stopped.Swap(now) != now {
		e.nudgeAll(look)
		e.daemons.checkSoon()
	}
}

// daemonProblems lists the stopped daemons that the volume needs to survive the loss of a path.
func (a *assessment) daemonProblems() (problems []string) {
	if a.stopped.multipathd && a.rec.LUN.Mapped {
		problems = append(problems, "multipathd is not running, so ride_out does not apply and a new path cannot join; run systemctl start multipathd")
	}
	if a.stopped.iscsid {
		problems = append(problems, "iscsid is not running, so a lost connection would stay lost; run systemctl start iscsid")
	}
	return problems
}
