// Package crypt is the layer that puts a dm-crypt device on an encrypted volume's LUN. For any other
// volume it passes the device below on. Package cryptplan decides; this one observes and acts.
package crypt

import (
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/crypt/cryptplan"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// Host is what the layer needs of the machine.
type Host struct {
	Encryption driver.Encryption
	Stacked    driver.Stacked
	Devices    driver.Devices
	Mounter    driver.Mounter
}

// Layer implements layer.Layer.
type Layer struct {
	env   layer.Env
	host  Host
	steps *reconcile.Runner[cryptplan.Request, volume.Secret]

	memory      cryptplan.Memory
	requests    []*cryptplan.Request
	lastRequest int

	mapping *host.Mapping
	state   *cryptplan.State // never changed once made, so steps may read it
	below   layer.Verifier
}

var _ layer.Layer = (*Layer)(nil)

// New returns the layer of a volume.
func New(env layer.Env, h Host) *Layer {
	l := &Layer{env: env, host: h, state: new(cryptplan.State)}
	l.steps = reconcile.NewRunner(env.Steps, l.action)
	// A restart of lund must not cost a key derivation for each volume.
	l.memory.CheckedFile = env.Recorder.Record().Spec.Layers.Encryption.Passphrase.File
	return l
}

// Ask tells the layer of a caller who waits for a passphrase to open the disk.
func (l *Layer) Ask(request cryptplan.Request) layer.Question {
	l.lastRequest++
	request.ID = l.lastRequest
	l.requests = append(l.requests, &request)
	l.env.Clock.LookAgain()
	return layer.Question{
		Answer: func() error { return l.state.Verdict(request) },
		Drop: func() {
			l.requests = slices.DeleteFunc(l.requests, func(other *cryptplan.Request) bool { return other == &request })
			l.env.Clock.LookAgain()
		},
	}
}

// Collect implements layer.Layer.
func (l *Layer) Collect() (news bool) {
	for _, outcome := range l.steps.Collect() {
		news = true
		if outcome.Step.Key.Op == cryptplan.Close && l.state.Intent.Goal == layer.Shutdown {
			l.memory.CloseTried = true
		}
		asked := outcome.Step.Args
		if outcome.Result != "" {
			l.remember(outcome.Step, outcome.Result)
		}
		mayPass := volume.KindOf(outcome.Err) == volume.Unreachable
		for _, r := range l.requests {
			if r.ID == asked.ID && !mayPass {
				r.Answered, r.Err = true, outcome.Err
			}
		}
	}
	return news
}

// remember notes the passphrase with which a step has opened the disk.
func (l *Layer) remember(step cryptplan.Step, passphrase volume.Secret) {
	file := step.Args.Passphrase.File
	// An unlock with the remembered passphrase is lund's own, and that one may only have been tested.
	isFirstUnlock := step.Key.Op == cryptplan.Unlock && passphrase != l.memory.Passphrase
	isRecorded := file != "" && file == l.state.File()
	if isRecorded || step.Key.Op == cryptplan.Rotate || isFirstUnlock {
		l.memory.Own = passphrase
	}
	l.memory.Passphrase = passphrase
	if file != "" {
		l.memory.CheckedFile = file
	}
}

// Wake implements layer.Layer.
func (l *Layer) Wake(reason layer.Reason) (news bool) {
	if reason&layer.Repair != 0 {
		l.memory.CheckedFile = ""
	}
	l.steps.Hurry(time.Now(), func(_ reconcile.Key, err error) bool { return reason.Hurries(err) })
	return false
}

// Observe implements layer.Layer. The record has the header before the disk is unlocked, so no mapping is missed.
func (l *Layer) Observe(in layer.Input) (err error) {
	l.mapping = nil
	if in.Record.LUKS.UUID != "" && in.Intent.Goal != layer.Off {
		l.mapping, err = l.host.Encryption.Mapping(l.env.Name, recordedHeader(in.Record))
	}
	return err
}

func recordedHeader(rec records.Record) host.LUKSHeader {
	return host.LUKSHeader{Version: rec.LUKS.Version, UUID: rec.LUKS.UUID}
}

// Assess implements layer.Layer.
func (l *Layer) Assess(in layer.Input, below layer.Verifier) (layer.Device, layer.Verifier) {
	s := &cryptplan.State{
		Record: in.Record, Settings: in.Settings, Intent: in.Intent, Below: in.Below,
		Mapping: l.mapping, Memory: l.memory, Steps: l.steps.History(),
	}
	for _, r := range l.requests {
		s.Requests = append(s.Requests, *r)
	}
	l.state, l.below = s, below
	if !s.On() {
		return in.Below, below
	}
	return s.Device(), verifier{below, l.host.Encryption, s}
}

// verifier checks the decrypted device, and then the one below.
type verifier struct {
	layer.Verifier
	encryption driver.Encryption
	state      *cryptplan.State
}

func (v verifier) StillExists() bool {
	rec, was := v.state.Record, v.state.Mapping
	now, _ := v.encryption.Mapping(rec.Spec.Name, recordedHeader(rec))
	return was != nil && now != nil && now.Instance == was.Instance && v.Verifier.StillExists()
}

// Learn implements layer.Layer. The steps save what they find on the disk.
func (l *Layer) Learn() error { return nil }

// Topics implements layer.Layer.
func (l *Layer) Topics() []layer.Topic { return l.state.Topics() }

// Progress implements layer.Layer.
func (l *Layer) Progress(stage layer.Stage) layer.Progress { return l.state.Progress(stage) }

// Act implements layer.Layer.
func (l *Layer) Act(stage layer.Stage) {
	if stage == layer.Unobserved {
		return
	}
	steps, _ := l.state.Plan(stage)
	l.steps.Start(time.Now(), steps)
	l.steps.Prune(steps, func(reconcile.Key) bool { return false })
}

// Describe implements layer.Layer.
func (l *Layer) Describe(status *volume.Status) { l.state.Describe(status) }
