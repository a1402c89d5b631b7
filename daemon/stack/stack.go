// Package stack reconciles the layers of one volume with its record. A pass reads the host from
// the bottom layer up, lets each layer save what it has learned, and starts the steps that are due.
// Attach, repair, recovery from a crash, detach and shutdown differ only in the record and the goal.
package stack

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/claims"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// ErrStopping ends the calls that are under way when lund stops.
var ErrStopping = volume.Errorf(volume.HostNotReady, "lund is stopping; it takes up unfinished work when it starts again")

// ErrDetaching ends the calls that need a volume which is going.
var ErrDetaching = volume.Errorf(volume.Busy, "it is being detached")

// MaxRounds is far more restarts of a pass than any change to a record needs.
const MaxRounds = 200

// ErrRestless ends a pass that has had that many.
var ErrRestless = errors.New("internal error: its record does not settle")

// Shared is what all the stacks of a host have in common.
type Shared struct {
	Ctx      context.Context //nolint:containedctx // work outlives the call that asked for it
	Go       func(func())    // starts a goroutine that lund waits for when it stops
	Store    Store
	Claims   *claims.Registry
	Events   *Events
	Turns    *Turns
	Settings func() volume.Settings
	Log      *slog.Logger
	Metrics  volume.Metrics
}

// Stack is a record and the layers that make it true, from an attach to the end of its teardown.
// It belongs to one goroutine, which sleeps on its waker between passes.
type Stack struct {
	shared *Shared
	waker  *Waker
	claims claims.Account
	log    *slog.Logger
	steps  *reconcile.Group
	saves  stepSaves
	layers []layer.Layer // from the bottom

	record   records.Record
	topics   []layer.Topic
	checks   routineChecks
	outdated bool // the host has to be read again
	last     look
}

// look is the result of the latest pass.
type look struct {
	intent     layer.Intent
	device     layer.Device // of the top layer
	readable   int          // how many layers, from the bottom, could read the host
	observeErr error        // why the next one could not
	progress   layer.Progress
}

// New returns a stack with no layers. rec is in the phase Gone if nothing has been saved yet.
func New(shared *Shared, waker *Waker, account claims.Account, rec records.Record) *Stack {
	s := &Stack{
		shared: shared, waker: waker, claims: account, record: rec, outdated: true,
		log: shared.Log.With("volume", rec.Spec.Name, "target", rec.Spec.Target),
	}
	s.steps = reconcile.NewGroup(reconcile.Owner{
		Ctx: shared.Ctx, Log: s.log, Go: shared.Go, Wake: waker.ring, WakeAt: waker.WakeAt, Explain: explainTimeout,
	})
	s.checks = routineChecks{shared: shared, waker: waker}
	return s
}

func explainTimeout(op reconcile.Op, err error) error {
	if errors.Is(err, context.DeadlineExceeded) && volume.KindOf(err) == volume.Timeout {
		return volume.Errorf(volume.Timeout, "cannot %s: no answer in time", op)
	}
	return err
}

// Env returns what the stack's layers are made with.
func (s *Stack) Env(resumed bool) layer.Env {
	return layer.Env{
		Name: s.record.Spec.Name, Resumed: resumed, Recorder: s, Steps: s.steps, Clock: s,
		Log: s.log, Metrics: s.shared.Metrics, Ctx: s.shared.Ctx, Go: s.shared.Go,
	}
}

// Log returns a logger that names the volume.
func (s *Stack) Log() *slog.Logger { return s.log }

// SetLayers gives the stack its layers, from the bottom.
func (s *Stack) SetLayers(layers ...layer.Layer) { s.layers = layers }

// Close ends the stack's subscriptions and its routine checks.
func (s *Stack) Close() {
	s.shared.Events.subscribe(s.waker, s.topics, nil)
	s.checks.stop()
}

// Wake implements layer.Clock.
func (s *Stack) Wake(reason layer.Reason) { s.waker.Wake(reason) }

// WakeAt implements layer.Clock.
func (s *Stack) WakeAt(t time.Time) { s.waker.WakeAt(t) }

// LookAgain implements layer.Clock.
func (s *Stack) LookAgain() { s.outdated = true }

// SetScreen implements layer.Clock.
func (s *Stack) SetScreen(screen layer.Screen) {
	if screen == nil {
		s.waker.screen.Store(nil)
		return
	}
	s.waker.screen.Store(&screen)
}

