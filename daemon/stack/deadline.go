package stack

import (
	"context"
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

// AwaitReply waits for the answer to a call. The call keeps its own time, and then may need a while to undo
// its work. The later limit here is for a goroutine that is stuck in reading the host.
func (s *Shared) AwaitReply(ctx context.Context, reply <-chan error, deadline Deadline) error {
	backstop := time.NewTimer(deadline.Remaining() + 2*layer.StepTimeout)
	defer backstop.Stop()
	select {
	case err := <-reply:
		return err
	case <-backstop.C:
		return volume.Errorf(volume.Timeout, "no result in time; see its status and lund's journal")
	case <-ctx.Done():
		return errors.Join(ErrStopping, ctx.Err())
	case <-s.Ctx.Done():
		return ErrStopping
	}
}

// CheckReadable is layer.NotYet while some layer cannot read the host, since no condition can be judged then.
func (s *Stack) CheckReadable() error {
	if s.last.observeErr == nil {
		return nil
	}
	return layer.NotYet(volume.Errorf(volume.Timeout, "gave up, since lund cannot read the volume's state: %v", s.last.observeErr))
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

// WaitForOperation makes layer.NotYet of a refusal that ends when an operation such as a fence does.
func WaitForOperation(err error, waker *Waker) error {
	if !errors.Is(err, claims.ErrOperationUnderWay) {
		return err
	}
	waker.WakeAt(time.Now().Add(layer.FirstPause))
	return layer.NotYet(err)
}
