package engine

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Attach returns once the volume's device can do I/O. Repeating it joins the work under way.
func (e *Engine) Attach(ctx context.Context, spec volume.Spec, wait volume.Wait) (volume.Status, error) {
	if err := spec.Check(); err != nil {
		return volume.Status{}, err
	}
	if err := wait.Check(); err != nil {
		return volume.Status{}, err
	}
	if wait.Takeover != volume.Never && !spec.Exclusive {
		return volume.Status{}, volume.Errorf(volume.InvalidArgs, "takeover needs exclusive")
	}
	_, err := e.checkRecord(spec.Name)
	if err != nil {
		return volume.Status{}, naming("attach", spec.Name, err)
	}
	status, err := e.attach(ctx, e.newRequest(ctx, spec, wait))
	return status, naming("attach", spec.Name, err)
}

// attach first updates a volume that exists with other settings, since they may be what it needs to work.
func (e *Engine) attach(ctx context.Context, r request) (volume.Status, error) {
	clock := newClock(r.wait.Timeout)
	for updated := false; ; {
		c := &attachCall{request: r, clock: clock, updated: updated}
		if r.spec.Mount != nil {
			c.mounting = &mountCall{mount: *r.spec.Mount, clock: clock}
		}
		err := e.submit(ctx, r.spec.Name, c, r.wait.Timeout)
		if err == nil && c.replaces != nil && c.change.CHAP != nil {
			err = e.passCredentialsOn(ctx, *c.replaces, *c.change.CHAP, clock.remaining())
		}
		if err == nil {
			return c.status, nil
		}
		if !errors.Is(err, errNeedsUpdate) {
			return volume.Status{}, err
		}
		c.change.Timeout = clock.remaining()
		err = e.Update(ctx, r.spec.Name, c.change)
		updated = err == nil
		hasGone := errors.Is(err, errNotFound) || errors.Is(err, errDetaching)
		if !updated && !hasGone {
			return volume.Status{}, err
		}
	}
}

// request is an attach, with what was learned about the host before the worker is involved.
type request struct {
	spec            volume.Spec
	wait            volume.Wait
	declared        bool
	visit           bool
	adopted         []host.Session // those of a disk that was attached by hand
	declaration     string
	multipathd      bool
	secondInitiator string // of a visit
	unfit           error  // why this host cannot make the volume; no matter if it exists
}

func (e *Engine) newRequest(ctx context.Context, spec volume.Spec, wait volume.Wait) request {
	r := request{spec: spec, wait: wait, multipathd: e.checkMultipathd(ctx)}
	for _, name := range interfacesOf(spec) {
		if name != "" && r.unfit == nil {
			r.unfit = e.host.CheckInterface(name)
		}
	}
	return r
}

