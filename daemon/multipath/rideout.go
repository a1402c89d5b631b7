package multipath

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	// gatherTime lets attaches that began together share a reconfigure. Those that come
	// while multipathd is at work share the next one.
	gatherTime = 50 * time.Millisecond
	// settleTime is how long a reconfigure may take to show. multipathd answers the command
	// at once, and then waits up to 30 s for udev to finish with each new map.
	settleTime = 35 * time.Second
	// maxReconfigures is 2 because a map that multipathd was not expecting keeps its old settings through one.
	maxReconfigures = 2

	// While an answer is due, multipathd is asked at growing intervals.
	firstPoll, lastPoll = 100 * time.Millisecond, 2 * time.Second
	// reviewInterval is how often lund makes sure that its settings are still in force.
	reviewInterval = time.Minute
	// unloadDelay spares a host on which volumes come and go a reconfigure after each last detach.
	unloadDelay = 2 * time.Minute
)

// commander is a client.
type commander interface {
	ask(ctx context.Context, command string) (string, error)
	order(ctx context.Context, command string) error
}

// standingOrders are what multipathd forgets at a reconfigure.
type standingOrders interface {
	// beginReconfigure sets the disks of failed paths offline, and orders a reconfigure.
	beginReconfigure(ctx context.Context) error
	// repeatOrders gives the orders again. It is called until the reconfigure has shown, and it has given them all.
	repeatOrders(ctx context.Context) (complete bool)
	endReconfigure()
	queueingStopped(wwid string) bool
	// unqueueWorkingMap turns a map's queueing off in the kernel. It passes over one that has
	// no working path, which may be holding I/O, and may lack a no_path_retry only for having lost its settings.
	unqueueWorkingMap(ctx context.Context, wwid string) error
}

// request is the ride-out that is asked of one map.
type request struct {
	rideOut volume.RideOut

	// rideOuts.mu covers these.
	applied   *host.AppliedRideOut // of an earlier request, until this one has its outcome
	mapExists bool
	outage    mapOutage
	queueing  kernelQueueing

	// Only run touches these.
	reconfigures int       // since multipathd last agreed
	deadline     time.Time // for the last of them to take effect; zero once the request has an outcome
}

func (q *request) answered() bool { return q.applied != nil && q.applied.Asked == q.rideOut }

// rideOuts brings multipathd's no_path_retry in line with what is asked.
type rideOuts struct {
	log    *slog.Logger
	daemon commander
	file   *dropIn
	orders standingOrders
	// wakeUp is for run, and checkQueueing for Maps.keepQueueing.
	wakeUp, checkQueueing chan struct{}

	mu       sync.Mutex // taken after the file's
	requests map[string]*request

	// Only run touches these.
	polling       time.Duration
	listed        map[string]mapQueueing // multipathd's maps in the last pass
	reconfiguring bool                   // a reconfigure has been ordered, and has not shown yet
	lastNeeded    time.Time              // when the drop-in last had an entry; zero once multipathd has unloaded it
	overrides     overridesProgress
}

func newRideOuts(log *slog.Logger, daemon commander, file *dropIn, orders standingOrders) *rideOuts {
	r := &rideOuts{
		log: log, daemon: daemon, file: file, orders: orders,
		wakeUp: make(chan struct{}, 1), checkQueueing: make(chan struct{}, 1),
		requests: map[string]*request{}, polling: defaultPolling,
		overrides: overridesProgress{withdrawnAt: time.Now()},
	}
	if file.hasOverrides() {
		r.lastNeeded = time.Now() // after a crash, multipathd may have them although no volume is left
	}
	return r
}

func (r *rideOuts) wake() { signal(r.wakeUp) }

func signal(wakeUp chan<- struct{}) {
	select {
	case wakeUp <- struct{}{}:
	default:
	}
}

func (r *rideOuts) set(wwid string, d volume.RideOut) {
	if !sysfs.PlainWord(wwid) {
		return // it cannot have a map either
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.requests[wwid]
	if old != nil && old.rideOut == d {
		return
	}
	next := &request{rideOut: d}
	if old != nil {
		next.applied, next.mapExists = old.applied, old.mapExists
		next.outage, next.queueing = old.outage, old.queueing
	}
	r.requests[wwid] = next
	r.wake()
}

// clear does not wait for a disk that is full or read-only. run repeats the write.
func (r *rideOuts) clear(wwid string) {
	err := r.file.edit(func(retries map[string]string, o *overrides) {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.requests, wwid)
		delete(retries, wwid)
		delete(o.otherMaps, wwid)
		o.inOutage = r.hasOutage()
		if len(retries) == 0 {
			o.keptUntil = time.Time{}
		}
	})
	if err != nil {
		r.wake()
	}
}

// has implements HasRideOut. Until multipathd has answered, it goes by the entry that an earlier process left in the drop-in.
func (r *rideOuts) has(wwid string) bool {
	var applied *host.AppliedRideOut
	r.mu.Lock()
	q := r.requests[wwid]
	if q != nil {
		applied = q.applied
	}
	r.mu.Unlock()
	if applied == nil {
		return r.file.inherited(wwid)
	}
	return applied.InForce > 0 || applied.Asked == 0
}

