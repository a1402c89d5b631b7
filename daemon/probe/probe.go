// Package probe has the operations that send commands to a LUN without attaching it: Fence, Release and Qualify.
//
// A probe is a stack with only the LUN layer, which logs in and scans, but makes no device. It has a record so that a
// crash leaves nothing on the host. It is not a volume: it is not listed, and a dormant volume of the LUN does not stop it.
package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lund-storage/lund/daemon/claims"
	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/lun"
	"github.com/lund-storage/lund/daemon/lifecycle"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/stack"
	"github.com/lund-storage/lund/daemon/volume"
)

// task is what one probe is for.
type task struct {
	lun             volume.Spec
	operation       string // as in claims.Owner
	timeout         time.Duration
	everyPath       bool   // wait until each path works or has failed
	secondInitiator string // if set, log in to each portal under this name too
	use             func(context.Context, []fencing.Path) error
}

// probe belongs to one goroutine.
type probe struct {
	prober  *Prober
	waker   *stack.Waker
	stack   *stack.Stack
	lun     *lun.Layer
	account claims.Account
	trouble stack.Trouble
}

func (p *Prober) newProbe(rec records.Record, operation string, resumed bool) *probe {
	pr := &probe{prober: p, waker: stack.NewWaker()}
	pr.account = p.stacks.Claims.Account(claims.Owner{Name: rec.Spec.Name, Operation: operation})
	pr.stack = stack.New(p.stacks, pr.waker, pr.account, rec)
	pr.lun = lun.New(pr.stack.Env(resumed), p.lun, pr.account)
	pr.stack.SetLayers(pr.lun)
	return pr
}

func (pr *probe) run(t task, rec records.Record, deadline stack.Deadline, reply chan<- error) {
	ctx := pr.prober.tasks
	err := pr.await(ctx, deadline, func() error { return pr.begin(rec) })
	if err != nil {
		pr.account.Close()
		reply <- err
		return
	}
	err = pr.await(ctx, deadline, func() error {
		prefix := fmt.Sprintf("gave up after %s: ", t.timeout)
		return cmp.Or(pr.stack.CheckReadable(), pr.lun.State().ProbeVerdict(t.everyPath, deadline.Start, prefix))
	})
	if err == nil {
		err = pr.send(ctx, t, deadline)
	}
	if ctx.Err() != nil && err != nil {
		err = stack.ErrStopping
	}
	pr.stack.Undo()
	isClean := pr.cleanUp(stack.NewDeadline(layer.StepTimeout)) == nil
	reply <- err
	if !isClean {
		_ = pr.cleanUp(stack.Deadline{}) // if lund ends first, the next process goes on with it
	}
}

// begin saves the probe's record. It waits for another operation that has the LUN.
func (pr *probe) begin(rec records.Record) error {
	rec = rec.Clone()
	err := pr.lun.Prepare(&rec, true, nil)
	if err == nil {
		err = pr.stack.Replace(rec)
	}
	return stack.WaitForOperation(err, pr.waker)
}

// send has the task use the paths, while the stack goes on looking after them.
func (pr *probe) send(ctx context.Context, t task, deadline stack.Deadline) error {
	paths, done := pr.paths(), make(chan error, 1)
	pr.prober.stacks.Go(func() {
		ctx, cancel := context.WithDeadline(ctx, deadline.End)
		defer cancel()
		done <- reconcile.Contain(func() error { return t.use(ctx, paths) })
		pr.waker.Wake(layer.Look)
	})
	err := pr.await(ctx, stack.Deadline{}, func() error {
		select {
		case err := <-done:
			return err
		default:
			return layer.NotYet(nil)
		}
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return volume.Errorf(volume.Timeout, "gave up after %s: %w", t.timeout, err)
	}
	return err
}

// paths lists those that take commands. Standby paths count only if there is no other.
func (pr *probe) paths() []fencing.Path {
	s := pr.lun.State()
	var active, standby []fencing.Path
	for _, p := range s.Paths {
		if !s.TakesCommands(p) {
			continue
		}
		path := pr.prober.lun.FencePath(s.Record, *p.Disk)
		path.SecondInitiator = p.Record.Initiator != ""
		if p.Memory.Identity.Standby {
			standby = append(standby, path)
		} else {
			active = append(active, path)
		}
	}
	if len(active) == 0 {
		return standby
	}
	return active
}

var errNotClean = errors.New("the probe is still being removed")

func (pr *probe) cleanUp(deadline stack.Deadline) error {
	return pr.await(pr.prober.stacks.Ctx, deadline, pr.removeRecord)
}

// removeRecord ends the probe once its teardown has.
func (pr *probe) removeRecord() error {
	if !pr.stack.TornDown() {
		return layer.NotYet(errNotClean)
	}
	err := pr.stack.SaveEvent(lifecycle.TornDown{})
	if err != nil {
		pr.noteTrouble(err)
		return layer.NotYet(err)
	}
	pr.stack.Close()
	return nil
}

// await runs passes until a condition has an answer.
func (pr *probe) await(ctx context.Context, deadline stack.Deadline, condition func() error) error {
	for {
		pr.pass()
		ended, err := deadline.Settle(reconcile.Contain(condition), pr.waker)
		if ended {
			return err
		}
		if !pr.waker.Sleep(ctx) {
			return stack.ErrStopping
		}
	}
}

func (pr *probe) pass() {
	reason, phase := pr.waker.Take(), pr.stack.Record().Phase
	if phase == records.Gone {
		return
	}
	intent := layer.Intent{Goal: layer.GoalOf(phase)}
	pr.noteTrouble(reconcile.Contain(func() error {
		pr.stack.Begin(reason)
		for range stack.MaxRounds {
			err := pr.stack.Reconcile(intent)
			if !pr.stack.Outdated(intent) {
				return err
			}
		}
		return stack.ErrRestless
	}))
}

func (pr *probe) noteTrouble(err error) {
	pr.trouble.Note(err, pr.stack.Log(), pr.waker, pr.prober.stacks.Settings())
}

func cannot(verb string, lun volume.Spec, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot %s LUN %d of %s: %w", verb, lun.LUN, volume.Quote(lun.Target), err)
}
