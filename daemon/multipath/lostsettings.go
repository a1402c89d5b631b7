package multipath

import (
	"time"

	"github.com/lund-storage/lund/daemon/host"
)

// At a reconfigure or a restart, multipathd forgets the settings of a map in which it finds no usable disk.
// It then counts no ride-out down, and reloads the map with its built-in settings when a disk returns.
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
	// countdownStart is when the last path failed, a disk returned, the settings were lost or the ride-out changed.
	countdownStart time.Time
}

// update reports whether multipathd should be asked about the map again.
func (o *mapOutage) update(mp host.Map) (isNews bool) {
	before := o.now
	o.now = outageOf(mp)
	if before == noOutage || o.now < before {
		o.countdownStart = time.Now()
	}
	// Someone else's reconfigure may have cost it the settings, unseen.
	regainedDisk := before == disksGone && o.now != disksGone
	return regainedDisk || (o.now != before && o.canRestoreSettings())
}

func (o *mapOutage) canRestoreSettings() bool { return o.now < o.settingsLostIn }

// allowForLostSettings adds to what multipathd has said of a map what lund knows of its outage.
func (r *rideOuts) allowForLostSettings(q *request, state mapState) mapState {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case q.outage.canRestoreSettings():
		state.settingsRestorable = true
	case state.seen.unset && q.outage.now != noOutage:
		if q.outage.settingsLostIn == noOutage {
			q.outage.countdownStart = time.Now()
		}
		q.outage.settingsLostIn = q.outage.now
		state.seen.inOutage = true
	}
	return state
}

func (r *rideOuts) forgetLostSettings(q *request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	q.outage.settingsLostIn = noOutage
}
