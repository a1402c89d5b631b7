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

// retriggerEvery is the number of tries after which udev has had its time, and may have missed the event.
const retriggerEvery = 2 * layer.QuickTries

func (l *Layer) action(step linkplan.Step, attempt reconcile.Attempt) reconcile.Action[struct{}] {
	links, units, name, device := l.links, l.units, l.env.Name, l.state.Below
	return func(context.Context) (none struct{}, err error) {
		if step.Key.Op == linkplan.Unlink {
			return none, errors.Join(links.Unlink(name), units.ForgetName(name))
		}
		if step.Key.Op == linkplan.Announce {
			return none, errors.Join(units.NameDevice(name, device.Name), units.AnnounceDevice(device.Name))
		}
		// The link ends in one of udev's, so it may dangle for a while after this.
		err = links.Link(name, device.ID, device.Kind)
		if err == nil {
			// udev has often not reached a new device yet, which spares it a second look. Announce reports a failure.
			_ = units.NameDevice(name, device.Name)
		}
		if err == nil && (attempt.Tries+1)%retriggerEvery == 0 {
			err = links.TriggerUdev(device.Name)
		}
		return none, err
	}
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