// report returns what is known of a map's ride-out, and has multipathd asked again if the map is news.
func (r *rideOuts) report(mp host.Map) *host.AppliedRideOut {
	r.mu.Lock()
	defer r.mu.Unlock()
	q := r.requests[mp.WWID]
	if q == nil {
		return nil
	}
	lostQueueing := q.applied != nil && q.applied.InForce > 0 && mp.HasActivePath() && !mp.Queueing
	hasChanged := q.queueing.update(mp)
	if hasChanged && q.queueing.lundCountsDown {
		signal(r.checkQueueing)
	}
	hadOutage := hasChanged && r.hasOutage()
	mayNeedSettings := q.outage.update(mp)
	changesOverrides := hasChanged && r.hasOutage() != hadOutage
	if !q.mapExists || lostQueueing || mayNeedSettings || changesOverrides {
		q.mapExists = true
		r.wake()
	}
	if q.applied == nil {
		return nil
	}
	return new(*q.applied)
}

func (r *rideOuts) run(ctx context.Context, notify func(host.Event)) {
	poll, wait := firstPoll, reviewInterval
	complaint := ""
	for {
		select {
		case <-ctx.Done():
			r.unloadAtExit(ctx)
			return
		case <-r.wakeUp:
			_ = blocking.Sleep(ctx, gatherTime) // apply fails at once if ctx has ended
			poll = firstPoll
		case <-time.After(wait):
		}
		settled, err := r.apply(ctx, notify)
		signal(r.checkQueueing)
		switch {
		case err == nil:
			complaint = ""
		case !errors.Is(err, errAway) && ctx.Err() == nil && err.Error() != complaint:
			complaint = err.Error()
			r.log.Warn("cannot apply ride-outs yet", "error", err)
		}
		wait = reviewInterval
		if !settled {
			wait = poll
			poll = min(2*poll, lastPoll)
		}
	}
}

// apply makes one pass, and reports whether multipathd owes no further answer.
func (r *rideOuts) apply(ctx context.Context, notify func(host.Event)) (settled bool, err error) {
	if len(r.snapshot()) == 0 {
		r.finishReconfigure()
		err = r.file.catchUp()
		if err != nil {
			return true, err
		}
		if r.overrides.loaded {
			_, _, _ = r.askMultipathd(ctx) // only for noteOverrides; the next pass asks again
		}
		return true, r.unload(ctx, unloadDelay)
	}
	r.lastNeeded = time.Now()
	config, queueing, askErr := r.askMultipathd(ctx)
	// The file is written even while multipathd is away, for it to find when it starts.
	requests, writeErr := r.writeFile(queueing)
	if askErr != nil {
		return false, errors.Join(askErr, writeErr)
	}
	ordersStand := true
	if r.reconfiguring {
		ordersStand = r.orders.repeatOrders(ctx)
	}
	loaded := r.file.loadedIn(config)
	r.extendDeadlinesForNewMaps(queueing, requests)

	byNeed := map[need][]*request{}
	for wwid, q := range requests {
		seen, listed := queueing[wwid]
		state := mapState{seen: seen, listed: listed, loaded: loaded[wwid], written: writeErr == nil}
		next := r.review(wwid, q, r.allowForLostSettings(q, state), notify)
		byNeed[next] = append(byNeed[next], q)
	}
	if writeErr == nil {
		next := r.reviewOverrides()
		byNeed[next] = append(byNeed[next], &r.overrides.request)
	}
	if len(byNeed[needsReconfigure]) > 0 {
		return false, r.reconfigure(ctx, byNeed[needsReconfigure])
	}
	if len(byNeed[needsReconfigureToShow]) == 0 && ordersStand {
		r.finishReconfigure()
	}
	return !r.reconfiguring && len(byNeed[needsMapListed]) == 0, writeErr
}

// extendDeadlinesForNewMaps gives a pending reconfigure more time, because multipathd delays it for each new map.
func (r *rideOuts) extendDeadlinesForNewMaps(listed map[string]mapQueueing, requests map[string]*request) {
	hasNewMap := false
	for wwid := range listed {
		_, known := r.listed[wwid]
		hasNewMap = hasNewMap || !known
	}
	r.listed = listed
	if !hasNewMap || !r.reconfiguring {
		return
	}
	for _, q := range append(slices.Collect(maps.Values(requests)), &r.overrides.request) {
		if !q.deadline.IsZero() {
			q.deadline = time.Now().Add(settleTime)
		}
	}
}

// mapState is what one pass has learned about a map.
type mapState struct {
	seen    mapQueueing    // valid if listed
	inForce volume.RideOut // the outcome, should multipathd never apply what is asked
	listed  bool           // multipathd lists the map
	loaded  bool           // multipathd has read the map's entry in the drop-in
	written bool           // the drop-in is up to date

	settingsRestorable bool // multipathd has forgotten the map's settings, and a reconfigure would now bring them back
}

