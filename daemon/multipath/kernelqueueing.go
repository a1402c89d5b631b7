package multipath

import (
	"context"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/devmapper"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// multipathd implements a ride-out by turning a map's queue_if_no_path on and off. It stops doing so when it has
// lost the map's settings, and the reconfigure that restores them can be long in coming. Until then lund sets the flag
// and counts the ride-out down. It leaves the flag of any other map alone, since multipathd would undo the change.

// Messages to device-mapper. The first is also the feature's name in a map's table.
const (
	queueIfNoPath = "queue_if_no_path"
	failIfNoPath  = "fail_if_no_path"
)

// kernelQueueing follows one map's queue_if_no_path.
type kernelQueueing struct {
	seen           queueingState
	lundCountsDown bool // multipathd lacks the map's own no_path_retry, or does not know the map
	countdownStart time.Time
	// hasQueued is set once the map has queued in this ride-out. Whoever turns queueing off after that has ended it.
	hasQueued bool
}

// queueingState is what matters of a map to its queueing.
type queueingState struct {
	queues, hasActivePath bool
	disks, failures       int
}

func queueingStateOf(mp host.Map) queueingState {
	state := queueingState{queues: mp.Queueing, hasActivePath: mp.HasActivePath(), disks: len(mp.Paths)}
	for _, path := range mp.Paths {
		state.failures += path.Failures
	}
	return state
}

// update reports whether the map has changed.
func (k *kernelQueueing) update(mp host.Map) (changed bool) {
	before, now := k.seen, queueingStateOf(mp)
	k.seen = now
	pathHasWorked := before.hasActivePath || now.hasActivePath || now.failures > before.failures
	if pathHasWorked || now.disks > before.disks {
		k.restartRideOut()
	}
	// The reload that removes a disk also turns queueing off, which does not end the ride-out.
	if before.queues && now.disks < before.disks {
		k.hasQueued = false
	}
	k.hasQueued = k.hasQueued || now.queues
	return now != before
}

func (k *kernelQueueing) restartRideOut() {
	k.countdownStart = time.Now()
	k.hasQueued = false
}

// setLundCountsDown starts the countdown again when lund takes it over, as any reconfigure would.
func (k *kernelQueueing) setLundCountsDown(countsDown bool) {
	if countsDown && !k.lundCountsDown {
		k.countdownStart = time.Now()
	}
	k.lundCountsDown = countsDown
}

// rideOutLeft is how long the map is still to queue. While an update is pending, the longer value counts.
func (q *request) rideOutLeft() time.Duration {
	return time.Duration(max(q.rideOut, q.applied.InForce)) - time.Since(q.queueing.countdownStart)
}

func (q *request) countdownRuns(mp queueingState) bool {
	return q.applied != nil && q.queueing.lundCountsDown && !mp.hasActivePath
}

// queueingMessage returns the message that brings the map in line with its ride-out, or "".
func (q *request) queueingMessage(mp queueingState) string {
	if q.applied == nil || !q.queueing.lundCountsDown {
		return ""
	}
	// multipathd turns queueing off for an update to 0 before lund has its outcome.
	hasRideOut := q.rideOut > 0 && q.applied.InForce > 0
	hasRunOut := q.countdownRuns(mp) && q.rideOutLeft() <= 0
	mustQueue := mp.hasActivePath || (!hasRunOut && !q.queueing.hasQueued)
	switch {
	case mp.queues && hasRunOut:
		return failIfNoPath
	case !mp.queues && hasRideOut && mustQueue:
		return queueIfNoPath
	}
	return ""
}

// findWrongQueueing lists the maps that needed a message when they were last seen, and says when another may.
func (r *rideOuts) findWrongQueueing() (wwids []string, next time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	next = time.Duration(volume.Forever)
	for wwid, q := range r.requests {
		if q.countdownRuns(q.queueing.seen) && q.rideOutLeft() > 0 {
			next = min(next, q.rideOutLeft())
		}
		if q.queueingMessage(q.queueing.seen) != "" {
			wwids = append(wwids, wwid)
		}
	}
	return wwids, next
}

func (r *rideOuts) queueingMessage(mp host.Map) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	q := r.requests[mp.WWID]
	if q == nil {
		return ""
	}
	return q.queueingMessage(queueingStateOf(mp))
}

// keepQueueing sends the messages until ctx ends. It does not wait for multipathd.
func (m *Maps) keepQueueing(ctx context.Context, notify func(host.Event)) {
	for {
		wwids, wait := m.rideOuts.findWrongQueueing()
		for _, wwid := range wwids {
			sent, err := m.correctQueueing(ctx, wwid)
			switch {
			case err != nil && ctx.Err() == nil:
				m.rideOuts.log.Warn("cannot apply a ride-out in the kernel", "wwid", wwid, "error", err)
				wait = min(wait, lastPoll)
			case err == nil && sent != "":
				m.rideOuts.log.Info("applied a ride-out in the kernel, since multipathd has not", "wwid", wwid, "dm_message", sent)
				// A message causes no event. multipathd learns of it from the next listing.
				notify(host.Event{Kind: host.MapChanged, WWID: wwid})
				m.rideOuts.wake()
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-m.rideOuts.checkQueueing:
		case <-time.After(wait):
		}
	}
}

func (m *Maps) unqueueWorkingMap(ctx context.Context, wwid string) error {
	found, err := m.Map(wwid)
	if found == nil || !found.HasActivePath() {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, briefLimit)
	defer cancel()
	return m.message(ctx, devmapper.MapPrefix+wwid, failIfNoPath)
}

// correctQueueing looks at the map again under its message lock, so that it cannot undo StopQueueing or miss a path that is back.
func (m *Maps) correctQueueing(ctx context.Context, wwid string) (sent string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, briefLimit)
	defer cancel()
	uuid := devmapper.MapPrefix + wwid
	return blocking.Call(ctx, &m.kernel, messageLockKey(uuid), func() (string, error) {
		found, err := m.Map(wwid)
		if found == nil || found.Failed || m.queueingStopped(wwid) {
			return "", err
		}
		text := m.rideOuts.queueingMessage(*found)
		if text == "" {
			return "", nil
		}
		return text, m.sendMessage(ctx, uuid, text)
	})
}
