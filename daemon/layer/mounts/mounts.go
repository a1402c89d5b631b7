// Package mounts is the top layer of a volume. It formats, checks, mounts and grows the filesystem on
// the device below, or binds that device to a file. Package mountplan decides; this one observes and acts.
package mounts

import (
	"cmp"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/mounts/mountplan"
	"github.com/lund-storage/lund/daemon/mountpoints"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Host is what the layer needs of the machine.
type Host struct {
	Machine driver.Machine
	Mounter driver.Mounter
	Devices driver.Devices
	Trimmer driver.Trimmer
	Units   driver.VolumeUnits
}

// Layer implements layer.Layer.
type Layer struct {
	env         layer.Env
	host        Host
	mountPoints *mountpoints.Keeper
	steps       *reconcile.Runner[mountplan.Args, result]

	memory      mountplan.Memory
	wasMounted  map[string]bool // by directory
	requests    []*mountplan.Request
	lastRequest int
	undeclared  *volume.MountStatus // a declared mount that could not even be recorded

	seen     map[string][]host.Mounted // by directory
	state    *mountplan.State          // never changed once made, so steps may read it
	verifier layer.Verifier
}

var _ layer.Layer = (*Layer)(nil)

// New returns the layer of a volume. It claims the mount points that the record has already.
func New(env layer.Env, h Host, mountPoints *mountpoints.Keeper) *Layer {
	l := &Layer{env: env, host: h, mountPoints: mountPoints, wasMounted: map[string]bool{}, state: new(mountplan.State)}
	l.steps = reconcile.NewRunner(env.Steps, l.action)
	if env.Resumed {
		l.memory.Check = mountplan.ThoroughCheck // nobody has watched the paths meanwhile
		rec := env.Recorder.Record()
		for _, mount := range rec.Mounts {
			mountPoints.Claim(rec, mount)
		}
	}
	return l
}

// State returns the result of the latest pass.
func (l *Layer) State() *mountplan.State { return l.state }

// Wake implements layer.Layer.
func (l *Layer) Wake(reason layer.Reason) (news bool) {
	if reason.Rechecks() {
		l.memory.Check = max(l.memory.Check, mountplan.RoutineCheck)
	}
	l.steps.Hurry(time.Now(), func(_ reconcile.Key, err error) bool { return reason.Hurries(err) })
	return false
}

// Observe implements layer.Layer.
func (l *Layer) Observe(in layer.Input) error {
	l.seen = map[string][]host.Mounted{}
	for _, entry := range in.Record.Mounts {
		if entry.Dormant || in.Intent.Goal == layer.Off {
			continue
		}
		there, err := l.host.Mounter.MountsAt(entry.Directory)
		if err != nil {
			l.seen = nil
			return err
		}
		l.seen[entry.Directory] = there
	}
	return nil
}

// Assess implements layer.Layer.
func (l *Layer) Assess(in layer.Input, below layer.Verifier) (layer.Device, layer.Verifier) {
	if l.seen == nil {
		return in.Below, below // the last state stands, or a mount that cannot be read would count as gone
	}
	s := &mountplan.State{
		Now: in.Now, Record: in.Record, Settings: in.Settings, Intent: in.Intent, Below: in.Below,
		Memory: l.memory, Steps: l.steps.History(),
	}
	for _, entry := range in.Record.Mounts {
		m := mountplan.NewMount(entry, l.seen[entry.Directory], in.Below.MountSource)
		if m.Mounted != nil {
			l.wasMounted[entry.Directory] = !m.Mounted.Orphan
		}
		m.Claimed = l.mountPoints.Claimed(l.env.Name, entry.Directory)
		m.WasMounted = l.wasMounted[entry.Directory] && l.memory.Recovery.Stage == mountplan.NotRecovering
		s.Mounts = append(s.Mounts, m)
		if l.memory.Failure != "" && m.Mounted != nil {
			s.InnerMount = cmp.Or(s.InnerMount, l.mountPoints.InnerMount(l.env.Name, entry.Directory))
		}
	}
	for _, r := range l.requests {
		s.Requests = append(s.Requests, *r)
	}
	s.Memory = s.Remember()
	l.memory, l.state, l.verifier = s.Memory, s, below
	return in.Below, below
}

// Learn implements layer.Layer.
func (l *Layer) Learn() error {
	update, differs := l.state.NextUpdate()
	if !differs {
		return nil
	}
	err := l.env.Recorder.Save(update.Apply)
	if err != nil {
		return err
	}
	for directory, refusal := range update.Dropped {
		l.Forget(directory)
		for _, r := range l.requests {
			if r.Mount.Directory == directory && r.Recorded && refusal != nil {
				r.Refusal = refusal
			}
		}
	}
	return nil
}

// Forget follows a save that has dropped a mount, or has left only a dormant one in its place.
func (l *Layer) Forget(directory string) {
	delete(l.wasMounted, directory)
	l.steps.Forget(reconcile.Key{Op: mountplan.MakeMount, Subject: directory})
	l.steps.Forget(reconcile.Key{Op: mountplan.Unmount, Subject: directory})
	listed := slices.ContainsFunc(l.env.Recorder.Record().Mounts, func(m records.Mount) bool { return m.Directory == directory })
	if !listed && l.mountPoints.Claimed(l.env.Name, directory) {
		l.mountPoints.Unclaim(l.env.Name, directory)
		l.memory.Unclaimed = append(slices.Clone(l.memory.Unclaimed), directory)
	}
}

// Topics implements layer.Layer.
func (l *Layer) Topics() []layer.Topic { return l.state.Topics() }

// Progress implements layer.Layer.
func (l *Layer) Progress(stage layer.Stage) layer.Progress { return l.state.Progress(stage) }

// Act implements layer.Layer.
func (l *Layer) Act(stage layer.Stage) {
	if stage == layer.Unobserved || stage == layer.HandOver {
		return
	}
	s := l.state
	steps, done := s.Plan(stage)
	for _, step := range steps {
		_, isKnown := s.Steps[step.Key]
		if step.Key.Op == mountplan.MakeMount && step.Args.Mount.WasMounted && !isKnown {
			l.env.Log.Warn("someone has unmounted it; it will be mounted again, so use lunctl unmount", "directory", step.Key.Subject)
		}
	}
	due, awaitsRecovery := s.AutoRecoveryDue()
	if awaitsRecovery {
		l.env.Clock.WakeAt(due)
	}
	l.steps.Start(s.Now, steps)
	l.steps.Prune(steps, s.StillMatters)
	// Callers are judged by a state that shows the steps which have just begun.
	after := *s
	after.Steps = l.steps.History()
	l.state = &after
	if s.Intent.Goal == layer.Shutdown && stage == layer.Remove && !done {
		l.memory.GivesUpAt = cmp.Or(l.memory.GivesUpAt, s.Now.Add(mountplan.ShutdownWait))
		l.env.Clock.WakeAt(l.memory.GivesUpAt)
	}
}

// Describe implements layer.Layer.
func (l *Layer) Describe(status *volume.Status) {
	l.state.Describe(status)
	if l.undeclared != nil {
		status.Mounts = append(status.Mounts, *l.undeclared)
		layer.Worsen(status, volume.HealthFailed, l.undeclared.Directory+": "+l.undeclared.LastError)
	}
}
