package reconcile

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// Action does a step. It runs in a goroutine of its own, so it may use only copies of its owner's state.
type Action[R any] func(ctx context.Context) (R, error)

// Outcome is a try that has ended.
type Outcome[A, R any] struct {
	Step   Step[A]
	Result R
	Err    error

	cancelled bool
}

// Runner runs the steps of one layer. They are described by A, and their results by R.
type Runner[A, R any] struct {
	group    *Group
	prepare  func(Step[A], Attempt) Action[R]
	attempts map[Key]*attempt

	mu    sync.Mutex
	ended []Outcome[A, R]
}

type attempt struct {
	Attempt
	cancel context.CancelFunc // set while it runs
	policy Policy             // of the latest try
	// notBefore is a pause imposed by Postpone, which the step's own success does not shorten.
	notBefore time.Time
}

func (a *attempt) snapshot() Attempt {
	snapshot := a.Attempt
	if a.notBefore.After(a.Due) {
		snapshot.Due = a.notBefore
	}
	return snapshot
}

// NewRunner adds a runner to a group. prepare is called on the owner's goroutine, just before each try.
func NewRunner[A, R any](group *Group, prepare func(Step[A], Attempt) Action[R]) *Runner[A, R] {
	return &Runner[A, R]{group: group, prepare: prepare, attempts: map[Key]*attempt{}}
}

// History returns a copy of the attempts.
func (r *Runner[A, R]) History() History {
	history := make(History, len(r.attempts))
	for key, a := range r.attempts {
		history[key] = a.snapshot()
	}
	return history
}

// Start starts, in order, those of the steps that are not running, blocked or pausing.
func (r *Runner[A, R]) Start(now time.Time, steps []Step[A]) {
	for _, step := range steps {
		a := r.attempts[step.Key]
		if a == nil {
			a = &attempt{Attempt: Attempt{Since: now, Due: now.Add(step.Policy.FirstDelay)}, policy: step.Policy}
			r.attempts[step.Key] = a
		}
		hasNewInput := slices.ContainsFunc(step.Policy.Inputs, func(input uint64) bool {
			return !slices.Contains(a.policy.Inputs, input)
		})
		due := a.snapshot().Due
		switch {
		case a.Running && hasNewInput && step.Policy.RestartOnNewInput:
			a.cancel()
		case a.Running, r.group.blocks(step.Policy): // the end of the running step brings the next plan
		case due.After(now) && !hasNewInput:
			r.group.owner.WakeAt(due)
		default:
			r.try(step, a)
		}
	}
}

func (r *Runner[A, R]) try(step Step[A], a *attempt) {
	owner := r.group.owner
	action := r.prepare(step, a.snapshot())
	ctx, cancel := contextFor(owner.Ctx, step.Policy)
	a.Running, a.cancel, a.policy = true, cancel, step.Policy
	r.group.enter(step.Policy)
	r.log(slog.LevelDebug, string(step.Key.Op), step)
	owner.Go(func() {
		defer cancel()
		outcome := Outcome[A, R]{Step: step}
		outcome.Err = Contain(func() (err error) {
			outcome.Result, err = action(ctx)
			return err
		})
		outcome.cancelled = errors.Is(ctx.Err(), context.Canceled)
		r.mu.Lock()
		r.ended = append(r.ended, outcome)
		r.mu.Unlock()
		owner.Wake()
	})
}

func contextFor(parent context.Context, policy Policy) (context.Context, context.CancelFunc) {
	if policy.Timeout == 0 {
		return context.WithCancel(parent)
	}
	return context.WithTimeout(parent, policy.Timeout)
}

// Collect enters the tries that have ended in the history, and returns them.
func (r *Runner[A, R]) Collect() []Outcome[A, R] {
	r.mu.Lock()
	ended := r.ended
	r.ended = nil
	r.mu.Unlock()
	for _, outcome := range ended {
		a := r.attempts[outcome.Step.Key]
		a.Running, a.cancel = false, nil
		r.group.leave(outcome.Step.Policy)
		// The error of a cancelled try says nothing about the host.
		if outcome.Err == nil || !outcome.cancelled {
			r.enterTry(a, outcome.Step, outcome.Err)
		}
	}
	return ended
}

func (r *Runner[A, R]) enterTry(a *attempt, step Step[A], err error) {
	if err != nil {
		err = r.group.owner.Explain(step.Key.Op, err)
		r.logFailure(step, a.Last.Err, err)
	}
	now := time.Now()
	a.Tries++
	a.Last, a.Since = Failure{err, now}, now
	if err == nil && step.Policy.Routine {
		a.Tries, a.Due = 0, time.Time{}
		return
	}
	a.Due = now.Add(Jitter(step.Policy.Retry(a.Tries, err)))
}

// logFailure logs only a change, which keeps a dead portal to one line.
func (r *Runner[A, R]) logFailure(step Step[A], earlier, err error) {
	if earlier != nil && earlier.Error() == err.Error() {
		return
	}
	op := step.Key.Op
	attrs := []slog.Attr{slog.String("error", op.cause(err))}
	panicked, isPanic := errors.AsType[*PanicError](err)
	if isPanic {
		attrs = append(attrs, slog.String("stack", panicked.Stack))
	}
	r.log(slog.LevelWarn, "cannot "+string(op), step, attrs...)
}

func (r *Runner[A, R]) log(level slog.Level, message string, step Step[A], attrs ...slog.Attr) {
	if step.About.Field != "" {
		attrs = slices.Insert(attrs, 0, slog.String(step.About.Field, step.About.Value))
	}
	r.group.owner.Log.LogAttrs(r.group.owner.Ctx, level, message, attrs...)
}

// Jitter shortens a pause by up to a fifth, so that the volumes and hosts that failed together do not all retry together.
func Jitter(d time.Duration) time.Duration {
	return d - rand.N(d/5+1) //nolint:gosec // jitter is no secret
}

// Prune deals with the steps that a plan no longer has. It cancels the running ones whose policy
// says so, and forgets the others, unless keep says that their last result still matters.
func (r *Runner[A, R]) Prune(planned []Step[A], keep func(Key) bool) {
	for key, a := range r.attempts {
		isPlanned := slices.ContainsFunc(planned, func(step Step[A]) bool { return step.Key == key })
		switch {
		case isPlanned:
		case a.Running && a.policy.CancelIfUnplanned:
			a.cancel()
		case !a.Running && !keep(key):
			delete(r.attempts, key)
		}
	}
}

// Cancel ends the contexts of the running steps of these kinds.
func (r *Runner[A, R]) Cancel(ops ...Op) {
	for key, a := range r.attempts {
		if a.Running && slices.Contains(ops, key.Op) {
			a.cancel()
		}
	}
}

// Hurry ends the pause of each step that matches. match gets the error of its last try.
func (r *Runner[A, R]) Hurry(now time.Time, match func(Key, error) bool) {
	for key, a := range r.attempts {
		if match(key, a.Last.Err) {
			a.Tries, a.Due, a.Since, a.notBefore = 0, time.Time{}, now, time.Time{}
		}
	}
}

// Postpone keeps a step from being tried before a time, whether or not it is planned yet.
func (r *Runner[A, R]) Postpone(key Key, until time.Time) {
	if r.attempts[key] == nil {
		r.attempts[key] = new(attempt)
	}
	r.attempts[key].notBefore = until
}

// Forget drops the history of a step that is not running.
func (r *Runner[A, R]) Forget(key Key) {
	a := r.attempts[key]
	if a != nil && !a.Running {
		delete(r.attempts, key)
	}
}
