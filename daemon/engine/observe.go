package engine

import (
	"cmp"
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

func (l looker) path(route records.Path) (p path, err error) {
	p = path{Path: route, key: keyOf(route)}
	sessions, ok := l.sessions[p.key.target]
	if !ok {
		if sessions, err = l.e.owners.usable(route.Target); err != nil {
			return p, fmt.Errorf("cannot list sessions: %w", err)
		}
		l.sessions[p.key.target] = sessions
	}
	if p.session = route.SessionAmong(sessions, l.spec); p.session != nil {
		if p.disk, err = l.e.host.Disk(*p.session, route.LUN); err != nil {
			return p, fmt.Errorf("cannot read the disk at %s: %w", route.Portal, err)
		}
	}
	return p, nil
}

// observe reads the host, and drops from memory whatever the host now contradicts.
// It goes on past what it cannot read.
func (w *worker) observe() (situation, lookErrors) {
	w.hopeless = w.e.chores.hopeless.Load()
	s := situation{now: time.Now(), revision: w.revision, rec: *w.rec, memory: w.memory, attempts: w.attempts}
	s.stopped = w.e.daemons.stopped()
	var unread lookErrors
	if !s.rec.Phase.OffHost() {
		unread.devices = w.observeDevices(&s)
	}
	// Without the device, a mount of it would pass for someone else's.
	if unread.devices == nil {
		unread.mounts = w.observeMounts(&s)
	}
	return s, unread
}

func (w *worker) observeDevices(s *situation) error {
	var mapErr, gateErr, pathErr error
	if w.wwid != "" {
		s.mp, mapErr = w.e.host.Map(w.wwid)
		s.veiled = w.e.host.MapHidden(w.wwid)
	}
	if mapErr != nil {
		mapErr = fmt.Errorf("cannot read the multipath map: %w", mapErr)
	}
	s.sighting = w.sightings.now()
	if s.held() {
		s.gate, gateErr = w.e.host.Barrier(w.wwid)
	}
	if mapErr == nil && gateErr == nil {
		w.observeLink(s)
	}
	wanted := w.wantedRoutes(s.rec)
	l := w.e.looker(s.rec.Spec)
	for _, route := range s.rec.Presence.Paths {
		p, err := l.path(route)
		if err != nil {
			pathErr = err
			continue
		}
		p.wanted = indexOf(wanted, p.key) >= 0
		// If the map cannot be read, the path would wrongly be remembered as outside it.
		if mapErr == nil {
			p.pathMemory = w.remember(s, p)
		}
		s.paths = append(s.paths, p)
	}
	return cmp.Or(mapErr, gateErr, pathErr)
}

func (w *worker) wantedRoutes(rec records.Record) []records.Path {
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
	if !p.answering() || m.serial != 0 && m.serial != p.disk.Instance {
		m.identity = nil
		m.doubts++
	}
	earlier := m.serial
	m.serial = 0
	if p.disk != nil {
		m.serial = p.disk.Instance
	}
	entry, inMap := s.inMap(p)
	// A hold of this process lasts as long as its disk, also while that is outside the map.
	diskHasGone := earlier != 0 && earlier != m.serial
	noEarlierHold := m.hold == holdUnknown && (!inMap || entry.Active && m.identity != nil)
	if diskHasGone || noEarlierHold {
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
