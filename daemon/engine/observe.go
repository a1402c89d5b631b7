package engine

import (
	"fmt"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// looker reads the host for one pass, and asks for each target's sessions once.
type looker struct {
	e        *Engine
	spec     volume.Spec
	sessions map[string][]host.Session
}

func (e *Engine) looker(spec volume.Spec) looker {
	return looker{e, spec, map[string][]host.Session{}}
}

func (l looker) path(route records.Route) (p path, err error) {
	p = path{Route: route, key: keyOf(route)}
	sessions, ok := l.sessions[p.key.target]
	if !ok {
		if sessions, err = l.e.owners.usable(route.Target); err != nil {
			return p, fmt.Errorf("cannot list sessions: %w", err)
		}
		l.sessions[p.key.target] = sessions
	}
	if p.session = sessionFor(sessions, route, l.spec); p.session != nil {
		if p.disk, err = l.e.host.Disk(*p.session, route.LUN); err != nil {
			return p, fmt.Errorf("cannot read the disk at %s: %w", route.Portal, err)
		}
	}
	return p, nil
}

// observe reads the host, and drops from memory whatever the host now contradicts.
func (w *worker) observe() (s situation, err error) {
	w.hopeless = w.e.chores.hopeless.Load()
	s = situation{now: time.Now(), revision: w.revision, rec: *w.rec, memory: w.memory, attempts: w.attempts}
	if s.rec.Phase == records.Dormant {
		return s, w.observeMounts(&s)
	}
	if w.wwid != "" {
		if s.mp, err = w.e.host.Map(w.wwid); err != nil {
			return s, fmt.Errorf("cannot read the multipath map: %w", err)
		}
		s.veiled = w.e.host.Veiled(w.wwid)
	}
	if s.sighting = w.sightings.now(); s.held() {
		if s.gate, err = w.e.host.Gate(w.wwid); err != nil {
			return s, err
		}
	}
	w.observeLink(&s)
	wanted := w.wantedRoutes(s.rec)
	l := w.e.looker(s.rec.Spec)
	for _, route := range s.rec.Presence.Routes {
		p, err := l.path(route)
		if err != nil {
			return s, err
		}
		p.wanted = indexOf(wanted, p.key) >= 0
		p.pathMemory = w.remember(&s, p)
		s.paths = append(s.paths, p)
	}
	return s, w.observeMounts(&s)
}

func (w *worker) wantedRoutes(rec records.Record) []records.Route {
	return wantedRoutes(rec, w.e.settings.Load(), w.resolved, w.e.store.Key())
}

func (w *worker) memoryOf(key routeKey) *pathMemory {
	if w.paths[key] == nil {
		w.paths[key] = &pathMemory{}
	}
	return w.paths[key]
}

// claimSession counts a route among its session's users.
func (w *worker) claimSession(key routeKey) {
	if m := w.memoryOf(key); !m.claimed && key.address.IsValid() {
		w.e.owners.claim(w, key)
		m.claimed, m.left = true, false
	}
}

// staleVerdict is how long after a release multipathd (0.9.4) may still act on a check that it
// began in the outage. It would then keep a sound path out for another 5 s.
const staleVerdict = 6 * time.Second

// remember updates a route's memory from a fresh look, and returns a copy.
func (w *worker) remember(s *situation, p path) pathMemory {
	m := w.memoryOf(p.key)
	if p.wanted && s.goingUp() {
		w.claimSession(p.key)
	}
	if !p.answering() || m.serial != 0 && m.serial != p.disk.Serial {
		m.identity = nil
		m.doubts++
	}
	if m.serial = 0; p.disk != nil {
		m.serial = p.disk.Serial
	}
	entry, inMap := s.inMap(p)
	if !inMap || entry.Active && m.hold == holdUnknown && m.identity != nil {
		m.hold = holdOff
	}
	if !p.answering() {
		m.released = time.Time{}
	}
	switch rose := entry.Failures > m.failures; {
	case rose && m.hold == holdOff && s.now.Sub(m.released) < staleVerdict:
		m.hold, m.released = holdOn, m.released.Add(-staleVerdict) // only once
	case rose:
		m.recheck = true
		m.falls++
	}
	m.failures = entry.Failures
	m.forgotten = m.forgotten && !p.sessionUp()
	if !p.sessionUp() {
		// What failed for want of a session deserves a try as soon as there is one.
		w.attempts.reset(s.now, func(key attemptKey, _ *attempt) bool {
			return key.route == p.key && (key.op == opScan || key.op == opIdentify || key.op == opUnhold || key.op == opEnrol)
		})
	}
	return *m
}
