package stack

import (
	"errors"
	"log/slog"
	"time"

	"github.com/lund-storage/lund/daemon/claims"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/volume"
)

// Deadline is the time that a call, or lund's own wait, has for a condition.
type Deadline struct {
	Start time.Time
	End   time.Time // zero for never
}

// NewDeadline starts now. With no timeout it never passes.
func NewDeadline(timeout time.Duration) Deadline {
	d := Deadline{Start: time.Now()}
	if timeout > 0 {
		d.End = d.Start.Add(timeout)
	}
	return d
}

// Limit is the timeout.
func (d Deadline) Limit() time.Duration { return d.End.Sub(d.Start) }

// Remaining is the timeout for the next part of a call, which gets at least a second.
func (d Deadline) Remaining() time.Duration { return max(time.Until(d.End), time.Second) }

// Passed reports whether the time is up.
func (d Deadline) Passed() bool { return !d.End.IsZero() && !time.Now().Before(d.End) }

// Settle turns the answer of a condition into the end of the wait for it. If it is layer.NotYet
// and there is time left, the wait goes on, and the waker is set for the deadline.
func (d Deadline) Settle(answer error, waker *Waker) (ended bool, _ error) {
	switch {
	case !layer.IsNotYet(answer):
		return true, answer
	case d.Passed():
		return layer.AtDeadline(answer) != nil, layer.AtDeadline(answer)
	case !d.End.IsZero():
		waker.WakeAt(d.End)
	}
	return false, nil
}

// CheckReadable is layer.NotYet while some layer cannot read the host, since no condition can be judged then.
func (s *Stack) CheckReadable() error {
	if s.last.unread == nil {
		return nil
	}
	return layer.NotYet(volume.Errorf(volume.Timeout, "gave up, since lund cannot read the volume's state: %v", s.last.unread))
}

// Trouble is why a stack's passes do not get their work done.
type Trouble struct{ err error }

// Err returns the error of the latest pass, or nil.
func (t *Trouble) Err() error { return t.err }

// Note takes the error of a pass. It logs one that is new, and asks for another pass.
func (t *Trouble) Note(err error, log *slog.Logger, waker *Waker, settings volume.Settings) {
	isNew := err != nil && (t.err == nil || t.err.Error() != err.Error())
	t.err = err
	if err == nil {
		return
	}
	waker.WakeAt(time.Now().Add(min(settings.RetryInterval, layer.StepTimeout)))
	panicked, isPanic := errors.AsType[*reconcile.PanicError](err)
	if isPanic {
		log = log.With("stack", panicked.Stack)
	}
	if isNew {
		log.Error("cannot look after the volume", "error", err)
	}
}

// WaitIfBorrowed makes layer.NotYet of a refusal that ends when an operation such as a fence does.
func WaitIfBorrowed(err error, waker *Waker) error {
	if !errors.Is(err, claims.ErrBorrowed) {
		return err
	}
	waker.WakeAt(time.Now().Add(layer.FirstPause))
	return layer.NotYet(err)
}
