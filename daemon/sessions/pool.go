// Package sessions is the one place where iSCSI sessions are made and ended. Volumes share them:
// each claims the sessions of its paths before it uses them, and the last to leave logs out.
package sessions

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/volume"
)

// hangTimeout is for an iscsid that does not keep to its own timeouts.
const hangTimeout = 30 * time.Second

// Host is what the pool needs of the machine.
type Host struct {
	Initiator driver.Initiator
	Disks     driver.Disks
	Inventory driver.Inventory
}

// Pool is the sessions of a host.
type Pool struct {
	life     context.Context //nolint:containedctx // a login outlives the step that asked for it
	host     Host
	log      *slog.Logger
	metrics  volume.Metrics
	sweepDue chan struct{}

	mu      sync.Mutex // covers the rest, and each entry's users and callers
	entries map[host.SessionKey]*entry
	leaving map[int]bool // foreign sessions that are being logged out, which no volume may borrow
}

// entry is a session that is claimed or being worked on. It need not exist on the host.
type entry struct {
	users   map[User]func() // each with the function that wakes it
	callers int             // holding or waiting for the turn
	turn    chan struct{}   // full during a login or logout; covers the rest

	loginErr error // of the latest login
	loginAt  time.Time
}

// User is one path of one volume.
type User struct {
	Volume string
	LUN    uint64
}

// NewPool returns a pool with no claims. Its logins end with life.
func NewPool(life context.Context, h Host, log *slog.Logger, metrics volume.Metrics) *Pool {
	return &Pool{
		life: life, host: h, log: log, metrics: metrics, sweepDue: make(chan struct{}, 1),
		entries: map[host.SessionKey]*entry{}, leaving: map[int]bool{},
	}
}

// edit runs change on the key's entry, which exists for as long as it is of use.
func (p *Pool) edit(key host.SessionKey, change func(*entry)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e := p.entries[key]
	if e == nil {
		e = &entry{users: map[User]func(){}, turn: make(chan struct{}, 1)}
		p.entries[key] = e
	}
	change(e)
	if len(e.users) == 0 && e.callers == 0 {
		delete(p.entries, key)
	}
}

// Claim keeps a session from being logged out. wake, which must not block, is called after each login.
func (p *Pool) Claim(key host.SessionKey, user User, wake func()) {
	p.edit(key, func(e *entry) { e.users[user] = wake })
}

// Unclaim reports whether that was the last claim.
func (p *Pool) Unclaim(key host.SessionKey, user User) (last bool) {
	p.edit(key, func(e *entry) {
		delete(e.users, user)
		last = len(e.users) == 0
	})
	return last
}

func (p *Pool) isClaimed(key host.SessionKey) (claimed bool) {
	p.edit(key, func(e *entry) { claimed = len(e.users) > 0 })
	return claimed
}

// inTurn runs do while no other login or logout of the session does.
func (p *Pool) inTurn(ctx context.Context, key host.SessionKey, do func(*entry) error) error {
	var own *entry
	p.edit(key, func(e *entry) {
		own = e
		e.callers++
	})
	defer p.edit(key, func(e *entry) { e.callers-- })
	select {
	case own.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-own.turn }()
	return do(own)
}

// Login makes sure that the session exists. A failure that is newer than since is shared and not
// repeated, so that many volumes on one dead portal cost no more than one. ctx can end the
// waiting, but not the login itself, because iscsid would carry on unwatched.
func (p *Pool) Login(ctx context.Context, key host.SessionKey, login host.Login, since time.Time) error {
	return p.inTurn(ctx, key, func(e *entry) error {
		sessions, err := p.host.Initiator.Sessions(login.Target)
		if err != nil || findOwn(sessions, key) != nil {
			return err
		}
		if e.loginErr != nil && e.loginAt.After(since) {
			return e.loginErr
		}
		// Trying TCP first starts no process for a dead portal, and can be given up at any time.
		err = p.host.Initiator.Reach(ctx, login.Address, login.Interface)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err == nil {
			err = p.loginOnce(login)
		}
		e.loginErr, e.loginAt = err, time.Now()
		if err != nil {
			p.metrics.LoginFailed(err)
			return err
		}
		p.edit(key, wakeUsers)
		return nil
	})
}

func wakeUsers(e *entry) {
	for _, wake := range e.users {
		wake()
	}
}

