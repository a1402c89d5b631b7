package multipath

import (
	"context"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/devmapper"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// multipathd implements a ride-out by turning the map's queue_if_no_path on and off. It stops doing so when it has
// lost the map's settings, and the reconfigure that restores them can be long in coming. lund sets the flag until then.

// The flag, which is also the message to device-mapper that sets it, and the message that clears it.
const (
	queueIfNoPath = "queue_if_no_path"
	failIfNoPath  = "fail_if_no_path"
)

// rideOutLeft is the time left of an outage that multipathd does not time. It is not positive once that has run out.
func (q *request) rideOutLeft() (left time.Duration, lundTimesIt bool) {
	if q.applied == nil || q.outage.settingsLostIn == noOutage {
		return 0, false
	}
	return time.Duration(q.applied.InForce) - time.Since(q.outage.countdownStart), true
}

// correction returns the message that brings the flag of such a map in line with the ride-out, or "".
func (q *request) correction(state outage, queues bool) string {
	left, lundTimesIt := q.rideOutLeft()
	// While a change to 0 is pending, it is multipathd that has turned the flag off.
	hasRideOut := q.applied != nil && q.applied.InForce > 0 && q.rideOut > 0
	isRidingOut := state != noOutage && lundTimesIt && left > 0
	hasRunOut := state != noOutage && lundTimesIt && left <= 0
	switch {
	case queues && hasRunOut:
		return failIfNoPath
	case !queues && hasRideOut && (state == noOutage || isRidingOut):
		return queueIfNoPath
	}
	return ""
}

// findWrongQueueing lists the maps whose flag was wrong when last seen. next is when the first ride-out that lund times runs out.
func (r *rideOuts) findWrongQueueing() (wwids []string, next time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	next = time.Duration(volume.Forever)
	for wwid, q := range r.requests {
		left, _ := q.rideOutLeft()
		if left > 0 {
			next = min(next, left)
		}
		if q.correction(q.outage.now, q.queues) != "" {
			wwids = append(wwids, wwid)
		}
	}
	return wwids, next
}

func (r *rideOuts) correctionFor(mp host.Map) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	q := r.requests[mp.WWID]
	if q == nil {
		return ""
	}
	return q.correction(outageOf(mp), mp.Queueing)
}

// keepQueueing corrects the flags until ctx ends. It never waits for multipathd.
func (m *Maps) keepQueueing(ctx context.Context, notify func(host.Event)) {
	for {
		wwids, wait := m.rideOuts.findWrongQueueing()
		for _, wwid := range wwids {
			sent, err := m.correctQueueing(ctx, wwid)
			if err != nil && ctx.Err() == nil {
				m.rideOuts.log.Warn("cannot apply a ride-out in the kernel", "wwid", wwid, "error", err)
				wait = min(wait, lastPoll)
			}
			if sent {
				notify(host.Event{Kind: host.MapChanged, WWID: wwid}) // the kernel sends none for a message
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

// correctQueueing decides in the map's turn and on a fresh look, so that it cannot undo StopQueueing or miss a path that is back.
func (m *Maps) correctQueueing(ctx context.Context, wwid string) (sent bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, briefLimit)
	defer cancel()
	uuid := devmapper.MapPrefix + wwid
	return blocking.Call(ctx, &m.kernel, messageTurn(uuid), func() (bool, error) {
		found, err := m.Map(wwid)
		if found == nil || found.Failed || m.queueingStopped(wwid) {
			return false, err
		}
		text := m.rideOuts.correctionFor(*found)
		if text == "" {
			return false, nil
		}
		err = m.sendMessage(ctx, uuid, text)
		return err == nil, err
	})
}
