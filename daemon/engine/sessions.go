package engine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// owners is the one place where sessions are made and ended. Volumes claim the sessions of
// their routes before they use them, and the last to leave logs out.
type owners struct {
	host  wholeHost
	log   *slog.Logger
	tally volume.Metrics

	mu        sync.Mutex // covers the rest, and each owner's claims and visitors
	byKey     map[sessionKey]*owner
	condemned map[int]bool // foreign sessions that are being logged out, which no volume may borrow
}

type owner struct {
	claims   map[claim]bool
	visitors int           // holding or waiting for the turn
	turn     chan struct{} // full during a login or logout; covers last
	last     failure       // of the latest login
}

type claim struct {
	by  *worker
	lun uint64
}

// edit runs change on the key's owner, which exists for as long as it is of use.
func (o *owners) edit(key sessionKey, change func(*owner)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	own := o.byKey[key]
	if own == nil {
		own = &owner{claims: map[claim]bool{}, turn: make(chan struct{}, 1)}
		o.byKey[key] = own
	}
	change(own)
	if len(own.claims) == 0 && own.visitors == 0 {
		delete(o.byKey, key)
	}
}

func (o *owners) claim(w *worker, key routeKey) {
	o.edit(key.sessionKey, func(own *owner) { own.claims[claim{w, key.lun}] = true })
}

// unclaim reports whether that was the last claim.
func (o *owners) unclaim(w *worker, key routeKey) (last bool) {
	o.edit(key.sessionKey, func(own *owner) {
		delete(own.claims, claim{w, key.lun})
		last = len(own.claims) == 0
	})
	return last
}

// inTurn runs do while no other login or logout of the session does.
func (o *owners) inTurn(ctx context.Context, key sessionKey, do func(*owner) error) error {
	var own *owner
	o.edit(key, func(found *owner) { own = found; own.visitors++ })
	defer o.edit(key, func(*owner) { own.visitors-- })
	select {
	case own.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-own.turn }()
	return do(own)
}

// login makes sure that the session exists. A failure newer than since is shared instead of
// repeated, so that many volumes on one dead portal cost no more than one. ctx can end the
// waiting, but only life ends the login itself, because iscsid would carry on unwatched.
func (o *owners) login(ctx, life context.Context, key sessionKey, login host.Login, since time.Time) error {
	return o.inTurn(ctx, key, func(own *owner) error {
		sessions, err := o.host.Sessions(login.Target)
		if err != nil || ownSession(sessions, key) != nil {
			return err
		}
		if own.last.err != nil && own.last.at.After(since) {
			return own.last.err
		}
		// Trying TCP first starts no process for a dead portal, and can be given up at any time.
		if err = o.host.Reach(ctx, login.Address, login.Interface); ctx.Err() != nil {
			return ctx.Err()
		} else if err == nil {
			err = o.loginOnce(life, login)
		}
		own.last = failure{err, time.Now()}
		if err != nil {
			o.tally.LoginFailed(err)
		} else {
			o.edit(key, func(*owner) {
				for c := range own.claims {
					c.by.nudge(look)
				}
			})
		}
		return err
	})
}

func (o *owners) loginOnce(ctx context.Context, login host.Login) error {
	// iscsid's own timeout should end it; this one is for an iscsid that hangs.
	ctx, cancel := context.WithTimeout(ctx, login.Timeout+stepTimeout)
	defer cancel()
	err := o.host.Login(ctx, login)
	if err != nil {
		// If iscsid has died, the next try starts another, which would take up what it left. The sweep reports a failure.
		_ = o.removeRemnants(ctx)
	}
	return err
}

func (o *owners) removeRemnants(ctx context.Context) error {
	removed, err := o.host.RemoveOrphanedSessions(ctx)
	for _, id := range removed {
		o.log.Info("removed a session that iscsid died in making or ending", "session", id)
	}
	return err
}

