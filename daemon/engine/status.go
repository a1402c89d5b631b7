package engine

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// A path that fails this often is worse than one that stays down: each failure stalls I/O.
const (
	flapCount  = 3
	flapWindow = 5 * time.Minute
)

// history is what has been reported of a path.
type history struct {
	state   volume.PathState
	since   time.Time
	working bool
	falls   int
	drops   []time.Time
	lastErr string
}

func stateOf(phase records.Phase) volume.State {
	if phase == records.Undoing || phase == records.Releasing {
		return volume.Detaching
	}
	return volume.State(phase)
}

// publish makes the last look public. With no look, the last status stands, with the trouble.
func (w *worker) publish(a *assessment) {
	if w.rec != nil && w.rec.Probe {
		return
	}
	old, listed := w.e.statusOf(w.name)
	var status volume.Status
	switch {
	case w.rec == nil:
	case a == nil:
		status = w.outline()
		status.Health, status.Reason = volume.HealthFailed, fmt.Sprint(w.trouble)
	default:
		status = w.status(a)
	}
	w.noteOutage(a)
	if listed == (w.rec != nil) && reflect.DeepEqual(old, status) {
		return
	}
	w.e.setStatus(w.name, status, w.rec != nil)
	if status.State == volume.Attached && (status.Health != old.Health || old.State != status.State) {
		if status.Health != volume.Healthy {
			w.log.Warn(string(status.Health), "reason", status.Reason)
		} else if old.State == volume.Attached {
			w.log.Info(string(status.Health))
		}
	}
}

func (e *Engine) statusOf(name string) (volume.Status, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	status, ok := e.statuses[name]
	return status, ok
}

func (e *Engine) setStatus(name string, status volume.Status, exists bool) {
	e.mu.Lock()
	if exists {
		e.statuses[name] = status
	} else {
		delete(e.statuses, name)
	}
	e.mu.Unlock()
	e.changed(name)
}

// noteOutage logs the moment at which writes begin to fail, and tells the chores that a
// session needs iscsid, or that a shutdown could hang on this volume.
func (w *worker) noteOutage(a *assessment) {
	stalled := a != nil && a.rec.Phase == records.Attached && !a.fenced() && (!a.serving() || a.stuck() != "")
	recount(&w.e.chores.stalled, &w.stalled, stalled)
	recount(&w.e.chores.severed, &w.severed, a != nil && slices.ContainsFunc(a.paths, func(p path) bool { return p.session != nil && !p.session.Up }))
	failing := stalled && !a.serving() && a.failsIO()
	if failing && !w.failing && !a.hopeless {
		w.log.Error("giving up writes: no path works and the ride-out has run out")
	}
	w.failing = failing
}

// failsIO reports whether the map has no path and no longer waits for one.
func (a *assessment) failsIO() bool {
	mp := a.liveMap()
	return mp != nil && !mp.Queueing && !slices.ContainsFunc(a.paths, a.carries)
}

// outline is the part of a status that the record alone gives.
func (w *worker) outline() volume.Status {
	spec := w.rec.Spec
	var mounts []volume.MountStatus
	for _, m := range w.rec.Mounts {
		mounts = append(mounts, volume.MountStatus{Directory: m.Directory, ReadOnly: m.IsReadOnly(), Block: m.Block, State: volume.Mounting})
	}
	return volume.Status{
		Name: spec.Name, Target: spec.Target, LUN: spec.LUN, Portals: spec.Portals, Discover: spec.Discover, WWID: w.rec.LUN.WWID,
		Size: w.rec.LUN.Size, ReadOnly: spec.ReadOnly, Exclusive: spec.Exclusive, Persistent: spec.Persistent, Labels: spec.Labels,
		RideOut: spec.RideOut, State: stateOf(w.rec.Phase), Health: volume.Down,
		AutoDetach: spec.AutoDetach, Mounts: mounts, UnmountedFrom: w.rec.UnmountedFrom,
		Adopted: slices.ContainsFunc(w.rec.Presence.Paths, func(r records.Path) bool { return r.Adopted != 0 }),
	}
}

func (w *worker) status(a *assessment) volume.Status {
	status := w.outline()
	dev, exists := a.device()
	if exists {
		status.Size = dev.size
		if a.linked == dev.name {
			status.Device = w.e.host.LinkPath(w.name)
		}
	}
	var flapping []string
	for i, p := range a.paths {
		row := w.pathStatus(a, p, a.diagnoses[i])
		status.Paths = append(status.Paths, row)
		if p.wanted {
			status.PathsWanted++
		}
		if p.wanted && a.diagnoses[i].works {
			status.PathsUp++
		}
		if row.State == volume.PathFlapping {
			flapping = append(flapping, p.String()+": keeps failing and returning")
		}
		if !a.rec.LUN.Mapped && p.session != nil {
			status.RideOutInForce = p.session.RecoveryTimeout.String()
		}
	}
	status.PathsUp += a.standIns()
	mp := a.liveMap()
	if mp != nil && mp.RideOut != nil && !a.stopped.multipathd {
		status.RideOutInForce = mp.RideOut.String()
	}
	status.Health, status.Reason = w.health(a, status, flapping)
	mounts, health, reason := a.mountStatuses()
	if w.unmet != nil {
		mounts, health, reason = append(mounts, *w.unmet), volume.HealthFailed, w.unmet.Directory+": "+w.unmet.LastError
	}
	if status.Mounts = mounts; health == volume.HealthFailed || health != "" && status.Health == volume.Healthy {
		status.Health, status.Reason = health, strings.TrimSuffix(reason+"; "+status.Reason, "; ")
	}
	if a.describeReservation(&status, w.e.tag); a.fenced() {
		status.Health, status.Reason, status.PathsUp = volume.HealthFenced, fencedReason(a.rec), 0
	}
	return status
}

