package multipath

import (
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// At a reconfigure or a restart, multipathd forgets the settings of a map in which it finds no usable disk.
// It then counts no ride-out down, and reloads the map with its host-wide settings when a disk returns.
// Another reconfigure is of no use until the map has a disk or a working path again, and is urgent then.

// outage is how much of a map is missing in the kernel. A greater value is worse.
type outage int

const (
	noOutage outage = iota
	pathsFailed
	disksGone
)

func outageOf(mp host.Map) outage {
	switch {
	case mp.HasActivePath():
		return noOutage
	case len(mp.Paths) > 0:
		return pathsFailed
	}
	return disksGone
}

// mapOutage follows one map through its outages.
type mapOutage struct {
	now            outage
	settingsLostIn outage // noOutage if multipathd has the settings, as far as lund knows
}

// update reports whether multipathd should be asked about the map again.
func (o *mapOutage) update(mp host.Map) (isNews bool) {
	before := o.now
	o.now = outageOf(mp)
	// Someone else's reconfigure may have cost it the settings, unseen.
	regainedDisk := before == disksGone && o.now != disksGone
	return regainedDisk || (o.now != before && o.canRestoreSettings())
}

func (o *mapOutage) canRestoreSettings() bool { return o.now < o.settingsLostIn }

// allowForLostSettings adds to what multipathd has said of a map what lund knows of its outage.
func (r *rideOuts) allowForLostSettings(q *request, state mapState) mapState {
	r.mu.Lock()
	defer r.mu.Unlock()
	// Once it has loaded a map's entry, multipathd can lack that no_path_retry only by having lost the settings.
	lacksEntry := state.seen.unset || state.seen.overridden
	lacksSettings := lacksEntry || !state.listed
	q.queueing.setLundCountsDown(lacksSettings && (state.loaded || q.queueing.lundCountsDown))
	state.inForce = q.inForce(state.seen)
	switch {
	case q.outage.canRestoreSettings():
		state.settingsRestorable = true
	case lacksEntry && q.outage.now != noOutage:
		q.outage.settingsLostIn = q.outage.now
		state.seen.inOutage = true
	}
	return state
}

// inForce is the ride-out that multipathd applies, or lund in its place.
func (q *request) inForce(seen mapQueueing) volume.RideOut {
	switch {
	case q.queueing.lundCountsDown && q.applied != nil:
		return q.applied.InForce
	case q.queueing.lundCountsDown && q.queueing.seen.queues: // as an earlier process left it
		return q.rideOut
	}
	return seen.rideOut
}

// reportGone ends the outage of a map that no longer exists.
func (r *rideOuts) reportGone(wwid string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	q := r.requests[wwid]
	if q != nil && q.outage.now != noOutage {
		q.outage = mapOutage{}
		r.wake()
	}
}

func (r *rideOuts) forgetLostSettings(q *request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	q.outage.settingsLostIn = noOutage
}
