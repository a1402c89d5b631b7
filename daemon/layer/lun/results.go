package lun

import (
	"errors"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/lun/lunplan"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

type outcome = reconcile.Outcome[lunplan.Args, result]

// Collect implements layer.Layer.
func (l *Layer) Collect() (news bool) {
	for _, o := range l.steps.Collect() {
		repeatsWhatIsKnown := l.onlyConfirms(o)
		news = news || !repeatsWhatIsKnown
		l.noteLoss(o)
		m := l.paths[o.Step.Key.Subject]
		switch {
		case o.Step.Key.Op == lunplan.Identify && m != nil:
			l.noteInquiry(o, m)
		case o.Step.Key.Op == lunplan.Acquire && o.Err != nil:
			l.memory.RefusedTakeover = o.Result.takeover
		case o.Err != nil:
		case m != nil:
			l.notePathStep(o, m)
		default:
			l.noteVolumeStep(o)
		}
		if o.Err == nil && o.Step.Args.Repairs != "" {
			l.env.Metrics.Repaired(o.Step.Args.Repairs)
		}
	}
	return news
}

// onlyConfirms reports whether an outcome is a routine INQUIRY that has found all as it was.
func (l *Layer) onlyConfirms(o outcome) bool {
	m := l.paths[o.Step.Key.Subject]
	if o.Step.Key.Op != lunplan.Identify || o.Err != nil || m == nil || m.Identity == nil || m.Recheck {
		return false
	}
	answer := o.Result.inquiry
	isFast := max(m.RoundTrip, answer.roundTrip) < lunplan.SlowRoundTrip
	return isFast && *m.Identity == answer.identity && m.WriteRefusal == answer.writeRefusal && l.state.Routine()
}

// notePathStep remembers a success on one path.
func (l *Layer) notePathStep(o outcome, m *lunplan.PathMemory) {
	p := o.Step.Args.Path
	switch o.Step.Key.Op {
	case lunplan.Resolve:
		l.resolved[p.Record.Portal] = o.Result.address
	case lunplan.ReachPortal:
		m.Report.PortalAnswers++
		if !o.Result.answered {
			m.Report.PortalAnswers = 0
		}
	case lunplan.FailPath:
		m.Order = lunplan.OrderInForce
	case lunplan.ReinstatePath:
		m.Order = lunplan.NoOrder
		if p.Memory.ReinstatedAt.IsZero() {
			m.ReinstatedAt = time.Now()
		}
	case lunplan.ForgetPath:
		m.Forgotten = true
	case lunplan.RemoveDisk:
		if o.Result.spared {
			m.Spared = p.Disk.Instance
		}
	case lunplan.LeaveSession:
		m.Left = !m.Claimed
	}
}

// noteVolumeStep remembers a success on the whole volume.
func (l *Layer) noteVolumeStep(o outcome) {
	teardown := &l.memory.Teardown
	switch o.Step.Key.Op {
	case lunplan.Discover:
		l.noteOffer(o.Result.offer)
	case lunplan.SetRideOut:
		l.memory.RideOut = &o.Result.rideOut
	case lunplan.CheckDetach:
		if o.Result.check.Serial != 0 {
			l.memory.Check = o.Result.check
			teardown.Idle = o.Result.check.Err == nil
		}
	case lunplan.FlushForShutdown:
		teardown.Idle = true
	case lunplan.StopQueueing:
		teardown.QueueingStopped = l.state.Intent.Goal == layer.Shutdown
	case lunplan.Force:
		teardown.Forced = true
	case lunplan.RemoveBarrier:
		teardown.BarrierDeferred = o.Result.deferred
	case lunplan.Park:
		teardown.ParkTried = true
	case lunplan.RemoveMap:
		teardown.MapRemoved = true
	case lunplan.AwaitMultipathd:
		teardown.MultipathdAwaited = true
	case lunplan.Tidy:
		teardown.Tidied = true
	}
}

func (l *Layer) noteInquiry(o outcome, m *lunplan.PathMemory) {
	asked, identity := o.Step.Args.Path, o.Result.inquiry.identity
	isVoid := m.Generation != asked.Memory.Generation
	// This may be the only path that was asked.
	known := asked.Memory.Identity
	if known != nil && (o.Err != nil || isVoid || identity.WWID != known.WWID) {
		l.recheckAllBut(m)
	}
	if errors.Is(o.Err, fencing.ErrForgotten) {
		l.forgetRegistration(asked.Record)
	}
	if isVoid {
		return
	}
	if o.Err != nil {
		m.Identity = nil
		m.Generation++
		if volume.KindOf(o.Err) == volume.NoSuchLun {
			m.Unmapped = asked.Disk.Instance
		}
		return
	}
	// All paths must agree on a new size.
	recorded := l.env.Recorder.Record().LUN.Size
	isNewSize := m.Identity == nil || m.Identity.Size != identity.Size
	if recorded != 0 && identity.Size > recorded && isNewSize {
		l.recheckAllBut(m)
	}
	if known != nil { // the first check of a path competes with udev and multipathd
		m.RoundTrip = o.Result.inquiry.roundTrip
	}
	m.Identity, m.IdentifiedAt, m.WriteRefusal = &identity, time.Now(), o.Result.inquiry.writeRefusal
	if identity.WWID == l.memory.WWID {
		m.Refusal = reconcile.Failure{}
	}
}

// forgetRegistration has a path register again. If the save fails, the next INQUIRY finds the same.
func (l *Layer) forgetRegistration(path records.Path) {
	_ = l.env.Recorder.Save(func(r *records.Record) {
		r.EditPath(path, func(entry *records.Path) {
			if entry.RegisteredOn == path.RegisteredOn {
				entry.RegisteredOn = 0
			}
		})
	})
}

// noteLoss makes the volume fenced if a step has found that the reservation is lost.
func (l *Layer) noteLoss(o outcome) {
	lost := o.Result.lost
	if lost == nil {
		lost, _ = errors.AsType[*fencing.LostError](o.Err)
	}
	rec := l.env.Recorder.Record()
	if lost == nil || rec.LUN.Fenced != "" {
		return
	}
	holder := lost.Holder.Describe(l.shared.Self(rec))
	l.env.Log.Error("fenced: giving up writes", "holder", holder)
	l.env.Metrics.Fencing(volume.Evicted)
	// The I/O must fail even if that cannot be stored. The next process would find the loss for itself.
	err := l.env.Recorder.SaveOrKeep(func(r *records.Record) { r.LUN.Fenced = holder })
	if err != nil {
		l.env.Log.Error("cannot record the fencing", "error", err)
	}
}

// noteOffer adds the portals that SendTargets has listed. It never takes one away: arrays leave out the ports that are down.
func (l *Layer) noteOffer(o offer) {
	rec := l.env.Recorder.Record()
	if !slices.Equal(o.askedAt, rec.Spec.Portals) {
		return // an update has overtaken the question
	}
	portals := volume.Unique(slices.Concat(rec.LUN.Discovered, o.portals))
	portals = portals[:min(len(portals), volume.MaxPaths)]
	if !slices.Equal(portals, rec.LUN.Discovered) {
		err := l.env.Recorder.Save(func(r *records.Record) { r.LUN.Discovered = portals })
		if err != nil {
			l.env.Log.Error("cannot keep the discovered portals", "error", err)
			return
		}
	}
	l.memory.Discovered = true
}
