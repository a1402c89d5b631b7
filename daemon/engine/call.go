package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/stack"
	"github.com/lund-storage/lund/daemon/volume"
)

// A stage is one part of a call: an edit to the record, or a condition to wait for. It runs on the worker's goroutine,
// when the layers' states are up to date. It returns nil to go on to the next stage, layer.NotYet to be run again
// after the next pass, errDone to end the call with success, or the call's error.
type stage func(*worker) error

// call is a request that lives in a worker until its last stage is over.
type call struct {
	deadline stack.Deadline
	// start runs when the call arrives, even if the host cannot be read.
	start func(*worker)
	// guard runs before every try of a stage.
	guard  stage
	stages []stage
	// finish runs at the end, and returns the final error. It is skipped if lund stops, since the next process goes on with the work.
	finish func(w *worker, err error) error
	isStop bool

	err   error
	reply chan error // has room for the one reply, so that a caller who has left blocks nothing
}

var (
	errDone     = errors.New("nothing is left to do")
	errNotFound = volume.Errorf(volume.NotFound, "there is no such volume")
)

// submit waits for a call's answer. The work goes on if ctx ends first.
func (e *Engine) submit(ctx context.Context, name string, c *call) error {
	if c.deadline.End.IsZero() {
		return volume.Errorf(volume.InvalidArgs, "timeout must be more than 0")
	}
	err := e.post(name, c)
	if err != nil {
		return err
	}
	return e.stacks.AwaitReply(ctx, c.reply, c.deadline)
}

func (w *worker) acceptCalls() {
	inbox := w.e.workers.takeInbox(w)
	w.calls = append(w.calls, inbox...)
	for _, c := range inbox {
		if c.start != nil {
			c.start(w)
		}
	}
}

// advanceCalls takes each call as far as it can go, and returns those that have ended.
// It stops early if one of them changes the volume, since the others would be judged by an old state.
func (w *worker) advanceCalls() (ended []*call) {
	for _, c := range slices.Clone(w.calls) {
		if w.advance(c) {
			ended = append(ended, c)
			w.calls = volume.Without(w.calls, c)
		}
		if w.outdated() {
			break
		}
	}
	return ended
}

func (w *worker) advance(c *call) (ended bool) {
	if w.stop.begun() && !c.isStop {
		c.err = stack.ErrStopping
		return true
	}
	for len(c.stages) > 0 && c.err == nil {
		ended, c.err = c.deadline.Settle(reconcile.Contain(func() error { return w.tryStage(c) }), w.waker)
		if !ended {
			return false
		}
		c.stages = c.stages[1:]
		if c.err == nil && len(c.stages) > 0 && w.outdated() {
			return false
		}
	}
	if errors.Is(c.err, errDone) {
		c.err = nil
	}
	if c.finish != nil {
		c.err = reconcile.Contain(func() error { return c.finish(w, c.err) })
	}
	return true
}

func (w *worker) tryStage(c *call) (err error) {
	if w.at != nil {
		err = w.at.stack.CheckReadable()
	}
	if err == nil && c.guard != nil {
		err = c.guard(w)
	}
	if err != nil {
		return err
	}
	return c.stages[0](w)
}

// keepsTrying gives a condition that is NotYet the error for work that goes on after the call.
func (w *worker) keepsTrying(answer error, deadline stack.Deadline) error {
	if !layer.IsNotYet(answer) {
		return answer
	}
	return layer.NotYet(volume.Errorf(volume.Timeout, "not finished after %s, and lund keeps trying: %s", deadline.Limit(), w.status().Reason))
}
