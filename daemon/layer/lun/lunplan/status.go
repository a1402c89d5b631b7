package lunplan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// A path that fails this often is worse than one that stays down: each failure stalls I/O.
const (
	flapCount  = 3
	flapWindow = 5 * time.Minute
)

// PathReport is what has been reported of a path.
type PathReport struct {
	State     volume.PathState // empty before the first report
	Since     time.Time
	LastError string
	// PortalAnswers counts the TCP connections in a row that the portal has taken while the session was down.
	PortalAnswers int

	working   bool
	drops     int         // PathMemory.Drops, as last seen
	dropTimes []time.Time // within flapWindow
	drained   bool
	returnBy  time.Time // set while the path returns from a drain
}

// NextReport returns a path's report, brought up to date with its diagnosis.
func (s *State) NextReport(p Path) PathReport {
	r, d := p.Memory.Report.afterDrain(p.Diagnosis, s.Now), p.Diagnosis
	// A path can fail and return between two observations; device-mapper's count shows it.
	hasDropped := d.Failure.Err != nil || p.Memory.Drops > r.drops
	r.dropTimes = slices.DeleteFunc(slices.Clone(r.dropTimes), func(t time.Time) bool { return s.Now.Sub(t) >= flapWindow })
	if r.working && hasDropped && !d.Drained {
		r.dropTimes = append(r.dropTimes, s.Now)
	}
	r.working, r.drops = d.Works || (r.working && !hasDropped), p.Memory.Drops
	if d.Failure.Err != nil && s.GoingUp() && !r.isPlannedAbsence() {
		r.LastError = d.Failure.Err.Error()
	}
	if p.Session == nil || p.Session.Up {
		r.PortalAnswers = 0
	}
	state := s.pathState(p, r)
	if state != r.State {
		r.State, r.Since = state, s.Now
	}
	return r
}

func (s *State) pathState(p Path, r PathReport) volume.PathState {
	d := p.Diagnosis
	switch {
	case !p.Wanted || !s.GoingUp(), d.Drained && s.carries(p):
		return volume.PathDraining
	case s.Fenced():
		return volume.PathDown
	case d.Drained:
		return volume.PathDrained
	case r.isPlannedAbsence():
		return volume.PathConnecting
	case d.Works && len(r.dropTimes) >= flapCount:
		return volume.PathFlapping
	case d.Works && d.Standby:
		return volume.PathStandby
	case d.Works:
		return volume.PathUp
	case d.Failure.Err != nil || r.State == volume.PathDown:
		return volume.PathDown
	}
	return volume.PathConnecting
}

// Expires returns when a flapping path's oldest failure stops counting, or a path has to be back from its drain.
func (r PathReport) Expires() (time.Time, bool) {
	if r.State != volume.PathFlapping {
		return r.returnBy, !r.returnBy.IsZero()
	}
	return r.dropTimes[0].Add(flapWindow), true
}

// Describe adds the paths, the reservation and their health to a status.
func (s *State) Describe(status *volume.Status, tag fencing.HostTag) {
	for _, p := range s.inWantedOrder() {
		row := s.pathStatus(p)
		row.SlowRoundTrip = s.slowRoundTrip(p)
		status.Paths = append(status.Paths, row)
		if !s.Record.LUN.Mapped && p.Session != nil {
			status.RideOutInForce = p.Session.RecoveryTimeout.String()
		}
	}
	mp := s.LiveMap()
	if mp != nil && mp.RideOut != nil && !s.Stopped.Multipathd {
		status.RideOutInForce = mp.RideOut.String()
	}
	status.PathsWanted = s.count(isExpected)
	if s.Fenced() {
		status.Holder = s.Record.LUN.Fenced
		status.Health, status.Reason = volume.HealthFenced, CheckNotFenced(s.Record).Error()
		return
	}
	status.PathsUp = s.count(func(p Path) bool { return p.Wanted && p.Diagnosis.Works }) + s.standIns()
	s.describeReservation(status, tag)
	if s.GoingUp() {
		s.describeHealth(status)
	}
}

// inWantedOrder lists the paths in the order of the volume's portals, and those that are no longer wanted last.
func (s *State) inWantedOrder() []Path {
	position := func(p Path) int {
		if !p.Wanted {
			return len(s.Wanted)
		}
		return slices.IndexFunc(s.Wanted, p.Record.SameAs)
	}
	return slices.SortedStableFunc(slices.Values(s.Paths), func(a, b Path) int { return position(a) - position(b) })
}