// standIns counts the old paths that still work in place of new ones, while an update brings those up.
func (a *assessment) standIns() int {
	coming := a.count(func(p path, d diagnosis) bool { return p.wanted && p.Incoming && !d.works && d.err == nil })
	going := a.count(func(p path, d diagnosis) bool { return !p.wanted && d.works })
	return min(coming, going)
}

func (w *worker) health(a *assessment, status volume.Status, flapping []string) (volume.Health, string) {
	_, cause := a.reasons(func(path) bool { return true })
	switch {
	case a.rec.Phase == records.Dormant:
		return volume.Down, "not attached since the host restarted"
	case a.rec.Phase == records.Releasing:
		return volume.Down, w.releaseReason()
	case !a.goingUp():
		return volume.Down, a.teardownReason()
	case a.stuck() != "":
		return volume.HealthFailed, a.stuck()
	case !a.serving():
		health, reason := volume.Down, a.pathReasons()
		if kind := volume.KindOf(cause); kind == volume.WrongDisk || kind == volume.Busy || kind == volume.Reserved || kind == volume.Unsupported {
			health = volume.HealthFailed
		}
		if mp := a.liveMap(); mp != nil && a.rec.Phase == records.Attached && a.failsIO() {
			reason = "I/O fails; " + reason
		} else if mp != nil && a.rec.Phase == records.Attached && mp.Queueing {
			reason = "I/O is held; " + reason
		}
		return health, reason
	case !a.usable():
		return volume.Down, a.deviceReason()
	}
	var problems []string
	refusal := a.writeRefusal()
	switch refusal.health {
	case volume.HealthFailed:
		return refusal.health, refusal.reason
	case volume.Degraded:
		problems = append(problems, refusal.reason)
	default:
	}
	if status.PathsUp < status.PathsWanted {
		problems = append(problems, fmt.Sprintf("%d of %d paths work: %s", status.PathsUp, status.PathsWanted, a.pathReasons()))
	}
	problems = slices.Concat(problems, flapping, a.fenceProblems(), a.daemonProblems())
	if reason := a.deviceReason(); reason != "" {
		problems = append(problems, reason)
	}
	if err := w.autoDetach.err; err != nil && a.rec.AutoDetachPending {
		problems = append(problems, "its last mount has gone, but it cannot be detached: "+err.Error())
	}
	if w.trouble != nil {
		problems = append(problems, w.trouble.Error())
	}
	if len(problems) > 0 {
		return volume.Degraded, strings.Join(problems, "; ")
	}
	return volume.Healthy, ""
}

func (w *worker) pathStatus(a *assessment, p path, d diagnosis) volume.PathStatus {
	h := w.histories[p.key]
	if h == nil {
		h = &history{falls: p.falls}
		w.histories[p.key] = h
	}
	// A path can fail and return between two looks; device-mapper's count shows it.
	if h.working && (d.err != nil || p.falls > h.falls) {
		h.drops = append(h.drops, a.now)
	}
	h.working, h.falls = d.works || h.working && d.err == nil && p.falls <= h.falls, p.falls
	h.drops = slices.DeleteFunc(h.drops, func(t time.Time) bool { return a.now.Sub(t) >= flapWindow })
	if d.err != nil && a.goingUp() {
		h.lastErr = d.err.Error()
	}
	if state := pathState(a, p, d, h); state != h.state {
		if state == volume.PathDown && !a.fenced() {
			w.log.Warn("path down", "portal", p.Portal.String(), "error", d.err)
		} else if d.works && !a.fenced() && (h.state != "" || !w.resumed) && a.goingUp() && p.wanted {
			w.log.Info("path "+string(state), "portal", p.Portal.String(), "disk", p.disk.Name)
		}
		h.state, h.since = state, a.now
	}
	if h.state == volume.PathFlapping {
		w.wakeAt(h.drops[0].Add(flapWindow))
	}
	row := volume.PathStatus{
		Portal: p.Portal, Target: p.Target, LUN: p.LUN, Interface: p.Interface,
		State: h.state, Since: h.since, LastError: h.lastErr,
	}
	if p.session != nil {
		row.CurrentPortal = p.session.Current
	}
	if p.disk != nil {
		row.Disk = p.disk.Name
	}
	if at := a.attempts[d.next.key()]; at != nil && at.cancel == nil && h.state == volume.PathDown {
		row.NextTry = at.due()
	}
	return row
}

func pathState(a *assessment, p path, d diagnosis, h *history) volume.PathState {
	switch {
	case !p.wanted || !a.goingUp():
		return volume.PathDraining
	case a.fenced():
		return volume.PathDown
	case d.works && len(h.drops) >= flapCount:
		return volume.PathFlapping
	case d.works && d.standby:
		return volume.PathStandby
	case d.works:
		return volume.PathUp
	case d.err != nil || h.state == volume.PathDown:
		return volume.PathDown
	}
	return volume.PathConnecting
}
