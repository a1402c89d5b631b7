// Package reconcile runs the steps that a plan asks for: it starts those that are due, keeps apart
// those that must not overlap, and remembers how each has fared. Every step carries its own policy,
// so this package knows no step by name.
package reconcile

import (
	"slices"
	"strings"
	"time"
)

// Op is a kind of step. It is a verb phrase, such as "log in", which messages put after "cannot".
type Op string

// Failed says that a step of this kind has failed, and why.
func (o Op) Failed(err error) string { return "cannot " + string(o) + ": " + o.cause(err) }

// cause is err's text without the step's name, which a timeout carries for where it stands alone.
func (o Op) cause(err error) string { return strings.TrimPrefix(err.Error(), "cannot "+string(o)+": ") }

// Key identifies a step from one plan to the next.
type Key struct {
	Op Op
	// Subject tells apart the steps of one kind, such as the logins of two paths. It may be empty.
	Subject string
}

// Lock names something that a running step has, and that other steps may wait for.
type Lock string

// Policy says when a step may run, and for how long.
type Policy struct {
	// Timeout ends the step's context. With zero, the step takes as long as it needs.
	Timeout time.Duration
	// FirstDelay passes between the first plan that has the step and its first try.
	FirstDelay time.Duration
	// Retry returns the pause after a try. A success counts as a try too: a step that is planned
	// again after it has succeeded had no effect, and must not spin.
	Retry func(tries int, err error) time.Duration
	// Routine marks a check, which may be repeated at once after a success.
	Routine bool

	// The step does not start while a running step takes any lock that it waits for.
	// Steps that take turns list one lock in both.
	Takes, WaitsFor []Lock
	// CancelIfUnplanned ends the step's context once a plan no longer has the step.
	CancelIfUnplanned bool

	// Inputs identify what the step works on. One that the last try did not have ends the pause.
	Inputs []uint64
	// RestartOnNewInput has such an input also cancel a try that is running.
	RestartOnNewInput bool
}

// Step is one thing that a plan wants done. A is the layer's own description of it.
type Step[A any] struct {
	Key    Key
	Policy Policy
	About  About
	Args   A
}

// About is the field by which the journal tells one step from another, such as its portal.
type About struct{ Field, Value string }

// Failure is the result of a try and its time, so that a caller is not judged by a try from before its call.
type Failure struct {
	Err error
	At  time.Time
}

// Attempt is how a step has fared since it was first planned.
type Attempt struct {
	Running bool
	Tries   int
	Last    Failure   // Err is nil after a success
	Due     time.Time // it is not tried before this
	Since   time.Time // when the last try ended, or its pause was cut short
}

// History is a copy of the attempts at one moment. A plan may read it freely.
type History map[Key]Attempt

// Running reports whether a step of any of these kinds is running on the subject.
func (h History) Running(subject string, ops ...Op) bool {
	return slices.ContainsFunc(ops, func(op Op) bool { return h[Key{op, subject}].Running })
}

// AnyRunning reports whether a step of any of these kinds is running, on whatever subject.
func (h History) AnyRunning(ops ...Op) bool {
	for key, attempt := range h {
		if attempt.Running && slices.Contains(ops, key.Op) {
			return true
		}
	}
	return false
}

// Last returns the result of the step's latest try.
func (h History) Last(subject string, op Op) Failure { return h[Key{op, subject}].Last }
