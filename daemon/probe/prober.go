package probe

import (
	"cmp"
	"context"
	"crypto/rand"
	"sync"

	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/layer/lun"
	"github.com/lund-storage/lund/daemon/lifecycle"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/stack"
	"github.com/lund-storage/lund/daemon/volume"
)

// Prober runs the probes of a host.
type Prober struct {
	stacks  *stack.Shared
	lun     *lun.Shared
	machine driver.Machine

	tasks    context.Context //nolint:containedctx // ends when lund begins to stop
	endTasks context.CancelFunc
	running  sync.WaitGroup

	mu     sync.Mutex
	probes map[*probe]bool
}

// New returns a prober.
func New(stacks *stack.Shared, luns *lun.Shared, machine driver.Machine) *Prober {
	p := &Prober{stacks: stacks, lun: luns, machine: machine, probes: map[*probe]bool{}}
	p.tasks, p.endTasks = context.WithCancel(stacks.Ctx)
	return p
}

// start runs a probe's goroutine, unless lund is stopping.
func (p *Prober) start(pr *probe, run func()) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tasks.Err() != nil {
		return stack.ErrStopping
	}
	p.probes[pr] = true
	p.running.Add(1)
	p.stacks.Go(func() {
		defer p.running.Done()
		run()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.probes, pr)
	})
	return nil
}

// Stop refuses new probes, and has the running ones give up and clean the host. The function that it returns waits for that.
func (p *Prober) Stop() (wait func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.endTasks()
	return p.running.Wait
}

// Alive returns an error if a probe is stuck.
func (p *Prober) Alive() (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for pr := range p.probes {
		err = cmp.Or(err, pr.waker.CheckAlive("a fence, release or qualify"))
	}
	return err
}

// Resume claims what the probe of an earlier process may have left on the host. The function that it returns starts to remove that.
func (p *Prober) Resume(rec records.Record) (cleanUp func()) {
	pr := p.newProbe(rec, "probed", true)
	_ = pr.account.ClaimRecord(rec) // if a volume has the LUN, its claim on the sessions protects them
	return func() {
		_ = p.start(pr, func() { _ = pr.cleanUp(stack.Deadline{}) }) // after a stop, the next process tries again
	}
}

// run returns once the task is done and the host is clean again. The work goes on if ctx ends first.
func (p *Prober) run(ctx context.Context, t task) error {
	rec, err := p.firstRecord(t)
	if err != nil {
		return err
	}
	pr, deadline := p.newProbe(records.Record{Spec: rec.Spec}, t.operation, false), stack.NewDeadline(t.timeout)
	reply := make(chan error, 1)
	err = p.start(pr, func() { pr.run(t, rec, deadline, reply) })
	if err != nil {
		return err
	}
	return p.stacks.AwaitReply(ctx, reply, deadline)
}

func (p *Prober) firstRecord(t task) (records.Record, error) {
	from := t.lun
	spec := volume.Spec{
		Name: "probe-" + rand.Text(), Target: from.Target, Portals: from.Portals, LUN: from.LUN, ExtraPaths: from.ExtraPaths,
		Interfaces: from.Interfaces, InitiatorName: from.InitiatorName, CHAP: from.CHAP, WWID: from.WWID,
		Discover: from.Discover, DiscoveryCHAP: from.DiscoveryCHAP,
	}
	wait := volume.Wait{MinPaths: 1, Timeout: t.timeout}
	err := cmp.Or(spec.Check(), wait.Check())
	if err == nil {
		err = p.lun.CheckInterfaces(spec)
	}
	if err != nil {
		return records.Record{}, err
	}
	rec := records.Record{Spec: spec, LUN: records.LUN{WWID: spec.WWID}, Probe: true, SecondInitiator: t.secondInitiator}
	return lifecycle.Next(rec, lifecycle.AttachAsked{Boot: p.machine.BootID(), Wait: wait})
}
