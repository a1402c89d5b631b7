// Package lvm is the layer that activates and deactivates the volume groups on a volume that has activate_lvm.
// Package lvmplan decides; this one observes and acts.
package lvm

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/lvm/lvmplan"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Host is what the layer needs of the machine.
type Host struct {
	LVM     driver.LVM
	Stacked driver.Stacked
	Devices driver.Devices
}

// Layer implements layer.Layer.
type Layer struct {
	env   layer.Env
	host  Host
	peers *Peers
	steps *reconcile.Runner[struct{}, result]

	memory         lvmplan.Memory
	logicalVolumes []host.MappedDevice
	state          *lvmplan.State // never changed once made, so steps may read it
}

// result is what a step has found out.
type result struct {
	before *lvmplan.State     // Activate: what it was planned from
	groups []host.VolumeGroup // Activate
	peers  []string           // Deactivate: those that have lost their logical volumes too
}

var _ layer.Layer = (*Layer)(nil)

// New returns the layer of a volume.
func New(env layer.Env, h Host, peers *Peers) *Layer {
	l := &Layer{env: env, host: h, peers: peers, state: new(lvmplan.State)}
	l.steps = reconcile.NewRunner(env.Steps, l.action)
	return l
}

// Ask has the volume groups activated now, for a caller.
func (l *Layer) Ask() layer.Question {
	l.memory.Asked++
	asked := l.memory.Asked
	l.env.Clock.LookAgain()
	return layer.Question{Answer: func() error { return l.state.Verdict(asked) }, Drop: func() {}}
}

// Collect implements layer.Layer.
func (l *Layer) Collect() (news bool) {
	for _, outcome := range l.steps.Collect() {
		news = true
		switch {
		case outcome.Step.Key.Op == lvmplan.Deactivate:
			l.noteDeactivation(outcome.Result)
		case !errors.Is(outcome.Err, context.Canceled):
			l.noteActivation(outcome.Result, outcome.Err)
		}
	}
	if l.peers.takeLoss(l.env.Name) {
		l.recordActivation("")
	}
	return news
}

func (l *Layer) noteActivation(r result, err error) {
	l.memory.Tried, l.memory.Err, l.memory.Incomplete = true, err, nil
	if r.before != nil {
		l.memory.Answered = r.before.Memory.Asked
	}
	i := slices.IndexFunc(r.groups, func(group host.VolumeGroup) bool { return group.Missing > 0 })
	if i >= 0 {
		l.memory.Incomplete = &r.groups[i]
	} else if err == nil {
		l.recordActivation(r.before.DeviceID())
	}
}

func (l *Layer) noteDeactivation(r result) {
	l.peers.reportLoss(r.peers)
	l.memory.DeactivateTried = l.state.Intent.Goal == layer.Shutdown
	l.recordActivation("") // the detach may yet be called off
}

// recordActivation ignores a failure to save. The worst that follows is an activation too many after a restart of lund.
func (l *Layer) recordActivation(deviceID string) {
	if l.env.Recorder.Record().Presence.LVMActivatedOn != deviceID {
		_ = l.env.Recorder.SaveOrKeep(func(r *records.Record) { r.Presence.LVMActivatedOn = deviceID })
	}
}

// Wake implements layer.Layer.
func (l *Layer) Wake(reason layer.Reason) (news bool) {
	l.steps.Hurry(time.Now(), func(_ reconcile.Key, err error) bool { return reason.Hurries(err) })
	return false
}

// Observe implements layer.Layer.
func (l *Layer) Observe(in layer.Input) error {
	l.logicalVolumes = nil
	isAtRest := in.Record.Phase == records.Attached && in.Intent.Goal == layer.Up
	switch {
	case !in.Record.Spec.Layers.ActivateLVM || in.Below.Name == "" || isAtRest:
	case in.Record.Force:
		// Force gives up this volume's writes, but not those of a logical volume that lies wholly on another.
		l.logicalVolumes = l.host.Stacked.LogicalVolumesOn(in.Below.Name)
	default:
		l.logicalVolumes = l.host.Stacked.VolumeGroupsOn(in.Below.Name)
	}
	return nil
}

// Assess implements layer.Layer.
func (l *Layer) Assess(in layer.Input, below layer.Verifier) (layer.Device, layer.Verifier) {
	l.state = &lvmplan.State{
		Record: in.Record, Settings: in.Settings, Intent: in.Intent, Below: in.Below,
		LogicalVolumes: l.logicalVolumes, Memory: l.memory, Steps: l.steps.History(),
	}
	offered := ""
	if l.state.On() && in.Intent.Goal == layer.Up && in.Below.Usable() {
		offered = in.Below.Name
	}
	// Of two volumes that come together, at least one sees the other, since each offers its device first.
	l.peers.offer(l.env.Name, offered, l.env.Clock)
	if offered != "" {
		l.state.Peers = l.peers.of(l.env.Name)
	}
	return l.state.Device(), below
}

// Learn implements layer.Layer.
func (l *Layer) Learn() error {
	if !l.state.WasFoundActive() {
		return nil
	}
	return l.env.Recorder.Save(func(r *records.Record) {
		r.Presence.FoundLogicalVolumes, r.Presence.LVMActivatedOn = true, l.state.DeviceID()
	})
}

// Topics implements layer.Layer. Logical volumes come and go as their administrator likes.
func (l *Layer) Topics() []layer.Topic { return nil }

// Progress implements layer.Layer.
func (l *Layer) Progress(stage layer.Stage) layer.Progress { return l.state.Progress(stage) }

// Act implements layer.Layer.
func (l *Layer) Act(stage layer.Stage) {
	steps, _ := l.state.Plan(stage)
	l.steps.Start(time.Now(), steps)
	l.steps.Prune(steps, func(reconcile.Key) bool { return false })
}

// Describe implements layer.Layer.
func (l *Layer) Describe(status *volume.Status) { l.state.Describe(status) }

func (l *Layer) action(step lvmplan.Step, _ reconcile.Attempt) reconcile.Action[result] {
	s := l.state
	return func(ctx context.Context) (result, error) {
		if step.Key.Op == lvmplan.Deactivate {
			return l.deactivate(ctx, s)
		}
		groups, err := l.host.LVM.Activate(ctx, s.Below.Name, s.Peers, s.Below.ReadOnly)
		return result{before: s, groups: groups}, err
	}
}

func (l *Layer) deactivate(ctx context.Context, s *lvmplan.State) (result, error) {
	isGoing := func(logical host.MappedDevice) bool { return slices.Contains(s.LogicalVolumes, logical) }
	affected := slices.DeleteFunc(l.peers.of(l.env.Name), func(peer string) bool {
		return !slices.ContainsFunc(l.host.Stacked.LogicalVolumesOn(peer), isGoing)
	})
	err := driver.TakeDown(ctx, l.host.Devices, l.host.Stacked, s.LogicalVolumes, layer.RemovalOf(s.Record, s.Intent, s.Below), l.env.Log)
	if err != nil {
		return result{}, err
	}
	return result{peers: affected}, nil
}
