package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Update changes a volume under I/O. New paths must work before old ones go; if they do not,
// the change is taken back. New credentials reach every volume that shares a session with it.
func (e *Engine) Update(ctx context.Context, name string, change volume.Change) error {
	if err := volume.CheckName(name); err != nil {
		return err
	}
	c := &updateCall{change: change, clock: newClock(change.Timeout)}
	if err := e.submit(ctx, name, c, change.Timeout); err != nil || change.CHAP == nil {
		return naming("update", name, err)
	}
	return e.passCredentialsOn(ctx, c.before, *change.CHAP, change.Timeout)
}

// passCredentialsOn updates, all together, the volumes that shared a session with one that has proved new credentials.
func (e *Engine) passCredentialsOn(ctx context.Context, leader records.Record, chap volume.CHAP, timeout time.Duration) error {
	var neighbours []string
	for _, other := range e.Volumes() {
		if other.Name != leader.Spec.Name && volume.SameTarget(other.Target, leader.Spec.Target) {
			neighbours = append(neighbours, other.Name)
		}
	}
	results := make(chan error, len(neighbours))
	for _, other := range neighbours {
		follow := &updateCall{change: volume.Change{CHAP: &chap}, clock: newClock(timeout), leader: &leader}
		go func() {
			results <- naming("pass the credentials on to", other, e.submit(ctx, other, follow, timeout))
		}()
	}
	var failed error
	for range neighbours {
		failed = errors.Join(failed, <-results)
	}
	return failed
}

type updateCall struct {
	clock
	change volume.Change
	leader *records.Record // if set, the call is only for a volume that shares its sessions

	started bool
	lives   int
	before  records.Record
	err     error // set once the change has been taken back
}

func (w *worker) updating() bool {
	return slices.ContainsFunc(callsOf[*updateCall](w), func(c *updateCall) bool { return c.started && c.err == nil })
}

// learnUpdate stands in for the caller of an update that has neither proved itself nor been taken back.
func (w *worker) learnUpdate(a *assessment) error {
	if a.rec.Previous == nil || w.updating() || w.halted {
		return nil
	}
	if a.rec.Phase == records.Attaching {
		return w.dropUnprovenSettings(a.rec)
	}
	w.calls = append(w.calls, newPending(&updateCall{clock: newClock(w.e.Defaults().Wait.Timeout), started: true, lives: w.lives, before: a.rec}))
	return nil
}

func (c *updateCall) advance(w *worker, a *assessment) (bool, error) {
	gone := a == nil || !a.goingUp() && a.rec.Phase != records.Dormant || c.started && c.lives != w.lives
	switch {
	case c.leader != nil && (gone || a.fenced() || !c.started && !c.follows(a.rec)):
		return true, nil
	case a == nil:
		return true, errNotFound
	case gone:
		return true, errDetaching
	case a.fenced():
		return true, errFenced(a.rec)
	case !c.started:
		return c.begin(w, a)
	}
	leftovers := a.count(func(p path, _ diagnosis) bool { return !p.wanted })
	if c.err != nil {
		return leftovers == 0 || c.expired(w), c.err
	}
	unproven := a.count(func(p path, _ diagnosis) bool { return p.wanted && p.Incoming })
	// Until every wanted route is in the record, the counts say nothing.
	recorded := a.count(func(p path, _ diagnosis) bool { return p.wanted }) == len(w.wantedRoutes(a.rec))
	discovering := a.rec.Spec.Discover && !a.discovered && discoversAnew(c.before.Spec, a.rec.Spec)
	done := recorded && unproven == 0 && leftovers == 0 && !discovering
	if a.rec.Previous != nil && (done || recorded && a.mayDrain()) {
		err := w.save(func(r *records.Record) { r.Previous = nil })
		return err != nil, err
	}
	if a.rec.Previous == nil {
		rideOutPending := c.change.RideOut != nil && a.rideOutPending()
		if done && !rideOutPending {
			return true, nil
		}
		if done && c.expired(w) {
			return true, volume.Errorf(volume.Timeout, "the new ride_out is saved, but multipathd has not applied it yet; lund keeps trying")
		}
		if c.expired(w) {
			return true, volume.Errorf(volume.Timeout, "the new paths work, but the old ones are not gone yet, and lund keeps trying: %s", a.teardownReason())
		}
		return false, nil
	}
	if err := c.hopeless(w, a); err != nil {
		return c.takeBack(w, err)
	}
	return false, nil
}

