package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	// returnPoll is how often a detach looks whether a path that is on its way back has arrived.
	returnPoll = time.Second

	staysAttached = "it stays attached; force gives up its unwritten data"
)

// vet checks that nothing uses the volume and that it can be flushed, to the right disk.
func (c *detachCall) vet(w *worker, a *assessment) (bool, error) {
	flushable := a.count(func(p path, d diagnosis) bool {
		return d.verified && d.serves() && !p.identified.Before(c.start)
	}) > 0
	switch {
	case c.verdict != nil:
		return true, c.verdict
	case c.expired(w) && !a.serving():
		return true, errUnflushable(a.pathReasons())
	case c.expired(w):
		return true, volume.Errorf(volume.Timeout, "could not flush it within %s, so %s", c, staysAttached)
	case !c.asked:
		c.asked = true
		w.heed(reidentify | retry)
		w.revision++
	case a.attempts.filesystemBusy() && !a.anyMounted():
		// A format or a mount under way ends first, and then the mount is the answer.
	case c.vetting == nil && (flushable || a.fenced() || !a.rechecking() && !a.mending()):
		c.startVetting(w, a, flushable)
	}
	return false, nil
}

func (c *detachCall) startVetting(w *worker, a *assessment, flushable bool) {
	ctx, cancel := context.WithCancel(w.e.life)
	c.vetting = cancel
	reason := a.pathReasons()
	var mayReturn []path
	for i, p := range a.paths {
		if p.Address.IsValid() && !c.refused(a.diagnoses[i].failure) {
			mayReturn = append(mayReturn, p)
		}
	}
	w.spawn(func() func() {
		defer cancel()
		err := w.e.vet(ctx, a, flushable, reason)
		// An array that does not even take a connection is not about to be back.
		if volume.KindOf(err) == volume.Unreachable && w.e.anyPortalAnswers(ctx, mayReturn) {
			w.e.pause(returnPoll)
			return func() { c.vetting = nil }
		}
		return func() { c.verdict, c.vetted = err, err == nil }
	})
}

func (e *Engine) anyPortalAnswers(ctx context.Context, paths []path) bool {
	var answered atomic.Bool
	var tries sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, p := range paths {
		tries.Go(func() {
			if p.sessionUp() || e.host.Reach(ctx, p.Address, p.Interface) == nil {
				answered.Store(true)
				cancel()
			}
		})
	}
	tries.Wait()
	return answered.Load()
}

// mending reports whether some path is on its way up with no failure so far, or on its way out.
func (a *assessment) mending() bool {
	return a.count(func(p path, d diagnosis) bool {
		return p.answering() && !d.works && d.err == nil || d.next.unguarded || a.attempts.running(p.key, opDiscard)
	}) > 0
}

func errUnflushable(reason string) error {
	return volume.Errorf(volume.Unreachable, "no path can flush it (%s), so %s", reason, staysAttached)
}

func (e *Engine) vet(ctx context.Context, a *assessment, flushable bool, reason string) error {
	devices := a.diskNames(a.holdsOurs)
	dev, exists := a.device()
	if exists && !slices.Contains(devices, dev.name) {
		devices = append(devices, dev.name)
	}
	var used error
	if len(devices) > 0 {
		used = e.checkUnused(ctx, "it", devices...)
	}
	switch {
	case !exists || a.rec.Spec.ReadOnly || a.fenced():
		return used
	case !flushable && used != nil: // the user may be udev, whose probe waits for a path
		return fmt.Errorf("%w; and no path can flush it (%s), so %s", used, reason, staysAttached)
	case !flushable:
		return errUnflushable(reason)
	case used != nil:
		return used
	}
	err := e.flush(ctx, a, dev.name)
	if err != nil {
		return volume.Errorf(volume.Failed, "the flush failed (%w), so %s", err, staysAttached)
	}
	return nil
}

// flush only logs the writes that were lost before it began. Staying attached would not bring them back.
func (e *Engine) flush(ctx context.Context, a *assessment, device string) error {
	err := e.host.Flush(ctx, device)
	if errors.Is(err, host.ErrEarlierWritesLost) {
		e.log.Error("earlier writes to the device had failed, and are lost", "volume", a.rec.Spec.Name, "target", a.rec.Spec.Target)
		return nil
	}
	return err
}