// review concludes a request if it can, and otherwise says what the request needs.
func (r *rideOuts) review(wwid string, q *request, state mapState, notify func(host.Event)) need {
	sameRetry := noPathRetry(state.seen.rideOut, r.polling) == noPathRetry(q.rideOut, r.polling)
	agrees := state.loaded && (state.seen.inOutage || sameRetry)
	switch {
	case r.orders.queueingStopped(wwid):
		return needsNothing
	case state.settingsRestorable:
		return needsReconfigure
	case state.listed && agrees:
		q.reconfigures = 0
		r.conclude(wwid, q, q.rideOut, notify)
		return needsNothing
	case state.loaded && !state.listed:
		return r.awaitMap(q)
	}
	next := q.afterDisagreement(state.loaded, state.written)
	if next != needsNothing {
		return next
	}
	if !state.listed || state.seen.inOutage {
		return r.awaitMap(q)
	}
	r.conclude(wwid, q, state.inForce, notify)
	return needsNothing
}

// need is what stands between a request and its outcome.
type need int

const (
	needsNothing need = iota
	needsReconfigure
	needsReconfigureToShow
	needsMapListed
)

// afterDisagreement decides about a request that multipathd does not follow.
func (q *request) afterDisagreement(loaded, written bool) need {
	switch {
	case !loaded && !written:
		return needsNothing
	case q.reconfigures == 0, loaded && q.reconfigures < maxReconfigures:
		return needsReconfigure
	case time.Now().Before(q.deadline):
		return needsReconfigureToShow
	}
	return needsNothing // another reconfigure would do no better
}

// awaitMap polls only for a map that the kernel has. For any other, report ends the wait.
func (r *rideOuts) awaitMap(q *request) need {
	r.mu.Lock()
	defer r.mu.Unlock()
	if q.mapExists && !q.answered() {
		return needsMapListed
	}
	return needsNothing
}

func (r *rideOuts) snapshot() map[string]*request {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.requests)
}

// askMultipathd returns the configuration that it has loaded, and how it treats each map.
func (r *rideOuts) askMultipathd(ctx context.Context) (Config, map[string]mapQueueing, error) {
	text, err := r.daemon.ask(ctx, "show config")
	if err != nil {
		return nil, nil, err
	}
	config := ParseConfig(text)
	r.polling = pollingInterval(config)
	r.file.learnVocabulary(config)
	reply, err := r.daemon.ask(ctx, listQueueing)
	if err != nil {
		return nil, nil, err
	}
	listed := parseQueueing(reply, r.polling)
	r.noteOverrides(ctx, hasOverrides(config), listed)
	return config, listed, nil
}

// writeFile returns the requests that it has put in the drop-in. listed is nil if multipathd has not answered.
func (r *rideOuts) writeFile(listed map[string]mapQueueing) (requests map[string]*request, err error) {
	err = r.file.edit(func(retries map[string]string, o *overrides) {
		if listed != nil {
			o.otherMaps = r.retriesOfOtherMaps(listed, o.otherMaps)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		o.inOutage = r.hasOutage()
		requests = maps.Clone(r.requests)
		for wwid, q := range requests {
			retries[wwid] = noPathRetry(q.rideOut, r.polling)
		}
	})
	return requests, err
}

// conclude stores a request's outcome.
func (r *rideOuts) conclude(wwid string, q *request, inForce volume.RideOut, notify func(host.Event)) {
	if noPathRetry(inForce, r.polling) == noPathRetry(q.rideOut, r.polling) {
		inForce = q.rideOut // which multipathd can only round up
	}
	outcome := host.AppliedRideOut{Asked: q.rideOut, InForce: inForce}
	q.deadline = time.Time{}
	r.mu.Lock()
	changed := q.applied == nil || *q.applied != outcome
	if changed && q.applied != nil {
		q.queueing.restartRideOut()
	}
	q.applied = &outcome
	r.mu.Unlock()
	if changed {
		notify(host.Event{Kind: host.MapChanged, WWID: wwid})
	}
}

func (r *rideOuts) reconfigure(ctx context.Context, requests []*request) error {
	r.reconfiguring = true
	err := r.orders.beginReconfigure(ctx)
	if err != nil {
		r.finishReconfigure()
		return err
	}
	for _, q := range requests {
		r.forgetLostSettings(q)
		q.reconfigures++
		q.deadline = time.Now().Add(settleTime)
	}
	return nil
}

func (r *rideOuts) finishReconfigure() {
	if r.reconfiguring {
		r.reconfiguring = false
		r.orders.endReconfigure()
	}
}

// unloadAtExit does not wait out the delay, since no later process would know of the settings.
func (r *rideOuts) unloadAtExit(ended context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ended), briefLimit)
	defer cancel()
	err := r.unload(ctx, 0)
	if err != nil && !errors.Is(err, errAway) {
		r.log.Warn("multipathd keeps lund's settings until its next reconfigure", "error", err)
	}
}

// unload has multipathd drop the host-wide settings, once lund's last volume has been gone for the delay.
func (r *rideOuts) unload(ctx context.Context, delay time.Duration) error {
	if r.lastNeeded.IsZero() || time.Since(r.lastNeeded) < delay || !r.file.empty() {
		return nil
	}
	r.lastNeeded = time.Time{}
	return r.daemon.order(ctx, "reconfigure")
}
