package engine

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	// stepTimeout outlasts the 15 s or so in which the kernel gives up on a dead connection.
	stepTimeout = 30 * time.Second
	// udevPatience is how long udev may take before it is told again. Telling it adds to its
	// queue, and a long queue is the likelier cause.
	udevPatience = 15 * time.Second
	// removalPatience is for udev to hear of a removed map. It has an end, since the next host may be waiting for this detach.
	removalPatience = stepTimeout - 5*time.Second
	// remountPatience lets "umount" and then "lunctl detach" work as people expect.
	remountPatience = 5 * time.Second
)

// startDue starts the planned steps that are neither running nor backing off.
func (w *worker) startDue(a *assessment, steps []step) {
	for _, s := range steps {
		at := w.attempts[s.key()]
		if at == nil {
			at = &attempt{ended: a.now}
			w.attempts[s.key()] = at
			if s.op == opAnnounce {
				at.after = a.now.Add(udevPatience)
			}
			if s.op == opMount && w.wasMounted[s.place.Directory] {
				at.after = a.now.Add(remountPatience)
				w.log.Warn("someone has unmounted it; it will be mounted again, so use lunctl unmount", "directory", s.place.Directory)
			}
		}
		// A disk that has just become ready does not wait out the back-off of the others.
		news := slices.ContainsFunc(s.disks, func(d host.Disk) bool {
			return !slices.ContainsFunc(at.disks, func(old host.Disk) bool { return old.Instance == d.Instance })
		})
		switch {
		case at.cancel != nil && s.op == opDefend && news:
			at.cancel() // its disk has been replaced
		case at.cancel != nil, s.op.onFilesystem() && w.attempts.filesystemBusy(), s.op.onGate() && w.attempts.gateBusy(), a.undoesSilence(s):
		case at.due().After(a.now) && !news:
			w.wakeAt(at.due())
		default:
			w.start(a, s, at)
		}
	}
}

// dropUnplanned stops the steps that nobody waits for, and forgets the failures that are over.
func (w *worker) dropUnplanned(a *assessment, steps []step) {
	for key, at := range w.attempts {
		if slices.ContainsFunc(steps, func(s step) bool { return s.key() == key }) {
			continue
		}
		i := slices.IndexFunc(a.paths, func(p path) bool { return p.key == key.route })
		switch {
		case at.cancel != nil:
			leaving := !a.goingUp() || a.fenced()
			if slices.Contains([]op{opLogin, opResolve, opDiscover, opDefend}, key.op) ||
				leaving && slices.Contains([]op{opIdentify, opAcquire, opEnrol}, key.op) {
				at.cancel()
			}
		case key.op == opAdmit && a.count(func(_ path, d diagnosis) bool { return d.next.op == opIdentify }) > 0:
			// Only waiting for a fresh identity.
		case key.op == opAcquire && a.goingUp() && !a.held():
			// The refusal stands while the path that brought it is away.
		case key.directory != "" && at.err != nil && a.awaits(key):
			// The failure stands while the mount waits for a path, or its caller to hear.
		case i < 0 || key.op == opAnnounce || a.diagnoses[i].works && a.goingUp():
			delete(w.attempts, key)
		}
	}
}

func (w *worker) start(a *assessment, s step, at *attempt) {
	do, repairs := w.action(a, s, at), w.repairs(a, s)
	timeout := stepTimeout
	if s.op == opLogin || s.op == opDiscover {
		timeout += w.e.settings.Load().LoginTimeout
	}
	if s.op == opMount || s.op == opUnmount || s.op == opGrowFS || s.op == opAcquire || s.op == opDefend {
		timeout = math.MaxInt64 // these take as long as the disk needs; their callers keep their own time
	}
	ctx, cancel := context.WithTimeout(w.e.life, timeout)
	at.cancel, at.disks = cancel, s.disks
	w.log.Debug(string(s.op), s.attrs()...)
	w.spawn(func() func() {
		then, err := do(ctx)
		cancelled := errors.Is(ctx.Err(), context.Canceled)
		cancel()
		if err == nil && repairs != "" {
			w.e.tally.Repaired(repairs)
		}
		return func() {
			at.cancel = nil
			if err == nil || !cancelled {
				w.noteResult(s, at, err)
			}
			if then != nil {
				then()
			}
		}
	})
}

// noteResult turns the end of a step into data for the next plan.
func (w *worker) noteResult(s step, at *attempt, err error) {
	if errors.Is(err, context.DeadlineExceeded) && volume.KindOf(err) == volume.Timeout {
		err = volume.Errorf(volume.Timeout, "cannot %s: no answer in time", s.op)
	}
	if err != nil && (at.err == nil || at.err.Error() != err.Error()) {
		// Logging only a change keeps a dead portal to one line.
		w.log.Warn("cannot "+string(s.op), append(s.attrs(), "error", s.op.cause(err))...)
	}
	now := time.Now()
	at.tries++
	at.err, at.errAt, at.ended = err, now, now
	at.after = now.Add(delay(at.tries, err, w.e.settings.Load().RetryInterval))
	switch {
	case s.op == opAnnounce:
		at.after = now.Add(udevPatience)
	case s.op == opMount && err != nil && at.tries > quickTries && volume.KindOf(err) == volume.Failed:
		at.after = now.Add(max(at.after.Sub(now), time.Minute)) // each try may be a whole fsck
	case s.op == opDefend, s.op == opOpenGate, s.op == opKillGate, s.op == opEnrol && s.path.Registering:
		// The LUN or the writer hangs on these, whatever the configuration says.
		at.after = now.Add(min(at.after.Sub(now), time.Second))
	case s.op == opEnrol && err != nil && at.tries > quickTries && volume.KindOf(err) != volume.Unreachable:
		at.after = now.Add(max(at.after.Sub(now), refusedFactor*w.e.settings.Load().RetryInterval)) // each try pauses the writer
	case (s.op == opIdentify || s.op == opCheckFS) && err == nil:
		at.tries, at.after = 0, time.Time{} // an answer is always progress
	}
}

func (s step) attrs() []any {
	if s.place.Directory != "" {
		return []any{"directory", s.place.Directory}
	}
	if s.path.key == wholeVolume {
		return nil
	}
	return []any{"portal", s.path.Portal.String()}
}
