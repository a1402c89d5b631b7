package stack

import (
	"errors"
	"slices"
	"strings"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/reconcile"
)

// act gives each layer its stage.
func (s *Stack) act() error {
	var stages []layer.Stage
	err := reconcile.Contain(func() error {
		stages, s.last.progress = s.chooseStages()
		return nil
	})
	if err != nil {
		stages = s.sameStage(layer.Wait)
	}
	if s.last.observeErr != nil && !s.last.intent.Stopping {
		stages = append(stages, layer.Unobserved)
	}
	for i, stage := range stages {
		err = errors.Join(err, reconcile.Contain(func() error {
			s.layers[i].Act(stage)
			return nil
		}))
	}
	return err
}

// chooseStages returns a stage for each layer that could be read, and what is left to do in it.
func (s *Stack) chooseStages() ([]layer.Stage, layer.Progress) {
	intent := s.last.intent
	switch {
	case intent.Goal == layer.Off:
		return s.sameStage(layer.Wait), layer.Progress{Done: true}
	case intent.Goal != layer.Shutdown && intent.Stopping:
		return s.sameStage(layer.HandOver), s.progressOf(layer.HandOver)
	case intent.Goal == layer.Up:
		return s.sameStage(layer.Build), layer.Progress{}
	}
	return s.chooseTeardown()
}

// chooseTeardown finds the first stage that is not done. Every pass starts from the beginning, so
// whatever has come back meanwhile is removed again, and a crash needs no note of how far it had come.
func (s *Stack) chooseTeardown() ([]layer.Stage, layer.Progress) {
	progress := s.progressOf(layer.Unblock)
	if !progress.Done {
		return s.sameStage(layer.Unblock), progress
	}
	stages := s.sameStage(layer.Wait)
	if s.last.observeErr != nil {
		return stages, layer.Progress{}
	}
	for i, l := range slices.Backward(s.layers) {
		progress = l.Progress(layer.Remove)
		if !progress.Done {
			stages[i] = layer.Remove
			return stages, progress
		}
	}
	return s.sameStage(layer.Tidy), s.progressOf(layer.Tidy)
}

func (s *Stack) sameStage(stage layer.Stage) []layer.Stage {
	return slices.Repeat([]layer.Stage{stage}, s.last.readable)
}

// progressOf sums up a stage that all layers go through together.
func (s *Stack) progressOf(stage layer.Stage) layer.Progress {
	all := layer.Progress{Done: true}
	for _, l := range s.layers[:s.last.readable] {
		progress := l.Progress(stage)
		all.Done = all.Done && progress.Done
		all.Doing = append(all.Doing, progress.Doing...)
		if all.Refusal.Err == nil {
			all.Refusal, all.Intact = progress.Refusal, progress.Intact
		}
	}
	return all
}

// Progress says how far a teardown or a handover has come.
func (s *Stack) Progress() layer.Progress { return s.last.progress }

// TornDown reports whether a teardown has left only the record.
func (s *Stack) TornDown() bool {
	intent := s.last.intent
	isTeardown := intent.Goal == layer.Down && !intent.Stopping
	return isTeardown && s.last.progress.Done && !s.steps.Busy()
}

// Doing says for a person what a teardown is waiting for.
func (s *Stack) Doing() string { return Doing(s.last.progress.Doing) }

// Doing joins the descriptions of steps.
func Doing(steps []string) string {
	if len(steps) == 0 {
		return "waiting for a step in flight to end"
	}
	return strings.Join(steps, "; ")
}
