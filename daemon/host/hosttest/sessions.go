package hosttest

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/volume"
)

// sessionState is iscsid, its configuration and its sessions.
type sessionState struct {
	byID   map[int]*session
	logins map[host.Login]chan error // under way in iscsid
	isids  int                       // how many have been given out in this boot

	nodes     []host.NodeRecord
	perPortal int // nr_sessions
	noIscsid  bool
	givenUp   bool // the administrator no longer minds a logout
}

func (s *sessionState) reset() {
	s.byID = map[int]*session{}
	s.logins = map[host.Login]chan error{}
	s.isids = 0
}

type session struct {
	host.Session
	chap volume.CHAP
	isid int
	tape bool

	unbound bool
}

const hostInitiator = "iqn.2026-01.org.example:host"

// AdminLogin is an administrator logging in by hand, and scanning some LUNs.
func (f *Fake) AdminLogin(name string, portal volume.Portal, luns ...uint64) {
	f.AdminLoginBy("default", name, portal, luns...)
}

// AdminLoginBy is AdminLogin by an iface.
func (f *Fake) AdminLoginBy(iface, name string, portal volume.Portal, luns ...uint64) {
	f.do(func() {
		s := f.newSession(host.Login{Target: name, Address: portal.Address(), Iface: iface, CHAP: f.array.Target(name).CHAP})
		for _, lun := range luns {
			_ = f.scan(s, lun, false) // the test can see whether it is there
		}
	})
}

// AdminLogout ends a session behind lund's back.
func (f *Fake) AdminLogout(id int) { f.do(func() { f.dropSession(id) }) }

func (f *Fake) newSession(login host.Login) *session {
	f.instance++
	portal := volume.Portal{Host: login.Address.Addr().String(), Port: login.Address.Port()}
	f.sessions.isids++
	s := &session{chap: login.CHAP, isid: f.sessions.isids, Session: host.Session{
		ID: f.instance, Target: login.Target, Portal: portal, Current: portal.String(), Iface: login.Iface,
		NetDevice: login.Interface, Initiator: login.Initiator, Up: true, RecoveryTimeout: login.RecoveryTimeout,
	}}
	if s.Initiator == "" {
		s.Initiator, s.HostInitiator = hostInitiator, true
	}
	f.sessions.byID[s.ID] = s
	f.reservations.table.Reinstate(f.nexusOf(s))
	f.emit(host.Event{Kind: host.SessionChanged, Session: s.ID})
	return s
}

func (f *Fake) dropSession(id int) {
	for _, d := range f.disks.byName {
		if d.Session == id {
			f.dropDisk(d)
		}
	}
	delete(f.sessions.byID, id)
	f.emit(host.Event{Kind: host.SessionChanged, Session: id})
}

// reconnect is iscsid: it detects lost connections and regains them, with the old credentials.
func (f *Fake) reconnect() {
	for _, s := range f.sessions.byID {
		up := f.array.Answers(s.Portal.Address()) && (s.Up || f.array.Target(s.Target).Accepts(s.chap))
		if up == s.Up {
			continue
		}
		s.Up = up
		s.Current = ""
		if up {
			s.Current = s.Portal.String()
		} else {
			s.Connection.Outages++
		}
		f.emit(host.Event{Kind: host.SessionChanged, Session: s.ID})
	}
	f.checkPaths()
}

// Sessions implements driver.Initiator.
func (p *Process) Sessions(target string) (found []host.Session, _ error) {
	p.look(func(f *Fake) {
		for _, s := range f.sessions.byID {
			if target == "" || volume.SameTarget(target, s.Target) {
				found = append(found, s.Session)
			}
		}
	})
	slices.SortFunc(found, func(a, b host.Session) int { return a.ID - b.ID })
	return found, nil
}

// SessionKeys implements driver.Initiator.
func (p *Process) SessionKeys() (keys []host.SessionKey, _ error) {
	sessions, err := p.Sessions("")
	for _, session := range sessions {
		keys = append(keys, session.Key())
	}
	return keys, err
}

// PendingLogins implements driver.Initiator.
func (p *Process) PendingLogins() (pending []host.Session) {
	p.look(func(f *Fake) {
		for login := range f.sessions.logins {
			portal := volume.Portal{Host: login.Address.Addr().String(), Port: login.Address.Port()}
			pending = append(pending, host.Session{Target: login.Target, Portal: portal, Iface: login.Iface})
		}
	})
	return pending
}

// SetIscsid changes what the machine says of iscsid. Logins and reconnections go on regardless.
func (f *Fake) SetIscsid(running bool) { f.do(func() { f.sessions.noIscsid = !running }) }

// IscsidRunning implements driver.Initiator.
func (p *Process) IscsidRunning() (yes bool) {
	p.look(func(f *Fake) { yes = !f.sessions.noIscsid })
	return yes
}

// ActivateIscsid implements driver.Initiator. It only counts.
func (p *Process) ActivateIscsid(context.Context) {
	p.look(func(f *Fake) { f.counts["ActivateIscsid"]++ })
}

// RemoveOrphanedSessions implements driver.Initiator. This iscsid leaves none.
func (*Process) RemoveOrphanedSessions(context.Context) ([]int, error) { return nil, nil }