// begin writes the record of a new attach, or wakes a dormant one.
func (w *worker) begin(r request) error {
	rec := records.Record{Spec: r.spec, LUN: records.LUN{WWID: r.spec.WWID}, Declared: r.declared, Declaration: r.declaration, Probe: r.visit, SecondInitiator: r.secondInitiator}
	switch {
	case w.rec != nil && w.rec.LUN.Fenced != "":
		return errFenced(*w.rec)
	case w.rec != nil && r.adopted != nil:
		rec = w.rec.Clone()
		rec.Spec, rec.LUN.Discovered = r.spec, nil
	case w.rec != nil && (r.unfit == nil || !r.spec.Given.Interfaces):
		rec = woken(*w.rec, r.spec)
	case r.unfit != nil:
		return r.unfit
	case w.e.full():
		return volume.Errorf(volume.InvalidArgs, "the limit of %d volumes is reached", volume.MaxVolumes)
	}
	rec.Phase, rec.Boot, rec.Wait = records.Attaching, w.e.host.BootID(), r.wait
	rec.Spec.Given = volume.Given{}
	if w.rec != nil && !r.declared {
		rec.Previous = w.rec.Settings()
	}
	rec.LUN.ExtraSessions = 0
	if r.multipathd && !r.visit && r.adopted == nil {
		rec.LUN.ExtraSessions = w.e.host.SessionsPerPortal() - 1
	}
	err := rec.Spec.Check()
	if err != nil {
		return err
	}
	// The mount is in the first record, so that after a crash its directory still finds the volume.
	if rec.Spec.Mount = nil; r.spec.Mount != nil && !r.declared {
		if _, err := withMount(&rec, *r.spec.Mount); err != nil {
			return err
		}
	}
	for _, s := range r.adopted {
		if address, err := netip.ParseAddrPort(s.Current); err == nil && !s.Portal.Address().IsValid() {
			w.resolved[s.Portal] = address
		}
	}
	routes, err := w.newRoutes(rec, &assessment{}, r.adopted)
	if err != nil {
		return err
	}
	// A volume that never gives up can wait for multipathd.
	rec.Presence.Paths, rec.LUN.Mapped = routes, r.multipathd || r.visit || (len(routes) > 1 || rec.Spec.Exclusive) && r.wait.Timeout == 0
	tooFew := checkMinPaths(rec.Spec, routes, r.wait.MinPaths)
	switch {
	case rec.Spec.Exclusive && !rec.LUN.Mapped:
		return errNoMap
	case len(routes) > 1 && !rec.LUN.Mapped:
		return errNoMultipathd
	case tooFew != nil:
		return tooFew
	case rec.LUN.WWID != "":
		if err := w.claimWWID(rec, rec.LUN.WWID); err != nil {
			return err
		}
	}
	if err := w.save(func(old *records.Record) { *old = rec }); err != nil {
		if w.rec == nil {
			w.forget()
		}
		w.claimDisks()
		return err
	}
	if !rec.Probe {
		w.log.Info("attaching", "lun", rec.Spec.LUN, "paths", len(routes))
	}
	return nil
}

func (e *Engine) full() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.statuses) >= volume.MaxVolumes
}

// attachCall waits for a usable device. The last one to fail takes the attach back.
type attachCall struct {
	request
	clock
	status   volume.Status
	mounting *mountCall // if it has a directory

	unattended bool // lund made the call itself, at a start or for a declaration

	change  volume.Change // what the volume lacks, if the call ends with errNeedsUpdate
	updated bool          // that change has been made

	// replaces is set if this call has given the volume new settings. It is the record from before.
	replaces *records.Record

	joined   bool      // the record now is the one that it asked for
	hadPaths bool      // min_paths was met, so only the mount is left
	retried  bool      // it has ended the back-off
	enough   time.Time // when min_paths was met
	err      error     // set once it has failed
	lives    int       // the worker's, at that time
}

func (c *attachCall) advance(w *worker, a *assessment) (bool, error) {
	switch {
	case c.err != nil:
		return w.lives != c.lives || c.expired(w), c.err
	case a == nil || a.rec.Phase == records.Dormant:
		if a != nil {
			if err := conflict(a.rec, w.wwid, c.spec); err != nil {
				return true, err
			}
			c.replaces = new(a.rec.Clone())
		}
		err := w.begin(c.request)
		if c.joined, c.retried = true, true; c.mounting != nil {
			c.mounting.asked = true
		}
		return err != nil, err
	case !a.goingUp():
		if c.mounting != nil {
			c.mounting.asked = false
		}
		if c.expired(w) {
			return true, volume.Errorf(volume.Busy, "it is still being detached: %s", a.teardownReason())
		}
		return false, nil
	}
	if err := conflict(a.rec, w.wwid, c.spec); err != nil {
		return c.fail(w, err)
	}
	if !c.joined && !c.updated && !a.fenced() {
		mayJoin, err := c.takeSettings(w, a.rec)
		if err != nil || !mayJoin {
			return err != nil, err
		}
	}
	c.joined = true
	if a.revision != w.revision {
		return false, nil
	}
	if a.fenced() {
		return c.fail(w, errFenced(a.rec))
	}
	if awaitsProofByCaller(a.rec) && c.replaces == nil {
		return c.awaitOtherCaller(w)
	}
	if err := c.lay(w, a); err != nil {
		return c.fail(w, err)
	} else if a.revision != w.revision {
		return false, nil
	}
	// Once a mount is under way it decides, even if a path goes meanwhile.
	if c.mounting != nil && c.mounting.asked && (c.hadPaths || c.satisfied(w, a)) {
		return c.awaitMount(w, a)
	} else if c.mounting == nil && c.satisfied(w, a) {
		return c.succeed(w, a)
	}
	if !c.retried {
		c.retried = true
		w.nudge(repair)
	}
	if err := c.hopeless(w, a); err != nil {
		return c.fail(w, err)
	}
	return false, nil
}

