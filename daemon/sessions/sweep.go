package sessions

import (
	"context"
	"errors"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
)

const (
	// sweepDelay lets a burst of events, and the work that caused it, pass first.
	sweepDelay = 2 * time.Second
	// sweepRetry is the pause after a sweep that has failed.
	sweepRetry = 30 * time.Second
)

// SweepSoon asks for a sweep. It does not block.
func (p *Pool) SweepSoon() {
	select {
	case p.sweepDue <- struct{}{}:
	default:
	}
}

// KeepSweeping logs out of lund's sessions that nothing claims: a login that outlived a crash, a
// logout that a forced detach gave up on, or a session whose last foreign disk has gone.
// It must not start before the stored volumes have made their claims.
func (p *Pool) KeepSweeping() {
	p.SweepSoon()
	failing := false
	for p.awaitSweep() {
		err := p.sweep()
		if err != nil && p.life.Err() == nil {
			if !failing {
				p.log.Warn("cannot log out of an unused session; lund keeps trying", "error", err)
			}
			p.SweepSoon()
			_ = blocking.Sleep(p.life, sweepRetry) // awaitSweep sees the end
		}
		failing = err != nil
	}
}

func (p *Pool) awaitSweep() bool {
	select {
	case <-p.sweepDue:
		return blocking.Sleep(p.life, sweepDelay) == nil
	case <-p.life.Done():
		return false
	}
}

func (p *Pool) sweep() error {
	ctx, cancel := context.WithTimeout(p.life, hangTimeout)
	defer cancel()
	unremoved := p.removeOrphans(ctx)
	keys, err := p.host.Initiator.SessionKeys()
	err = errors.Join(unremoved, err)
	for _, key := range keys {
		var idle bool
		p.edit(key, func(e *entry) { idle = len(e.users) == 0 && e.callers == 0 })
		if idle && host.OwnIface(key.Iface) {
			err = errors.Join(err, p.LogoutIfUnused(ctx, key))
		}
	}
	return err
}

func (p *Pool) removeOrphans(ctx context.Context) error {
	removed, err := p.host.Initiator.RemoveOrphanedSessions(ctx)
	for _, id := range removed {
		p.log.Info("removed a session that iscsid died in making or ending", "session", id)
	}
	return err
}