// follows reports whether a volume logs in to a portal of the leader's target by the same account.
func (c *updateCall) follows(a records.Record) bool {
	b := *c.leader
	return volume.SameTarget(a.Spec.InitiatorName, b.Spec.InitiatorName) && a.Spec.CHAP.User == b.Spec.CHAP.User &&
		slices.ContainsFunc(a.Presence.Paths, func(x records.Path) bool {
			return slices.ContainsFunc(b.Presence.Paths, func(y records.Path) bool {
				return x.Address == y.Address && x.Interface == y.Interface && volume.SameTarget(x.Target, y.Target)
			})
		})
}

func (c *updateCall) begin(w *worker, a *assessment) (bool, error) {
	// One change at a time, and none to an attach that may yet be taken back.
	attachMayFail := a.rec.Phase == records.Attaching && (a.rec.Wait.Timeout > 0 || a.rec.Previous != nil)
	if w.updating() || attachMayFail {
		if c.expired(w) {
			return true, volume.Errorf(volume.Busy, "an attach or another update of it has not finished")
		}
		return false, nil
	}
	c.before = a.rec.Clone()
	if err := w.respecify(c.change.Apply(a.rec.Spec), func(r *records.Record) {
		if r.Phase == records.Attached {
			r.Previous = c.before.Settings()
		}
	}); err != nil {
		return true, err
	}
	c.started, c.lives = true, w.lives
	// A volume with no device has nothing to keep working meanwhile.
	return a.rec.Phase != records.Attached, nil
}

// respecify gives the volume a new spec for the same disk. The reconciler does the rest.
func (w *worker) respecify(spec volume.Spec, also func(*records.Record)) error {
	if err := spec.Check(); err != nil {
		return err
	}
	rec := w.rec.Clone()
	moved := discoversAnew(rec.Spec, spec)
	spec.Mount = nil
	rec.Spec = spec
	if moved {
		rec.LUN.Discovered = nil
	}
	pathsChange := moved && spec.Discover || !slices.Equal(w.wantedRoutes(rec), w.wantedRoutes(*w.rec))
	if !rec.LUN.Mapped && rec.Phase == records.Attached && pathsChange {
		return volume.Errorf(volume.Unsupported, "it is a plain disk, whose one path cannot change under I/O; start multipathd and attach it again")
	}
	if err := w.save(func(r *records.Record) { *r = rec; also(r) }); err != nil {
		return err
	}
	w.discovered = w.discovered && !moved
	w.heed(retry)
	w.log.Info("updated")
	return nil
}

func (c *updateCall) hopeless(w *worker, a *assessment) error {
	before := a.rec.Clone()
	before.TakeBack()
	old := w.wantedRoutes(before)
	isNew := func(p path) bool { return p.wanted && indexOf(old, p.key) < 0 }
	// A refusal is final from a route that has to work, or from all the new ones.
	fresh := a.count(func(p path, _ diagnosis) bool { return isNew(p) })
	refused := a.count(func(p path, d diagnosis) bool { return isNew(p) && c.refused(d.failure) })
	vital := a.count(func(p path, d diagnosis) bool { return p.wanted && p.Incoming && c.refused(d.failure) })
	if f := a.attempts.failure(wholeVolume, opDiscover); c.refused(f) {
		return f.err
	}
	if vital == 0 && (fresh == 0 || refused < fresh) && !c.expired(w) {
		return nil
	}
	if w.trouble != nil {
		return w.trouble
	}
	return a.blame(func(p path) bool { return p.wanted }, "")
}

func (c *updateCall) takeBack(w *worker, cause error) (bool, error) {
	if err := w.save((*records.Record).TakeBack); err != nil {
		return true, errors.Join(cause, err)
	}
	w.discovered = true
	w.log.Error("update taken back", "error", cause)
	c.err = volume.Errorf(volume.KindOf(cause), "%w; nothing was changed", cause)
	c.clock = newClock(stepTimeout)
	return false, nil
}