// lay stakes the call's claim on a volume that exists, which calls off an automatic detach.
// It waits until the call has its paths, so that one that fails leaves no claim behind.
func (c *attachCall) lay(w *worker, a *assessment) error {
	if !c.satisfied(w, a) {
		return nil
	}
	switch {
	case c.mounting != nil:
		if done, err := c.mounting.ask(w, a); done {
			return err
		}
	case a.rec.AutoDetachPending:
		return w.save(func(r *records.Record) { r.AutoDetachPending = false })
	case a.rec.UnmountedFrom != "" && !c.unattended:
		// The caller asks for the device with no mount, so the volume's unit may start on that.
		return w.save(func(r *records.Record) { r.UnmountedFrom = "" })
	}
	return nil
}

func (c *attachCall) awaitMount(w *worker, a *assessment) (bool, error) {
	if !c.hadPaths {
		c.hadPaths, w.mountable = true, true
		w.revision++
	}
	switch done, err := c.mounting.watch(w, a); {
	case !done:
		return false, nil
	case err == nil:
		return c.succeed(w, a)
	case a.attempts.filesystemBusy() && a.rec.Phase == records.Attaching:
		// A format is not taken back for being slow. The volume stays, and the mount goes on.
		return true, errors.Join(err, w.save((*records.Record).Establish))
	default:
		return c.fail(w, err)
	}
}

func (c *attachCall) satisfied(w *worker, a *assessment) bool {
	// A path from before a change of settings is no proof of the new ones.
	proving := a.rec.Phase == records.Attaching && a.rec.Previous != nil
	up := a.countDistinct(func(p path, d diagnosis) bool { return d.works && d.verified && (p.wanted || !proving) })
	serving := slices.ContainsFunc(a.diagnoses, func(d diagnosis) bool { return d.verified && d.serves() })
	undiscovered := a.rec.Spec.Discover && !a.discovered && !a.rec.Established
	unprotected := a.rec.Phase == records.Attaching && a.rideOutPending()
	if up < c.wait.MinPaths || !serving || !a.usable() || a.stuck() != "" || undiscovered || unprotected || c.vetoed(w, a) != nil {
		c.enough = time.Time{}
		return false
	}
	if c.enough.IsZero() {
		c.enough = a.now
	}
	coming := a.count(func(p path, d diagnosis) bool { return p.wanted && !d.works && !c.refused(d.failure) })
	if end := c.enough.Add(c.wait.Grace); coming > 0 && a.rec.Phase == records.Attaching && a.now.Before(end) && !c.expired(w) {
		w.wakeAt(end)
		return false
	}
	return true
}

// vetoed returns what makes a first attach wrong, however many of its paths work.
func (c *attachCall) vetoed(w *worker, a *assessment) error {
	if a.rec.Established {
		return nil
	}
	if w.fatal != nil || c.deadline.IsZero() {
		return w.fatal
	}
	for _, op := range []op{opDiscover, opProtect} {
		if f := a.attempts.failure(wholeVolume, op); c.refused(f) {
			return f.err
		}
	}
	for i, p := range a.paths {
		if err := a.diagnoses[i].err; volume.KindOf(err) == volume.WrongDisk {
			return volume.Errorf(volume.WrongDisk, "%s: %w", p.Portal, err)
		}
	}
	return nil
}