func (s *State) pathStatus(p Path) volume.PathStatus {
	report := p.Memory.Report
	row := volume.PathStatus{
		Portal: p.Record.Portal, Address: p.Record.Address, Target: p.Record.Target, LUN: p.Record.LUN, Interface: p.Record.Interface,
		State: report.State, Since: report.Since, LastError: report.LastError,
	}
	if p.Session != nil {
		row.CurrentPortal, row.NetDevice = p.Session.Current, p.Session.NetDevice
	}
	if p.Disk != nil {
		row.Disk = p.Disk.Name
	}
	next := s.Steps[reconcile.Key{Op: p.Diagnosis.Next, Subject: p.ID}]
	if report.State == volume.PathDown && !next.Running {
		row.NextTry = next.Due
	}
	return row
}

// standIns counts the old paths that still work in place of new ones, while an update brings those up.
func (s *State) standIns() int {
	coming := s.count(func(p Path) bool { return isUnproven(p) && !p.Diagnosis.Works && p.Diagnosis.Failure.Err == nil })
	going := s.count(func(p Path) bool { return !p.Wanted && p.Diagnosis.Works })
	return min(coming, going)
}

func (s *State) describeReservation(status *volume.Status, tag fencing.HostTag) {
	if !s.Holds() || !s.GoingUp() {
		status.Holder = s.Defence.Challenged
		return
	}
	self := fencing.Self{Tag: tag, Keys: s.Record.LUN.OwnKeys}
	status.Holder = fencing.Holder{Type: host.RegistrantsOnly, Key: uint64(s.Record.Presence.Key)}.Describe(self)
	for _, key := range s.Defence.Keys {
		status.Keys = append(status.Keys, key.String())
	}
}

func (s *State) describeHealth(status *volume.Status) {
	switch {
	case s.stuck() != "":
		layer.Worsen(status, volume.HealthFailed, s.stuck())
		return
	case !s.Serving():
		s.describeOutage(status)
		return
	case !s.ready(s.Top()):
		layer.Worsen(status, volume.Down, s.deviceProblem())
		return
	}
	refusal := s.writeRefusal()
	if refusal.Health != "" {
		layer.Worsen(status, refusal.Health, refusal.Reason)
	}
	if status.PathsUp < status.PathsWanted {
		layer.Worsen(status, volume.Degraded, fmt.Sprintf("%d of %d paths work: %s", status.PathsUp, status.PathsWanted, s.PathReasons()))
	}
	for _, risk := range s.risks() {
		layer.Worsen(status, volume.Degraded, risk)
	}
}

func (s *State) describeOutage(status *volume.Status) {
	health, reason := volume.Down, s.PathReasons()
	_, cause := s.reasons(anyPath)
	needsPerson := []volume.Kind{volume.WrongDisk, volume.Busy, volume.Reserved, volume.Unsupported}
	if slices.Contains(needsPerson, volume.KindOf(cause)) {
		health = volume.HealthFailed
	}
	switch mp := s.LiveMap(); {
	case s.FailsIO():
		reason = "I/O fails; " + reason
	case mp != nil && mp.Queueing && s.Record.Phase == records.Attached:
		reason = "I/O is held; " + reason
	}
	layer.Worsen(status, health, reason)
}

// risks lists what keeps a working volume from being healthy, other than a missing path.
func (s *State) risks() (risks []string) {
	for _, p := range s.Paths {
		if p.Memory.Report.State == volume.PathFlapping {
			risks = append(risks, p.String()+": keeps failing and returning")
		}
	}
	if s.Defence.Failure != "" {
		risks = append(risks, "another host could take the LUN over, since lund cannot defend it: "+s.Defence.Failure)
	}
	foreign, _ := s.foreignDisks()
	if len(foreign) > 0 {
		risks = append(risks, "kept out of use, since it has no key and is on a session that is not this volume's: "+strings.Join(foreign, ", "))
	}
	if s.Stopped.Multipathd && s.Record.LUN.Mapped {
		risks = append(risks, "multipathd is not running, so ride_out does not apply and a new path cannot join; run systemctl start multipathd")
	}
	if s.Stopped.Iscsid {
		risks = append(risks, "iscsid is not running, so a lost connection would stay lost; run systemctl start iscsid")
	}
	problem := s.deviceProblem()
	if problem != "" {
		risks = append(risks, problem)
	}
	return risks
}

// writeRefusal returns the worst that stands in the way of the volume's writes.
func (s *State) writeRefusal() (worst WriteRefusal) {
	if s.Record.WantsReadOnly() {
		return WriteRefusal{}
	}
	for _, p := range s.Paths {
		if p.Diagnosis.serves() && p.Memory.WriteRefusal.Health != "" && worst.Health != volume.HealthFailed {
			worst = p.Memory.WriteRefusal
		}
	}
	if worst.Health != volume.HealthFailed && s.Top().ReadOnly && !s.Record.Presence.ReadOnlyForMounts {
		return WriteRefusal{volume.HealthFailed, "writes fail: the kernel has the device read-only, as it does for a LUN that was " +
			"write-protected when it was scanned; detach it and attach it again"}
	}
	return worst
}
