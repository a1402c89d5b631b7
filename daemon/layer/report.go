package layer

import (
	"errors"
	"slices"
	"strings"

	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/volume"
)

var bySeverity = []volume.Health{volume.Healthy, volume.Degraded, volume.Down, volume.HealthFailed, volume.HealthFenced}

// Worsen adds a problem to a status. The worst problem decides the health, and its reason comes
// first. One that is less severe than the status already is would only distract, and is left out.
func Worsen(status *volume.Status, health volume.Health, reason string) {
	was, is := slices.Index(bySeverity, status.Health), slices.Index(bySeverity, health)
	reasons := []string{status.Reason, reason}
	if is < was {
		return
	}
	if is > was {
		slices.Reverse(reasons)
	}
	status.Health = health
	status.Reason = strings.Join(slices.DeleteFunc(reasons, func(r string) bool { return r == "" }), "; ")
}

// Doing says for a person that a step is next, or why it has failed.
func Doing(key reconcile.Key, history reconcile.History) string {
	err := history[key].Last.Err
	if err != nil {
		return key.Op.Failed(err)
	}
	return "next step: " + string(key.Op)
}

type notYetError struct{ atDeadline error }

func (notYetError) Error() string { return "not yet" }

// NotYet is the answer of a condition that does not hold, but still may. atDeadline is what a caller
// is told if its time runs out first. With nil, the caller waits on, since something else bounds the wait.
func NotYet(atDeadline error) error { return notYetError{atDeadline} }

// IsNotYet reports whether err came from NotYet.
func IsNotYet(err error) bool { return errors.As(err, new(notYetError)) }

// AtDeadline returns what was given to NotYet, or nil.
func AtDeadline(err error) error {
	notYet, _ := errors.AsType[notYetError](err)
	return notYet.atDeadline
}

// ProgressOf describes the steps that a stage has left.
func ProgressOf[A any](steps []reconcile.Step[A], done bool, history reconcile.History) Progress {
	progress := Progress{Done: done}
	for _, step := range steps {
		progress.Doing = append(progress.Doing, Doing(step.Key, history))
	}
	return progress
}