// hopeless returns the call's error once waiting is of no more use.
func (c *attachCall) hopeless(w *worker, a *assessment) error {
	if err := c.vetoed(w, a); err != nil || c.deadline.IsZero() || !c.enough.IsZero() {
		return err
	}
	if err := c.barred(w, a); err != nil {
		return err
	}
	if c.expired(w) {
		return a.explain(c.wait.MinPaths, "gave up after "+c.String()+": ")
	}
	possible := a.countDistinct(func(_ path, d diagnosis) bool { return !c.refused(d.failure) })
	// Waiting for each path's first word makes the error the same every time.
	silent := a.count(func(_ path, d diagnosis) bool { return !d.works && (d.err == nil || d.at.Before(c.start)) })
	moreToCome := a.rec.Spec.Discover && !a.discovered && !a.rec.Established || c.refused(a.fenceFailure())
	if possible < c.wait.MinPaths && silent == 0 && !moreToCome {
		return a.explain(c.wait.MinPaths, "")
	}
	return nil
}

// barred returns a refusal that concerns the LUN, so that no other path could do better.
func (c *attachCall) barred(w *worker, a *assessment) error {
	if f := a.fenceFailure(); a.rec.Spec.Exclusive && c.refused(f) {
		if volume.KindOf(f.err) != volume.Reserved || w.refusedTakeover >= c.wait.Takeover {
			return f.err
		}
		// That was the answer to a caller who allowed less.
		if !a.attempts.running(wholeVolume, opAcquire) {
			delete(w.attempts, attemptKey{op: opAcquire})
			w.nudge(look)
		}
		return nil
	}
	for _, d := range a.diagnoses {
		if volume.KindOf(d.err) == volume.Reserved && c.refused(d.failure) {
			return d.err
		}
	}
	return nil
}

func (c *attachCall) succeed(w *worker, a *assessment) (bool, error) {
	if a.rec.Phase == records.Attached {
		c.status = w.status(a)
		return true, nil
	}
	if err := w.save((*records.Record).Establish); err != nil {
		if c.deadline.IsZero() {
			w.wakeAt(a.now.Add(stepTimeout))
			return false, nil
		}
		return c.fail(w, err)
	}
	if err := w.e.forgetDamage(w.name); err != nil {
		w.log.Warn("cannot delete the damaged record", "error", err)
	}
	w.log.Info("attached", "device", w.e.host.LinkPath(w.name), "wwid", w.wwid)
	return false, nil // the next look answers, with the new state
}

// fail ends the call. If it was the last to want a volume that is still attaching, the reply
// waits until the host is as it was found.
func (c *attachCall) fail(w *worker, err error) (bool, error) {
	wanted := slices.ContainsFunc(callsOf[*attachCall](w), func(other *attachCall) bool {
		return other != c && other.joined && other.err == nil
	})
	if wanted || !c.joined || w.rec.Phase != records.Attaching {
		if c.mounting != nil && c.mounting.asked && !c.hadPaths {
			err = errors.Join(err, c.mounting.withdraw(w))
		}
		return true, err
	}
	w.log.Error("attach failed", "error", err)
	w.undo()
	c.err, c.lives, c.clock = err, w.lives, newClock(stepTimeout)
	return false, nil
}

// cancelAttaches ends the attach calls that came before a detach.
func (w *worker) cancelAttaches(detach call) {
	for _, p := range w.calls {
		if p.call == detach {
			return
		}
		if c, ok := p.call.(*attachCall); ok && c.err == nil {
			c.err, c.lives = volume.Errorf(volume.Failed, "a detach cancelled it"), -1
		}
	}
}
