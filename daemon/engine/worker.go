package engine

import (
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/lund-storage/lund/daemon/claims"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/crypt"
	"github.com/lund-storage/lund/daemon/layer/lun"
	"github.com/lund-storage/lund/daemon/layer/lvm"
	"github.com/lund-storage/lund/daemon/layer/mounts"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/stack"
	"github.com/lund-storage/lund/daemon/trial"
)

// worker is the goroutine of one volume name. It lives for as long as the name has a record, a declaration or a caller.
type worker struct {
	e       *Engine
	name    string
	waker   *stack.Waker
	account claims.Account
	inbox   []*call // covered by the table's lock

	// Other goroutines read these.
	stalled, hasSessionDown atomic.Bool
	published               atomic.Pointer[records.Record]

	// Only the worker's own goroutine touches the rest.
	at          *attachment // nil while there is no record
	calls       []*call     // in the order of their arrival
	serial      int         // numbers the calls and the checks before a detach
	detaches    []*detachTerms
	lastDetach  int          // the serial of the last call that has begun a detach
	declaration *declaration // that has yet to be applied
	stop        stopRequest
	trouble     stack.Trouble
}

// attachment is what a worker has from the first record of an attach to the end of its teardown.
type attachment struct {
	stack  *stack.Stack
	lun    *lun.Layer
	crypt  *crypt.Layer
	lvm    *lvm.Layer
	mounts *mounts.Layer
	ended  bool

	attaches      []*attachTerms // of all who want the attach to succeed
	recordedTerms *attachTerms   // the one among them that is the record's own
	inService     bool
	trial         *trial.Trial
	autoDetach    autoDetach
	release       *reconcile.Runner[struct{}, struct{}]
}

func (at *attachment) record() records.Record { return at.stack.Record() }

func (at *attachment) log() *slog.Logger { return at.stack.Log() }

func (e *Engine) newWorker(name string) *worker {
	return &worker{e: e, name: name, waker: stack.NewWaker(), account: e.stacks.Claims.Account(claims.Owner{Name: name})}
}

// receive needs the table's lock held.
func (w *worker) receive(c *call) {
	c.reply = make(chan error, 1)
	w.inbox = append(w.inbox, c)
	w.waker.Wake(layer.Look)
}

func (w *worker) nextSerial() int {
	w.serial++
	return w.serial
}

func (w *worker) log() *slog.Logger {
	if w.at != nil {
		return w.at.log()
	}
	return w.e.log.With("volume", w.name)
}

func (w *worker) run() {
	for {
		w.e.stacks.Turns.Run(w.e.stacks.Ctx, w.pass)
		isIdle := w.at == nil && w.declaration == nil && len(w.calls) == 0
		if (isIdle && w.e.workers.retire(w)) || !w.waker.Sleep(w.e.stacks.Ctx) {
			return
		}
	}
}

// pass reconciles the volume and advances its calls, again and again until the record stands still.
func (w *worker) pass() {
	reason := w.waker.Take()
	trouble := reconcile.Contain(func() error {
		w.acceptCalls()
		if w.at != nil {
			w.at.stack.Begin(reason)
		}
		return nil
	})
	if trouble == nil && w.at != nil && len(w.calls) == 0 && w.at.stack.EndIfNoNews(w.intent()) {
		return
	}
	var ended []*call
	for isSettled := false; !isSettled; {
		err := w.settle()
		ended = append(ended, w.advanceCalls()...)
		isSettled = !w.outdated() || errors.Is(err, stack.ErrRestless)
		if isSettled {
			trouble = errors.Join(trouble, err)
		}
	}
	w.trouble.Note(trouble, w.log(), w.waker, w.e.currentSettings())
	w.publish()
	// Replies come last, so that a caller who reads the status next sees what it was told.
	for _, c := range ended {
		c.reply <- c.err
	}
}

// settle runs the stack and the worker's own decisions until neither changes anything.
func (w *worker) settle() error {
	for range stack.MaxRounds {
		var err error
		if w.at != nil && !w.stop.answered {
			err = w.at.stack.Reconcile(w.intent())
		}
		if !w.outdated() {
			err = errors.Join(err, reconcile.Contain(w.supervise))
		}
		if !w.outdated() {
			return err
		}
	}
	return stack.ErrRestless
}

// outdated reports whether the layers' states no longer show the volume as it is.
func (w *worker) outdated() bool {
	return w.at != nil && !w.stop.answered && w.at.stack.Outdated(w.intent())
}

func (w *worker) intent() layer.Intent {
	at, rec := w.at, w.at.record()
	intent := layer.Intent{
		Goal: layer.GoalOf(rec.Phase), Stopping: w.stop.begun(), ShutdownGraceExpired: w.e.shutdownGraceExpired.Load(),
		InService: at.inService, Updating: at.updating(), DetachCheck: w.detachCheck(),
	}
	if w.stop.shutdown && intent.Goal != layer.Off {
		intent.Goal = layer.Shutdown
	}
	for _, terms := range at.attaches {
		intent.Takeover = max(intent.Takeover, terms.wait.Takeover)
	}
	return intent
}

// supervise makes the decisions that no caller is waiting to make. It stops at the first that changes the record.
func (w *worker) supervise() (err error) {
	if w.stop.begun() || (w.at != nil && w.at.stack.ObserveError() != nil) {
		return nil
	}
	for _, decide := range []func() error{w.superviseAttach, w.superviseTrial, w.superviseAutoDetach, w.superviseTeardown, w.superviseRelease} {
		if w.at != nil && !w.outdated() {
			err = errors.Join(err, decide())
		}
	}
	if w.outdated() {
		return err
	}
	return errors.Join(err, w.superviseDeclaration())
}
