// Package linkplan decides what the link layer does. Everything here is a pure function of a State.
package linkplan

import (
	"time"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/volume"
)

// The steps.
const (
	Link   reconcile.Op = "link"
	Unlink reconcile.Op = "unlink"
	// Announce is for a device that udev has looked at before it had the volume's name.
	Announce reconcile.Op = "tell systemd of the device"
)

// linkLock keeps a link from being made behind the step that removes it.
const linkLock reconcile.Lock = "link"

// Step is a step of this layer. It needs no arguments.
type Step = reconcile.Step[struct{}]

// State is everything that planning may know about one volume's link at one moment.
type State struct {
	Settings volume.Settings
	Intent   layer.Intent
	Below    layer.Device
	Linked   string // the device that the link leads to, or ""
	// Announced says that udev, and so systemd, knows the device by the volume's name.
	Announced bool
	Unlinked  bool // a teardown has removed the link
	Steps     reconcile.History
}

// IsLinked reports whether the link leads to the device.
func (s State) IsLinked() bool { return s.Below.Name != "" && s.Linked == s.Below.Name }

// Plan lists the steps of a stage, and reports whether the stage is done. The link stays until
// the end of a teardown, since a detach can be called off for as long as the device exists.
func (s State) Plan(stage layer.Stage) (steps []Step, done bool) {
	switch {
	case stage == layer.Build && s.Below.Ready && !s.IsLinked():
		return []Step{s.linkStep()}, false
	case stage == layer.Build && s.Below.Usable() && !s.Announced && s.Intent.DetachCheck.Serial == 0:
		step := s.step(Announce)
		step.Policy.Retry = layer.Every(layer.RetriggerPause)
		return []Step{step}, false
	case stage == layer.Tidy && !s.Unlinked:
		return []Step{s.step(Unlink)}, false
	}
	return nil, true
}

func (s State) step(op reconcile.Op) Step {
	policy := layer.DefaultPolicy(s.Settings)
	policy.Takes, policy.WaitsFor = []reconcile.Lock{linkLock}, []reconcile.Lock{linkLock}
	return Step{Key: reconcile.Key{Op: op}, Policy: policy}
}

// linkStep is repeated for as long as the link dangles, but seldom after the first tries, since udev's event ends the wait.
func (s State) linkStep() Step {
	step := s.step(Link)
	usual := step.Policy.Retry
	step.Policy.Retry = func(tries int, err error) time.Duration {
		if err == nil && tries > layer.QuickTries {
			return layer.RetriggerPause
		}
		return usual(tries, err)
	}
	step.Policy.Inputs = []uint64{layer.InputOf(s.Below.Name), s.Below.Instance} // a new device does not wait
	return step
}

// Device is the one below, which is not ready until callers can find it.
func (s State) Device() layer.Device {
	device := s.Below
	if device.Ready && !s.IsLinked() {
		device.Ready, device.AwaitsLink = false, true
		if device.Serving {
			device.Problem = s.problem()
		}
	}
	return device
}

func (s State) problem() string {
	err := s.Steps.Last("", Link).Err
	if err != nil {
		return Link.Failed(err)
	}
	return "waiting for udev to link " + s.Below.Name
}
