// Package lvmplan decides when a volume's LVM volume groups are activated and deactivated.
// Everything here is a pure function of a State.
package lvmplan

import (
	"cmp"
	"fmt"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// The steps.
const (
	Activate   reconcile.Op = "activate LVM"
	Deactivate reconcile.Op = "deactivate LVM"
)

// activateTimeout leaves time for the check of a thin pool's metadata.
const activateTimeout = 10 * time.Minute

// Step is a step of this layer. It needs no arguments.
type Step = reconcile.Step[struct{}]

// State is everything that planning may know about one volume's LVM at one moment.
type State struct {
	Record   records.Record
	Settings volume.Settings
	Intent   layer.Intent
	Below    layer.Device
	// Peers are the usable devices of the other volumes that have activate_lvm. A volume group may span them.
	Peers []string
	// LogicalVolumes are the active ones. They are only read during an attach and a teardown.
	LogicalVolumes []host.MappedDevice
	Memory         Memory
	Steps          reconcile.History
}

// Memory is what the layer has learned that the host cannot be asked for.
type Memory struct {
	// Asked counts the requests for an activation, and Answered is that count as of the start of the last try.
	Asked, Answered int
	Tried           bool
	Err             error             // of the last try
	Incomplete      *host.VolumeGroup // that the last try has found
	// DeactivateTried lets a shutdown go on to the layers below, although a logical volume is in use.
	DeactivateTried bool
}

// On reports whether lund looks after the volume's LVM.
func (s *State) On() bool { return s.Record.Spec.Layers.ActivateLVM }

// DeviceID tells the device from one that has replaced it, whose volume groups are not active.
func (s *State) DeviceID() string { return fmt.Sprint(s.Below.Name, "/", s.Below.Instance) }

func (s *State) isActivated() bool { return s.Record.Presence.LVMActivatedOn == s.DeviceID() }

// WasFoundActive reports whether the device came with logical volumes, as at an adoption. Those that were left inactive stay so.
func (s *State) WasFoundActive() bool {
	isFirstLook := s.Record.Phase == records.Attaching && !s.Memory.Tried && !s.Steps.AnyRunning(Activate)
	isInActiveGroup := len(s.LogicalVolumes) > 0 || s.Record.Adopted()
	return s.On() && isFirstLook && !s.isActivated() && s.Below.Ready && s.Record.FoundDevice() && isInActiveGroup
}

// Plan lists the steps of a stage, and reports whether the stage is done.
func (s *State) Plan(stage layer.Stage) (steps []Step, done bool) {
	switch {
	case !s.On():
	case stage == layer.Build && s.mustActivate():
		return []Step{s.activation()}, false
	case stage == layer.Remove && s.mustDeactivate():
		return []Step{s.step(Deactivate)}, false
	case stage == layer.Remove:
		return nil, !s.Steps.AnyRunning(Activate, Deactivate)
	}
	return nil, true
}

func (s *State) mustActivate() bool {
	isWanted := !s.isActivated() || s.Memory.Asked > s.Memory.Answered || s.Memory.Incomplete != nil || s.Memory.Err != nil
	return isWanted && s.Below.Usable() && !s.Intent.IsAboutToGo()
}

func (s *State) mustDeactivate() bool {
	mayBeOthers := s.Record.Presence.FoundLogicalVolumes || (s.Record.FoundDevice() && !s.Memory.Tried)
	wereThereBefore := s.Record.Phase == records.Undoing && mayBeOthers
	isSparedByShutdown := s.Intent.Goal == layer.Shutdown && s.Memory.DeactivateTried
	return len(s.LogicalVolumes) > 0 && !wereThereBefore && !isSparedByShutdown
}

// activation is tried again at once when another volume appears, which may be the one that completes the group.
func (s *State) activation() Step {
	step := s.step(Activate)
	interval := s.Settings.RetryInterval * layer.RefusedFactor
	step.Policy.Timeout, step.Policy.CancelIfUnplanned = activateTimeout, true
	step.Policy.Retry = layer.Every(interval)
	step.Policy.Inputs = []uint64{layer.InputOf(s.DeviceID()), uint64(s.Memory.Asked)}
	for _, peer := range s.Peers {
		step.Policy.Inputs = append(step.Policy.Inputs, layer.InputOf(peer))
	}
	return step
}

func (s *State) step(op reconcile.Op) Step {
	policy := layer.DefaultPolicy(s.Settings)
	policy.Takes = []reconcile.Lock{layer.OpensDevice}
	policy.WaitsFor = policy.Takes
	return Step{Key: reconcile.Key{Op: op}, Policy: policy}
}

// Progress says what is left to do in a stage.
func (s *State) Progress(stage layer.Stage) layer.Progress {
	steps, done := s.Plan(stage)
	progress := layer.ProgressOf(steps, done, s.Steps)
	last := s.Steps.Last("", Deactivate)
	if !done && layer.Definite(last.Err) && s.Intent.Goal == layer.Down {
		progress.Refusal, progress.Intact = last, true // the logical volumes that were removed are activated again
	}
	return progress
}

// Device is the one below. An attach does not hand it out before LVM has had its first try.
func (s *State) Device() layer.Device {
	device := s.Below
	if s.On() && s.Record.Phase == records.Attaching && !s.isActivated() && !s.Memory.Tried && device.Usable() {
		device.Ready, device.Problem = false, "activating LVM"
	}
	return device
}

// Verdict answers the request that has made Memory.Asked this number. A group that waits for another volume is no failure.
func (s *State) Verdict(asked int) error {
	if s.Memory.Answered >= asked {
		return s.Memory.Err
	}
	return layer.NotYet(volume.Errorf(volume.Timeout, "could not activate LVM in time: %s", cmp.Or(s.Below.Problem, "LVM has not answered")))
}

// Describe adds the layer's health to a status.
func (s *State) Describe(status *volume.Status) {
	group := s.Memory.Incomplete
	switch {
	case !s.On() || s.Intent.Goal != layer.Up:
	case s.Memory.Err != nil:
		layer.Worsen(status, volume.HealthFailed, Activate.Failed(s.Memory.Err))
	case group != nil:
		layer.Worsen(status, volume.Degraded, fmt.Sprintf("volume group %s is not active, since it lacks %d of its physical volumes; attach the rest with activate_lvm",
			volume.Quote(group.Name), group.Missing))
	case s.Below.Usable() && !s.isActivated():
		layer.Worsen(status, volume.Degraded, "activating LVM")
	}
}
