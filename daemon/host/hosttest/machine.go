package hosttest

import (
	"context"
	"fmt"
	"strconv"

	"github.com/lund-storage/lund/daemon/host"
)

// machineState is what belongs to no one part of the storage stack.
type machineState struct {
	number       int // by which the array tells machines apart, from 1
	id           int // of which the host id is made
	boot         int
	shuttingDown bool
}

func (s *machineState) reset() {
	s.boot++
	s.shuttingDown = false
}

// CloneMachineID gives this machine the host id of another. The array still tells them apart.
func (f *Fake) CloneMachineID(original *Fake) { f.do(func() { f.machine.id = original.machine.id }) }

// BeginShutdown makes the machine say that it is going down.
func (f *Fake) BeginShutdown() { f.do(func() { f.machine.shuttingDown = true }) }

// HostID implements driver.Machine.
func (p *Process) HostID() string { return fmt.Sprintf("%04x%028x", p.f.machine.id, 0) }

// BootID implements driver.Machine.
func (p *Process) BootID() (id string) {
	p.look(func(f *Fake) { id = strconv.Itoa(f.machine.boot) })
	return id
}

// ShuttingDown implements driver.Machine.
func (p *Process) ShuttingDown(context.Context) (yes bool) {
	p.look(func(f *Fake) { yes = f.machine.shuttingDown })
	return yes
}

// Watch implements driver.Machine.
func (p *Process) Watch(ctx context.Context, notify func(host.Event)) {
	// Events are handed over outside the lock, as by a socket.
	queue := make(chan host.Event, 1<<12)
	p.look(func(f *Fake) { f.watchers[p] = func(event host.Event) { queue <- event } })
	defer p.look(func(f *Fake) { delete(f.watchers, p) })
	notify(host.Event{Kind: host.Lost})
	for {
		select {
		case event := <-queue:
			notify(event)
		case <-ctx.Done():
			return
		}
	}
}