// RestartIscsid fails the callers of the logins that are under way. The new iscsid finishes those all the same.
func (f *Fake) RestartIscsid() {
	f.do(func() {
		for _, result := range f.sessions.logins {
			tell(result, volume.Errorf(volume.HostNotReady, "iscsid did not answer"))
		}
	})
}

// tell gives a login's caller its first answer only.
func tell(result chan<- error, err error) {
	select {
	case result <- err:
	default:
	}
}

// SetSessionsPerPortal sets nr_sessions in iscsid.conf.
func (f *Fake) SetSessionsPerPortal(n int) { f.do(func() { f.sessions.perPortal = n }) }

// SessionsPerPortal implements driver.Initiator.
func (p *Process) SessionsPerPortal() (n int) {
	p.look(func(f *Fake) { n = max(f.sessions.perPortal, 1) })
	return n
}

// CheckInterface implements driver.Initiator.
func (*Process) CheckInterface(name string) error {
	if !strings.HasPrefix(name, "eth") {
		return volume.Errorf(volume.InvalidArgs, "no interface is called %s", name)
	}
	return nil
}

// Resolve implements driver.Initiator.
func (p *Process) Resolve(_ context.Context, name string) (addrs []netip.Addr, _ error) {
	p.look(func(f *Fake) { addrs = f.array.Names[name] })
	if len(addrs) == 0 {
		return nil, volume.Errorf(volume.Unreachable, "%w", host.ErrUnknownName)
	}
	return addrs, nil
}

// Reach implements driver.Initiator.
func (p *Process) Reach(ctx context.Context, address netip.AddrPort, _ string) error {
	var state PortalState
	p.look(func(f *Fake) {
		f.counts["Reach"]++
		state = f.array.Portals[address]
	})
	switch state {
	case array.Refusing:
		return volume.Errorf(volume.Unreachable, "%w", host.ErrRefused)
	case array.Silent:
		if err := blocking.Sleep(ctx, probeTime); err != nil {
			return err
		}
		return volume.Errorf(volume.Unreachable, "no answer")
	default:
		return nil
	}
}

// Login implements driver.Initiator. Like iscsid, it carries on when its caller goes away.
func (p *Process) Login(ctx context.Context, login host.Login) error {
	result := make(chan error, 1)
	if err := p.change(ctx, "Login", func(f *Fake) error {
		if f.sessions.logins[login] != nil {
			return volume.Errorf(volume.Failed, "a login is already under way")
		}
		f.sessions.logins[login] = result
		takes := loginTime
		if f.array.Portals[login.Address] == array.Stalling {
			takes = login.Timeout - time.Second
		}
		f.later(takes, func() {
			delete(f.sessions.logins, login)
			tell(result, f.finishLogin(login))
		})
		return nil
	}); err != nil {
		return err
	}
	if p.Alive != nil && !p.Alive("Login in flight") {
		return errDead
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (f *Fake) finishLogin(login host.Login) error {
	t := f.array.Target(login.Target)
	switch {
	case !f.array.Answers(login.Address):
		return volume.Errorf(volume.Unreachable, "no answer")
	case t == nil:
		return volume.Errorf(volume.NoSuchTarget, "no such target")
	case !t.Accepts(login.CHAP), f.quirks().OwnNameOnly && login.Initiator != "":
		return volume.Errorf(volume.AuthenticationFailed, "credentials refused")
	}
	for _, s := range f.sessions.byID {
		if s.Iface == login.Iface && s.Portal.Address() == login.Address && volume.SameTarget(s.Target, login.Target) {
			return nil
		}
	}
	f.newSession(login)
	return nil
}

// Logout implements driver.Initiator.
func (p *Process) Logout(ctx context.Context, s host.Session) error {
	return p.change(ctx, "Logout", func(f *Fake) error {
		if !strings.HasPrefix(s.Iface, "lund") && !f.sessions.givenUp {
			f.harmed("logged out of the administrator's session %d", s.ID)
		}
		for _, d := range f.disks.byName {
			mayHaveDisks := f.machine.shuttingDown || s.Iface == host.SurveyIface
			if d.Session == s.ID && !mayHaveDisks {
				f.harmed("logged out of session %d, which had disk %s", s.ID, d.Name)
			}
		}
		f.dropSession(s.ID)
		return nil
	})
}

// Unbind leaves a session that has no disk as an iscsid does that dies in its logout.
func (f *Fake) Unbind(id int) { f.do(func() { f.sessions.byID[id].unbound = true }) }

// Unbound implements driver.Initiator.
func (p *Process) Unbound(s host.Session) (yes bool) {
	p.look(func(f *Fake) { yes = f.sessions.byID[s.ID] != nil && f.sessions.byID[s.ID].unbound })
	return yes
}

// Discover implements driver.Initiator.
func (p *Process) Discover(ctx context.Context, login host.Login) (targets []volume.Target, _ error) {
	err := p.change(ctx, "Discover", func(f *Fake) error {
		if !f.array.Answers(login.Address) {
			return volume.Errorf(volume.Unreachable, "no answer")
		}
		targets = f.array.SendTargets()
		return nil
	})
	return targets, err
}

// SetRecoveryTimeout implements driver.Initiator.
func (p *Process) SetRecoveryTimeout(s host.Session, d volume.RideOut) error {
	return p.changeNow("SetRecoveryTimeout", func(f *Fake) error {
		if live := f.sessions.byID[s.ID]; live != nil {
			live.RecoveryTimeout = d
		}
		return nil
	})
}
