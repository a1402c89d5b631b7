package lunplan

import (
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/volume"
)

// Memory is what the layer has learned that the host cannot be asked for. Losing it in a
// crash costs a few repeated steps.
type Memory struct {
	WWID       string // the pinned WWID, or the one that is about to be
	Discovered bool   // SendTargets has answered
	Fatal      error  // why a first attach can never succeed
	// RideOut is what multipathd has been asked for. It is nil until this process has asked.
	RideOut *volume.RideOut
	// RefusedTakeover is what the last failed try at the reservation was allowed to do.
	RefusedTakeover volume.Takeover

	Check    CheckResult
	Teardown TeardownMemory
}

// CheckResult is the answer to a layer.DetachCheck.
type CheckResult struct {
	Serial int
	Err    error
}

// TeardownMemory lists the steps of a teardown that are done, and leave no trace on the host.
type TeardownMemory struct {
	Idle              bool // nothing was using the device, and it has been flushed
	QueueingStopped   bool
	Forced            bool // a forced detach has dealt with mounts and caches
	BarrierDeferred   bool // a forced detach has left the barrier to its last close
	ParkTried         bool
	MapRemovalTried   bool
	MapRemoved        bool
	MultipathdAwaited bool
	Tidied            bool
}

// PathMemory is what the layer has learned about one path.
type PathMemory struct {
	// Instance is that of the disk which the rest speaks of, or 0.
	Instance uint64
	// Identity is the target's answer to INQUIRY and READ CAPACITY. It is dropped whenever
	// the path goes down, because another LUN may be there when it returns.
	Identity     *host.Identity
	IdentifiedAt time.Time
	// Generation rises at each such drop, which voids the answers that are then under way.
	Generation   int
	Connection   host.Connection // the session's, as last seen
	Recheck      bool            // Identity stands, but should be asked for again
	WriteRefusal WriteRefusal    // as of the last Identity
	RoundTrip    time.Duration   // of the last routine check since the path came up, or 0
	Unmapped     uint64          // the instance of a disk whose LUN the target no longer has

	Order        FailOrder
	ReinstatedAt time.Time
	MapFailures  int  // device-mapper's count, as last seen
	Drops        int  // how often that has risen because the path had failed
	Forgotten    bool // multipathd has been told to forget the disk, since its session went down

	Refusal reconcile.Failure // why the last disk here was removed
	Spared  uint64            // the instance of a disk that is someone else's to remove
	Claimed bool              // the session pool counts this path
	Left    bool              // the session has been given up
	Report  PathReport
	// Misdirected is the instance of a disk whose misdirected writes have been logged.
	Misdirected uint64
}

// FailOrder says whether lund has told multipathd to keep a path failed.
type FailOrder int

// The states of such an order.
const (
	OrderUnknown FailOrder = iota // an earlier process may have given one
	OrderSent                     // it stands, but may not have reached multipathd
	OrderInForce
	NoOrder
)

// WriteRefusal is why the target would refuse a write on a path. The zero value says that it would not.
// multipath does not retry such a write on another path, so one path's refusal is the volume's.
type WriteRefusal struct {
	Health volume.Health // failed if writes fail, and degraded if the target does not say
	Reason string
}

// staleCheck is how long after a path is reinstated multipathd (0.9.4) may still act on a check that
// it began in the outage. It would then keep a sound path out of use for another 5 s.
const staleCheck = 6 * time.Second

// Remember returns a path's memory, brought up to date with a new observation.
func (s *State) Remember(p Path) PathMemory {
	m := p.Memory
	var instance uint64
	if p.Disk != nil {
		instance = p.Disk.Instance
	}
	diskHasGone := m.Instance != 0 && m.Instance != instance
	m.Instance = instance
	if p.Session != nil {
		m.Connection = p.Session.Connection
	}
	// On a busy host, a pass may come only after the connection is back.
	wasAway := p.Memory.Instance != 0 && m.Connection != p.Memory.Connection
	if diskHasGone || wasAway || !p.Answering() {
		m.Identity, m.RoundTrip = nil, 0
		m.Generation++
	}
	// An order of this process lasts as long as its disk, also while that is outside the map.
	entry, inMap := s.InMap(p)
	inUseAndConfirmed := entry.Active && m.Identity != nil
	if diskHasGone || (m.Order == OrderUnknown && (!inMap || inUseAndConfirmed)) {
		m.Order = NoOrder
	}
	// A path that has reconnected unseen is failed until its WWID is confirmed. A map that does not queue
	// is spared that, since failing all its paths would fail its I/O.
	returnedInUse := wasAway && p.Answering() && entry.Active && s.Map.Queueing
	if returnedInUse {
		m.Order = OrderSent
	}
	if !p.Answering() {
		m.ReinstatedAt = time.Time{}
	}
	if entry.Failures > m.MapFailures {
		m = m.afterMapFailure(s.Now)
	}
	m.MapFailures = entry.Failures
	m.Forgotten = m.Forgotten && !p.SessionUp()
	return m
}

func (m PathMemory) afterMapFailure(now time.Time) PathMemory {
	if m.Order == NoOrder && now.Sub(m.ReinstatedAt) < staleCheck {
		// Treating it as lund's own order has the path reinstated again. Moving the time back allows that only once.
		m.Order, m.ReinstatedAt = OrderInForce, m.ReinstatedAt.Add(-staleCheck)
		return m
	}
	m.Recheck = true
	// multipathd's directio checker fails a standby path after every reload, which stalls no I/O.
	isStandby := m.Identity != nil && m.Identity.Standby
	if !isStandby {
		m.Drops++
	}
	return m
}