// Begin opens a pass. It takes in what the steps have done since the last one, and the reasons for this one.
func (s *Stack) Begin(reason layer.Reason) {
	for _, save := range s.saves.take() {
		save.reply <- reconcile.Contain(func() error { return s.Save(save.edit) })
	}
	for _, l := range s.layers {
		news := l.Collect()
		s.outdated = s.outdated || news
	}
	if s.checks.takeDue() {
		reason |= layer.Look | layer.Recheck
	}
	s.Hurry(reason)
}

// EndIfNoNews ends the pass if all that has happened since the last one is a check that found nothing new,
// and reports whether it has. The times that the last pass has asked for then stand.
func (s *Stack) EndIfNoNews(intent layer.Intent) bool {
	if s.Outdated(intent) || !intent.IsSteady() || s.last.observeErr != nil {
		return false
	}
	if !s.waker.previousNext.IsZero() {
		s.waker.WakeAt(s.waker.previousNext)
	}
	return true
}

// Hurry acts on a reason within the pass under way, and restarts that.
func (s *Stack) Hurry(reason layer.Reason) {
	s.outdated = s.outdated || reason != 0
	for _, l := range s.layers {
		news := l.Wake(reason)
		s.outdated = s.outdated || news
	}
}

// Outdated reports whether anything has changed since the layers were last assessed with this intent.
func (s *Stack) Outdated(intent layer.Intent) bool { return s.outdated || intent != s.last.intent }

// Reconcile assesses the layers and starts their steps. If a layer changes the record, no step is
// started, and the stack is Outdated. Whatever fails holds back only what depends on it.
func (s *Stack) Reconcile(intent layer.Intent) error {
	if intent.Goal != layer.Off {
		s.checks.schedule()
	}
	s.assess(intent)
	unsaved := s.learn()
	if s.outdated {
		return nil
	}
	return errors.Join(s.last.observeErr, unsaved, reconcile.Contain(s.follow), s.act())
}

// assess reads the host only if something may have changed there.
func (s *Stack) assess(intent layer.Intent) {
	mustRead := s.Outdated(intent) || s.last.observeErr != nil
	s.outdated, s.last = false, look{intent: intent}
	in := layer.Input{Now: time.Now(), Record: s.record, Settings: s.shared.Settings(), Intent: intent}
	var verifier layer.Verifier
	for _, l := range s.layers {
		s.last.observeErr = reconcile.Contain(func() (err error) {
			if mustRead {
				err = l.Observe(in)
			}
			in.Below, verifier = l.Assess(in, verifier)
			return err
		})
		if s.last.observeErr != nil {
			return // the layers above would take a device that cannot be read for one that has gone
		}
		s.last.readable++
	}
	s.last.device = in.Below
}

func (s *Stack) learn() (err error) {
	if s.last.intent.Goal != layer.Up {
		return nil
	}
	for _, l := range s.layers[:s.last.readable] {
		err = errors.Join(err, reconcile.Contain(l.Learn))
		if s.outdated {
			break
		}
	}
	return err
}

// follow subscribes to the layers' topics. While a layer cannot be read, the old topics stay too.
func (s *Stack) follow() error {
	var topics []layer.Topic
	for _, l := range s.layers[:s.last.readable] {
		topics = append(topics, l.Topics()...)
	}
	if s.last.observeErr != nil {
		topics = volume.Unique(slices.Concat(s.topics, topics))
	}
	if slices.Equal(topics, s.topics) {
		return nil
	}
	s.shared.Events.subscribe(s.waker, s.topics, topics)
	s.topics = topics
	// An event may have come between the observation and the subscription.
	s.waker.Wake(layer.Look)
	return nil
}

// ObserveError returns why some layer could not read the host in the latest pass, or nil.
func (s *Stack) ObserveError() error { return s.last.observeErr }

// Device returns the device of the top layer.
func (s *Stack) Device() layer.Device { return s.last.device }

// Describe has each layer add its part to a status. It fails if one of them could not read the host.
func (s *Stack) Describe(status *volume.Status) error {
	if s.last.observeErr != nil {
		return s.last.observeErr
	}
	return reconcile.Contain(func() error {
		for _, l := range s.layers {
			l.Describe(status)
		}
		return nil
	})
}