// settle waits out a logout that began before the caller's claim, and finishes one that iscsid died in.
func (o *owners) settle(ctx context.Context, key sessionKey, session host.Session) error {
	return o.inTurn(ctx, key, func(*owner) error {
		if !host.OwnIface(session.Iface) || !o.host.Unbound(session) {
			return nil
		}
		return cmp.Or(o.logoutIfEmpty(ctx, session), errHalfLoggedOut)
	})
}

var errHalfLoggedOut = volume.Errorf(volume.Unreachable, "the session was left half logged out, and is being replaced")

// retire logs out of the key's session unless a volume has claimed it or it still has a disk.
func (o *owners) retire(ctx context.Context, key sessionKey) error {
	return o.inTurn(ctx, key, func(own *owner) error {
		var claimed bool
		if o.edit(key, func(*owner) { claimed = len(own.claims) > 0 }); claimed {
			return nil
		}
		sessions, err := o.host.Sessions(key.target)
		session := ownSession(sessions, key)
		if err != nil || session == nil {
			return err
		}
		return o.logoutIfEmpty(ctx, *session)
	})
}

func (o *owners) logoutIfEmpty(ctx context.Context, session host.Session) error {
	if used, err := o.host.HasDisks(session); err != nil || used {
		return err
	}
	if err := o.host.Logout(ctx, session); err != nil {
		return err
	}
	o.log.Info("logged out", "target", session.Target, "portal", session.Portal.String())
	return nil
}

// dismiss is retire for a session that an administrator has given up, whoever made it.
func (o *owners) dismiss(ctx context.Context, session host.Session) error {
	key := keyOfSession(session)
	if host.OwnIface(session.Iface) {
		return o.retire(ctx, key)
	}
	return o.inTurn(ctx, key, func(*owner) error {
		// Before the look at the claims, so that a volume that comes later makes a session of its own.
		o.condemn(session.ID, true)
		defer o.condemn(session.ID, false)
		sessions, err := o.host.Sessions(session.Target)
		if err != nil || !slices.ContainsFunc(sessions, func(s host.Session) bool { return s.ID == session.ID }) || o.needed(session, sessions) {
			return err
		}
		if _, others, err := o.host.DisksOf(session); err != nil || others {
			return err
		}
		return o.logoutIfEmpty(ctx, session)
	})
}

func (o *owners) condemn(id int, condemned bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if delete(o.condemned, id); condemned {
		o.condemned[id] = true
	}
}

// usable lists the sessions to a target that a volume may run on.
func (o *owners) usable(target string) ([]host.Session, error) {
	sessions, err := o.host.Sessions(target)
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.DeleteFunc(sessions, func(s host.Session) bool { return o.condemned[s.ID] }), err
}

// needed reports whether a volume has claimed a session, or may have borrowed it. siblings are
// the sessions to its target.
func (o *owners) needed(session host.Session, siblings []host.Session) bool {
	its := keyOfSession(session)
	o.mu.Lock()
	defer o.mu.Unlock()
	for key, own := range o.byKey {
		// A foreign session may go by a host name, which could be any address.
		borrows := !host.OwnIface(its.label) && key.target == its.target &&
			(key.address == its.address || !its.address.IsValid()) && ownSession(siblings, key) == nil
		if len(own.claims) > 0 && (key == its || borrows) {
			return true
		}
	}
	return false
}

func keyOfSession(s host.Session) sessionKey {
	return sessionKey{strings.ToLower(s.Target), s.Portal.Address(), s.Iface}
}

// sweep retires lund's sessions that nothing claims: a login that outlived a crash, a logout
// that a forced detach gave up on, or a session whose last foreign disk has gone.
func (o *owners) sweep(ctx context.Context) error {
	unremoved := o.removeRemnants(ctx)
	sessions, err := o.host.Sessions("")
	err = errors.Join(unremoved, err)
	for _, s := range sessions {
		key := keyOfSession(s)
		var idle bool
		o.edit(key, func(own *owner) { idle = len(own.claims) == 0 && own.visitors == 0 })
		if idle && host.OwnIface(s.Iface) {
			err = errors.Join(err, o.retire(ctx, key))
		}
	}
	return err
}

var errLoginPending = volume.Errorf(volume.Timeout, "a login from before a restart of lund or iscsid has not ended")
