// Package lun is the lowest layer of a volume. It makes one block device of a LUN: iSCSI sessions,
// their SCSI disks, the multipath map and, for an exclusive volume, the reservation and its write
// barrier. These depend on each other too closely to be layers of their own. Package lunplan decides;
// this one observes and acts.
package lun

import (
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/claims"
	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/lun/lunplan"
	"github.com/lund-storage/lund/daemon/layer/lun/pathplan"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/sessions"
	"github.com/lund-storage/lund/daemon/volume"
)

// Host is what the layer needs of the machine.
type Host struct {
	Initiator    driver.Initiator
	Disks        driver.Disks
	Maps         driver.Maps
	Reservations driver.Reservations
	Barriers     driver.Barriers
	Devices      driver.Devices
	Links        driver.Links
	Stacked      driver.Stacked
}

// Shared is what the LUN layers of all volumes have in common.
type Shared struct {
	Host     Host
	Sessions *sessions.Pool
	Claims   *claims.Registry
	Tag      fencing.HostTag
	IfaceKey []byte // the host's secret for iface names
	Started  time.Time
	Settings func() volume.Settings
	Stopped  func() (multipathd, iscsid bool)
	// CheckUnowned refuses a map that may belong to a volume whose record cannot be read.
	CheckUnowned func(*host.Map) error

	removedMaps removedMaps
}

// Layer implements layer.Layer.
type Layer struct {
	env     layer.Env
	shared  *Shared
	host    Host
	account claims.Account
	steps   *reconcile.Runner[lunplan.Args, result]
	defence defenceReports

	memory   lunplan.Memory
	paths    map[string]*lunplan.PathMemory // by ID
	resolved pathplan.Addresses
	mapWatch mapWatch
	failsIO  bool // that has been logged

	seen  lunplan.State  // only what Observe fills in
	state *lunplan.State // never changed once made, so steps may read it
}

var _ layer.Layer = (*Layer)(nil)

// New returns the layer of a volume. It claims the sessions of the paths that the record has already.
func New(env layer.Env, shared *Shared, account claims.Account) *Layer {
	rec := env.Recorder.Record()
	l := &Layer{
		env: env, shared: shared, host: shared.Host, account: account, memory: lunplan.Memory{WWID: rec.LUN.WWID},
		paths: map[string]*lunplan.PathMemory{}, resolved: pathplan.Addresses{}, state: new(lunplan.State),
	}
	l.steps = reconcile.NewRunner(env.Steps, l.action)
	l.defence.changed = func() { env.Clock.Wake(layer.Look) }
	for _, path := range rec.Presence.Paths {
		l.claimSession(path)
		// A host name keeps its address until that fails. The later path is the newer.
		if !path.Portal.Address().IsValid() && path.Address.IsValid() {
			l.resolved[path.Portal] = path.Address
		}
	}
	return l
}

// State returns the result of the latest pass.
func (l *Layer) State() *lunplan.State { return l.state }

// WWID returns the volume's, which may not be in the record yet.
func (l *Layer) WWID() string { return l.memory.WWID }

// WantedPaths returns the paths that a record would ask for.
func (l *Layer) WantedPaths(rec records.Record) []records.Path {
	return pathplan.WantedPaths(rec, l.shared.Settings(), l.resolved, l.shared.IfaceKey)
}

// DiscoverAgain follows a change of the portals that SendTargets is asked at.
func (l *Layer) DiscoverAgain() {
	l.memory.Discovered = false
	l.env.Clock.LookAgain()
}

// SkipDiscovery follows a return to settings whose discovered portals the record still has.
func (l *Layer) SkipDiscovery() {
	l.memory.Discovered = true
	l.env.Clock.LookAgain()
}

func (l *Layer) memoryOf(id string) *lunplan.PathMemory {
	if l.paths[id] == nil {
		l.paths[id] = new(lunplan.PathMemory)
	}
	return l.paths[id]
}

func (l *Layer) claimSession(path records.Path) {
	m := l.memoryOf(path.ID())
	if m.Claimed || !path.Address.IsValid() {
		return
	}
	l.shared.Sessions.Claim(path.SessionKey(), l.userOf(path), func() { l.env.Clock.Wake(layer.Look) })
	m.Claimed, m.Left = true, false
}

func (l *Layer) userOf(path records.Path) sessions.User {
	return sessions.User{Volume: l.env.Name, LUN: path.LUN}
}

// Wake implements layer.Layer.
func (l *Layer) Wake(reason layer.Reason) (news bool) {
	if reason.Rechecks() {
		l.recheckAllBut(nil)
	}
	if reason&layer.Repair != 0 && l.env.Recorder.Record().Established {
		l.memory.Discovered = false
	}
	l.steps.Hurry(time.Now(), func(key reconcile.Key, err error) bool {
		if key.Op == lunplan.ReachPortal {
			return false // it has to give iscsid time
		}
		return reason.Hurries(err) || (reason&layer.Reconnect != 0 && key.Op == lunplan.Resolve)
	})
	return reason != 0
}

