package engine

import (
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// worker reconciles one volume. Only its own goroutine touches the fields below the first group.
type worker struct {
	e       *Engine
	name    string
	wake    chan struct{}
	urges   atomic.Uint32
	notices atomic.Uint64 // the sessions whose target has said that its LUNs have changed
	results chan func()
	inbox   []*pending   // covered by e.mu
	busy    atomic.Int64 // when the pass under way began, counted from the engine's start; 0 between passes

	calls        []*pending
	afterPublish []func()
	jobs         int // goroutines that owe a result
	topics       []topic
	next         time.Time   // when to wake if nothing else happens
	revision     int         // rises whenever the last look goes out of date
	lives        int         // rises whenever a teardown ends
	halted       bool        // lund is stopping, so no step is started
	stalled      bool        // counted in e.chores.stalled
	severed      bool        // counted in e.chores.severed
	failing      bool        // the loss of I/O has been logged
	calm         *assessment // the last pass's, if it found only routine checks to do and nobody waiting
	noNews       bool        // set by a result that only confirms the last pass

	sightings sightings // has a lock of its own

	rec *records.Record // nil until the first save, and after the last
	life
}

// life is what a worker holds from the start of an attach to the end of its teardown.
type life struct {
	memory
	log       *slog.Logger
	paths     map[routeKey]*pathMemory
	histories map[routeKey]*history
	attempts  attempts
	resolved  map[volume.Portal]netip.AddrPort
	nextCheck time.Time
	resumed   bool  // an earlier process began it
	fatal     error // why the attach can never succeed
	trouble   error // why the last pass could not look or save

	refusedTakeover volume.Takeover // what the last try at the reservation was allowed

	wasMounted map[string]bool     // by directory
	refusals   map[string]error    // why a mount was given up, until its callers have heard
	unmet      *volume.MountStatus // a declared mount that could not even be recorded
	release    releaseAttempt
	autoDetach failure // of the last detach that nobody called for
}

func newWorker(e *Engine, name string) *worker {
	w := &worker{e: e, name: name, wake: make(chan struct{}, 1), results: make(chan func())}
	w.sightings.wake, w.sightings.failures = func() { w.nudge(look) }, map[routeKey]string{}
	w.forget()
	return w
}

func (w *worker) forget() {
	w.life = life{
		log:   w.e.log.With("volume", w.name),
		paths: map[routeKey]*pathMemory{}, histories: map[routeKey]*history{},
		attempts: attempts{}, resolved: map[volume.Portal]netip.AddrPort{},
		wasMounted: map[string]bool{}, refusals: map[string]error{},
	}
}

// nudge wakes the worker, from any goroutine and without waiting.
func (w *worker) nudge(u urge) {
	w.urges.Or(uint32(u))
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *worker) wakeAt(t time.Time) {
	if w.next.IsZero() || t.Before(w.next) {
		w.next = t
	}
}

func (w *worker) run() {
	for {
		w.busy.Store(int64(time.Since(w.e.started)) + 1)
		w.pass()
		w.busy.Store(0)
		if w.retire() {
			return
		}
		if !w.await() {
			return
		}
		w.drain()
	}
}

// await returns when there is cause for a pass, or false when the engine ends.
func (w *worker) await() bool {
	var due <-chan time.Time
	if !w.next.IsZero() {
		due = time.After(time.Until(w.next))
	}
	for {
		select {
		case <-w.wake:
			if w.confirm() {
				continue
			}
		case <-due:
		case apply := <-w.results:
			w.noNews = false
			if apply(); w.noNews {
				continue
			}
		case <-w.e.life.Done():
			return false
		}
		return true
	}
}

// drain takes in whatever else is ready, so that one pass serves it all.
func (w *worker) drain() {
	for {
		select {
		case <-w.wake:
		case apply := <-w.results:
			apply()
		default:
			return
		}
	}
}

// retire ends a worker that has neither a record nor a caller.
func (w *worker) retire() bool {
	w.e.mu.Lock()
	defer w.e.mu.Unlock()
	idle := w.rec == nil && len(w.calls) == 0 && len(w.inbox) == 0 && w.jobs == 0
	if idle {
		delete(w.e.workers, w.name)
	}
	return idle
}

// spawn runs a job in a goroutine of its own, and then what it returns in the worker's.
func (w *worker) spawn(job func() (apply func())) {
	w.jobs++
	w.e.running.Go(func() {
		apply := job()
		select {
		case w.results <- func() { w.jobs--; apply() }:
		case <-w.e.life.Done():
		}
	})
}

// pass looks, plans and answers calls, again and again until the record stands still.
func (w *worker) pass() {
	// The urges first: a call that misses this pass must leave its own, or confirm would take its wake.
	w.next = time.Time{}
	w.heed(urge(w.urges.Swap(0)))
	w.e.mu.Lock()
	w.calls, w.inbox = append(w.calls, w.inbox...), nil
	w.e.mu.Unlock()

	var a *assessment
	var answered []*pending
	var trouble error
	for revision := -1; revision != w.revision; {
		revision, a, trouble = w.revision, nil, nil
		if w.rec != nil {
			a, trouble = w.reconcile()
			if a == nil && trouble != nil {
				answered = append(answered, w.answerBlindly(trouble)...)
			}
			if a == nil {
				continue
			}
		}
		answered = append(answered, w.answer(a)...)
	}
	if len(w.calls) == 0 {
		clear(w.refusals)
	}
	if w.calm = nil; a != nil && trouble == nil && len(w.calls) == 0 && a.routine() {
		w.calm = a
	}
	w.report(trouble)
	w.publish(a)
	// Replies come last, so that a caller who reads the status next sees what it was told.
	for _, p := range answered {
		p.reply <- p.err
	}
	for _, tell := range w.afterPublish {
		tell()
	}
	w.afterPublish = nil
}

// reconcile returns no assessment if it changed the record or could not look. A record that
// cannot be saved holds back only what depends on the change.
func (w *worker) reconcile() (*assessment, error) {
	revision := w.revision
	s, unread := w.observe()
	a := assess(s)
	err := unread.join()
	if err != nil {
		if unread.devices == nil {
			w.follow(a.topics())
		}
		if !w.halted {
			w.startDue(a, a.planDespite(unread))
		}
		return nil, err
	}
	err = w.learn(a)
	if revision != w.revision {
		return nil, nil
	}
	w.follow(a.topics())
	if !w.halted || w.closing {
		steps := a.plan()
		w.startDue(a, steps)
		w.dropUnplanned(a, steps)
	}
	return a, err
}

func (w *worker) report(trouble error) {
	if trouble != nil {
		w.wakeAt(time.Now().Add(min(w.e.settings.Load().RetryInterval, stepTimeout)))
		if w.trouble == nil || w.trouble.Error() != trouble.Error() {
			w.log.Error("cannot look after the volume", "error", trouble)
		}
	}
	w.trouble = trouble
}

// heed does what the reasons for waking ask, beyond a look.
func (w *worker) heed(u urge) {
	if w.notices.Swap(0) != 0 {
		u |= reidentify | retry
	}
	now := time.Now()
	interval := w.e.settings.Load().CheckInterval
	shortened := w.nextCheck.After(now.Add(interval))
	if shortened || !now.Before(w.nextCheck) {
		// Jitter keeps volumes that were loaded together from being checked together.
		w.nextCheck = now.Add(interval - rand.N(interval/5+1)) //nolint:gosec // jitter is no secret
		u |= reidentify
	}
	if w.rec != nil && w.rec.Phase != records.Dormant {
		w.wakeAt(w.nextCheck)
	}
	if u&(reidentify|repair) != 0 {
		for _, p := range w.paths {
			p.recheck = true
		}
		w.doubt = max(w.doubt, routineDoubt)
	}
	if u&repair != 0 && w.rec != nil && w.rec.Established {
		w.discovered = false
	}
	w.attempts.reset(now, func(key attemptKey, at *attempt) bool {
		kind := volume.KindOf(at.err)
		network := key.op == opResolve || kind == volume.Unreachable
		return u&repair != 0 || u&retry != 0 && kind != volume.AuthenticationFailed || u&reconnect != 0 && network
	})
}

// save changes the record: on disk first, and in memory only if that worked.
func (w *worker) save(change func(*records.Record)) error {
	var rec records.Record
	if w.rec != nil {
		rec = w.rec.Clone()
	}
	change(&rec)
	wwid := w.wwid
	if wwid == "" {
		wwid = rec.LUN.WWID
	}
	if err := w.e.registry.claim(w.name, disksOf(rec, wwid)); err != nil {
		return err
	}
	if err := w.e.store.Save(rec); err != nil {
		w.claimDisks()
		return volume.Errorf(volume.Failed, "cannot save its record: %w", err)
	}
	w.adopt(rec)
	return nil
}

// adopt makes rec the record in memory.
func (w *worker) adopt(rec records.Record) {
	w.rec, w.revision = &rec, w.revision+1
	w.log = w.e.log.With("volume", w.name, "target", rec.Spec.Target)
	if rec.LUN.WWID != "" {
		w.wwid = rec.LUN.WWID
	}
	w.wakeAt(w.nextCheck)
}

// claimDisks brings the registry in line with the record in memory.
func (w *worker) claimDisks() {
	var keys []diskKey
	if w.rec != nil {
		keys = disksOf(*w.rec, w.wwid)
	}
	if err := w.e.registry.claim(w.name, keys); err != nil {
		w.log.Error("two records claim one disk", "error", err)
	}
}
