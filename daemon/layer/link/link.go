// Package link is the layer that gives a volume's device its path, /dev/lund/NAME, and systemd's unit for that path.
package link

import (
	"context"
	"errors"
	"time"

	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/link/linkplan"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/volume"
)

// Layer implements layer.Layer.
type Layer struct {
	env   layer.Env
	links driver.Links
	units driver.DeviceUnits
	steps *reconcile.Runner[struct{}, struct{}]

	confirmed uint64 // the instance of the last device that udev was seen to have linked
	state     linkplan.State
}

var _ layer.Layer = (*Layer)(nil)

// New returns the layer of a volume.
func New(env layer.Env, links driver.Links, units driver.DeviceUnits) *Layer {
	l := &Layer{env: env, links: links, units: units}
	l.steps = reconcile.NewRunner(env.Steps, l.action)
	return l
}

// Collect implements layer.Layer.
func (l *Layer) Collect() (news bool) {
	for _, outcome := range l.steps.Collect() {
		news = true
		if outcome.Step.Key.Op == linkplan.Unlink && outcome.Err == nil {
			l.state.Unlinked = true
		}
	}
	return news
}

// Wake implements layer.Layer.
func (l *Layer) Wake(reason layer.Reason) (news bool) {
	l.steps.Hurry(time.Now(), func(_ reconcile.Key, err error) bool { return reason.Hurries(err) })
	return false
}

// Observe implements layer.Layer.
//
// Until udev has reached a new device-mapper device, the link of an earlier one with the same number leads
// to it. udev is about to take that link away for a while, so no caller may be told to use it.
func (l *Layer) Observe(in layer.Input) error {
	l.state.Linked = ""
	below := in.Below
	isNew := below.Instance != 0 && below.Instance != l.confirmed && in.Intent.Goal == layer.Up
	if below.Name == "" || (isNew && l.links.UdevLags(below.Name)) {
		return nil
	}
	l.state.Linked = l.links.Linked(l.env.Name)
	if isNew && l.state.Linked == below.Name {
		l.confirmed = below.Instance
	}
	if isNew || below.Instance == 0 || !l.state.Announced {
		l.state.Announced = l.units.UdevKnowsName(l.env.Name, below.Name)
	}
	return nil
}

// Assess implements layer.Layer.
func (l *Layer) Assess(in layer.Input, below layer.Verifier) (layer.Device, layer.Verifier) {
	l.state.Intent = in.Intent
	l.state.Settings, l.state.Below, l.state.Steps = in.Settings, in.Below, l.steps.History()
	return l.state.Device(), below
}

// Learn implements layer.Layer. The record holds nothing of the link.
func (l *Layer) Learn() error { return nil }

// Topics implements layer.Layer. udev's events for the device are the layer below's topics.
func (l *Layer) Topics() []layer.Topic { return nil }

// Progress implements layer.Layer.
func (l *Layer) Progress(stage layer.Stage) layer.Progress {
	steps, done := l.state.Plan(stage)
	return layer.ProgressOf(steps, done, l.state.Steps)
}

// Act implements layer.Layer.
func (l *Layer) Act(stage layer.Stage) {
	steps, _ := l.state.Plan(stage)
	l.steps.Start(time.Now(), steps)
	l.steps.Prune(steps, func(reconcile.Key) bool { return false })
}

func (l *Layer) action(step linkplan.Step, attempt reconcile.Attempt) reconcile.Action[struct{}] {
	device := l.state.Below
	return func(context.Context) (none struct{}, _ error) {
		switch step.Key.Op {
		case linkplan.Unlink:
			return none, errors.Join(l.links.Unlink(l.env.Name), l.units.ForgetName(l.env.Name))
		case linkplan.Announce:
			return none, l.announce(device, attempt.Tries)
		}
		return none, l.link(device, attempt.Tries)
	}
}

// link ends in one of udev's links, so it may dangle for a while.
func (l *Layer) link(device layer.Device, tries int) error {
	err := l.links.Link(l.env.Name, device.ID, device.Kind)
	if err != nil {
		return err
	}
	// udev has often not reached a new device yet, which spares it a second look. Announce reports a failure.
	_ = l.units.NameDevice(l.env.Name, device.Name)
	if !layer.ShouldRetrigger(tries-layer.QuickTries, l.links.UdevIsBusy()) {
		return nil
	}
	return l.links.TriggerUdev(device.Name)
}

func (l *Layer) announce(device layer.Device, tries int) error {
	err := l.units.NameDevice(l.env.Name, device.Name)
	if tries > 0 && !layer.ShouldRetrigger(tries, l.links.UdevIsBusy()) {
		return err
	}
	return errors.Join(err, l.units.AnnounceDevice(device.Name))
}

// Describe implements layer.Layer.
func (l *Layer) Describe(status *volume.Status) {
	below := l.state.Below
	if below.Name != "" {
		status.Size = below.Size
	}
	if l.state.IsLinked() {
		status.Device = l.links.LinkPath(l.env.Name)
	} else if below.Usable() && l.state.Intent.Goal == layer.Up {
		layer.Worsen(status, volume.Down, l.state.Device().Problem)
	}
}