func (l *Layer) recheckAllBut(except *lunplan.PathMemory) {
	for _, m := range l.paths {
		m.Recheck = m.Recheck || m != except
	}
}

// Assess implements layer.Layer.
func (l *Layer) Assess(in layer.Input, _ layer.Verifier) (layer.Device, layer.Verifier) {
	if in.Intent.Goal == layer.Up && in.Intent.DetachCheck.Serial == 0 {
		// After a detach that was called off, the device may have come into use again.
		l.memory.Teardown.Idle = false
		l.memory.Teardown.MapRemoved = false
	}
	s := l.seen
	s.Now, s.Record, s.Settings, s.Intent = in.Now, in.Record, in.Settings, in.Intent
	s.Stopped.Multipathd, s.Stopped.Iscsid = l.shared.Stopped()
	s.Defence = l.defence.summary()
	s.Memory, s.Steps = l.memory, l.steps.History()
	s.Paths = slices.Clone(s.Paths)
	for i, p := range s.Paths {
		s.Paths[i].Memory = *l.memoryOf(p.ID)
	}
	s.Diagnose()
	l.state = &s
	l.env.Clock.SetScreen(l.host.screenFor(&s))
	return s.Device(), verifier{l.host, l.state}
}

// Topics implements layer.Layer.
func (l *Layer) Topics() []layer.Topic { return l.state.Topics() }

// Progress implements layer.Layer.
func (l *Layer) Progress(stage layer.Stage) layer.Progress { return l.state.Progress(stage) }

// Act implements layer.Layer.
func (l *Layer) Act(stage layer.Stage) {
	s := l.state
	steps, _ := s.Plan(stage)
	if stage == layer.Unobserved {
		// The state lacks what could not be read, so nothing may be concluded from what it does not have.
		l.steps.Start(s.Now, steps)
		return
	}
	l.report(s)
	defer l.refreshState()
	if stage == layer.HandOver {
		l.steps.Start(s.Now, steps)
		return
	}
	l.steps.Hurry(s.Now, func(key reconcile.Key, _ error) bool { return s.AwaitsSession(key) })
	l.steps.Start(s.Now, steps)
	l.steps.Cancel(s.Abandoned()...)
	l.steps.Prune(steps, s.StillMatters)
}

// report brings the paths' reports up to date, and logs what has changed.
func (l *Layer) report(s *lunplan.State) {
	for _, p := range s.Paths {
		report := s.NextReport(p)
		l.memoryOf(p.ID).Report = report
		if report.State != p.Memory.Report.State && !s.Fenced() {
			l.logPathState(p, report.State)
		}
		l.logMisdirectedWrites(p)
		expiry, expires := report.Expires()
		if expires {
			l.env.Clock.WakeAt(expiry)
		}
	}
	if s.FailsIO() && !l.failsIO && !s.Intent.ShutdownGraceExpired && s.GoingUp() {
		l.env.Log.Error("giving up writes: no path works and the ride-out has run out")
	}
	l.failsIO = s.FailsIO()
}

// logMisdirectedWrites passes over a stale disk that a first attach finds, whose writes were not the volume's.
func (l *Layer) logMisdirectedWrites(p lunplan.Path) {
	isNews := p.Disk != nil && p.Disk.MisdirectedBytes > 0 && p.Memory.Misdirected != p.Disk.Instance
	if isNews && l.state.Record.Established && !l.state.AwaitsFailing(p) {
		l.memoryOf(p.ID).Misdirected = p.Disk.Instance
		l.env.Log.Error(host.MisdirectedWrites, "portal", p.Record.Portal.String(), "bytes", p.Disk.MisdirectedBytes)
	}
}

func (l *Layer) logPathState(p lunplan.Path, state volume.PathState) {
	portal := p.Record.Portal.String()
	wasUpBeforeRestart := l.env.Resumed && p.Memory.Report.State == ""
	switch {
	case state == volume.PathDown:
		l.env.Log.Warn("path down", "portal", portal, "error", p.Diagnosis.Failure.Err)
	case state == volume.PathDrained:
		l.env.Log.Info("path drained", "portal", portal)
	case p.Diagnosis.Works && state != volume.PathDraining && !wasUpBeforeRestart:
		l.env.Log.Info("path "+string(state), "portal", portal, "disk", p.Disk.Name)
	}
}

// refreshState has the state show the reports and the steps as Act has left them.
func (l *Layer) refreshState() {
	s := *l.state
	s.Steps, s.Paths = l.steps.History(), slices.Clone(s.Paths)
	for i, p := range s.Paths {
		s.Paths[i].Memory.Report = l.memoryOf(p.ID).Report
	}
	l.state = &s
}

// Describe implements layer.Layer.
func (l *Layer) Describe(status *volume.Status) { l.state.Describe(status, l.shared.Tag) }