func (p *Pool) loginOnce(login host.Login) error {
	ctx, cancel := context.WithTimeout(p.life, login.Timeout+hangTimeout)
	defer cancel()
	err := p.host.Initiator.Login(ctx, login)
	if err != nil {
		// If iscsid has died, the next try starts another, which would take up what it left. The sweep reports a failure.
		cleanUp, cancel := context.WithTimeout(p.life, hangTimeout)
		defer cancel()
		_ = p.removeOrphans(cleanUp)
	}
	return err
}

var errHalfLoggedOut = volume.Errorf(volume.Unreachable, "the session was left half logged out, and is being replaced")

// AwaitLogout waits out a logout that began before the caller's claim, and finishes one that iscsid died in.
func (p *Pool) AwaitLogout(ctx context.Context, key host.SessionKey, session host.Session) error {
	return p.inTurn(ctx, key, func(*entry) error {
		if !host.OwnIface(session.Iface) || !p.host.Initiator.Unbound(session) {
			return nil
		}
		return cmp.Or(p.logoutIfEmpty(ctx, session), errHalfLoggedOut)
	})
}

// LogoutIfUnused logs out of lund's own session, unless a volume has claimed it or it still has a disk.
func (p *Pool) LogoutIfUnused(ctx context.Context, key host.SessionKey) error {
	return p.inTurn(ctx, key, func(*entry) error {
		if p.isClaimed(key) {
			return nil
		}
		sessions, err := p.host.Initiator.Sessions(key.Target)
		session := findOwn(sessions, key)
		if err != nil || session == nil {
			return err
		}
		return p.logoutIfEmpty(ctx, *session)
	})
}

func (p *Pool) logoutIfEmpty(ctx context.Context, session host.Session) error {
	used, err := p.host.Disks.HasDisks(session)
	// Nothing can be using the disks that a survey has left.
	if err != nil || (used && session.Iface != host.SurveyIface) {
		return err
	}
	err = p.host.Initiator.Logout(ctx, session)
	if err != nil {
		return err
	}
	p.log.Info("logged out", "target", session.Target, "portal", session.Portal.String())
	return nil
}

// LogoutGivenUp is LogoutIfUnused for a session that an administrator has given up, whoever made it.
func (p *Pool) LogoutGivenUp(ctx context.Context, session host.Session) error {
	key := session.Key()
	if host.OwnIface(session.Iface) {
		return p.LogoutIfUnused(ctx, key)
	}
	return p.inTurn(ctx, key, func(*entry) error {
		// This comes before the look at the claims, so that a volume that comes later makes a session of its own.
		defer p.markLeaving(session.ID)()
		sessions, err := p.host.Initiator.Sessions(session.Target)
		exists := slices.ContainsFunc(sessions, func(s host.Session) bool { return s.ID == session.ID })
		if err != nil || !exists || p.Needed(session, sessions) {
			return err
		}
		_, hasOtherDevices, err := p.host.Inventory.DisksOf(session)
		if err != nil || hasOtherDevices {
			return err
		}
		return p.logoutIfEmpty(ctx, session)
	})
}

func (p *Pool) markLeaving(id int) (unmark func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.leaving[id] = true
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.leaving, id)
	}
}

// Usable lists the sessions to a target that a volume may run on.
func (p *Pool) Usable(target string) ([]host.Session, error) {
	sessions, err := p.host.Initiator.Sessions(target)
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(sessions, func(s host.Session) bool { return p.leaving[s.ID] }), err
}

// Needed reports whether a volume has claimed a session, or may have borrowed it. siblings are
// the sessions to its target.
func (p *Pool) Needed(session host.Session, siblings []host.Session) bool {
	its := session.Key()
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, e := range p.entries {
		// A foreign session may go by a host name, which could be any address.
		samePortal := key.Target == its.Target && (key.Address == its.Address || !its.Address.IsValid())
		mayBeBorrowed := !host.OwnIface(its.Iface) && samePortal && findOwn(siblings, key) == nil
		if len(e.users) > 0 && (key == its || mayBeBorrowed) {
			return true
		}
	}
	return false
}

// findOwn finds the session that lund made for a key, among those of its target.
func findOwn(sessions []host.Session, key host.SessionKey) *host.Session {
	for i, s := range sessions {
		if s.Iface == key.Iface && s.Portal.Address() == key.Address {
			return &sessions[i]
		}
	}
	return nil
}
