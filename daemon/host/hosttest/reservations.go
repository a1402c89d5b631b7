package hosttest

import (
	"context"
	"fmt"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/hosttest/reservation"
	"github.com/lund-storage/lund/daemon/volume"
)

// Quirks make the array differ from one that keeps every promise.
type Quirks = reservation.Quirks

// reservationState is the array's persistent reservations, and the keys that this machine has sent to it.
type reservationState struct {
	table    *reservation.Table // one for all the machines on an array
	lastKeys map[string]uint64  // by WWID
}

func (s *reservationState) reset() { s.lastKeys = map[string]uint64{} }

// SetQuirks changes the array, for all its machines.
func (f *Fake) SetQuirks(q Quirks) { f.do(func() { f.reservations.table.Quirks = q }) }

// Reserved returns a LUN's holder and its keys, as the array has them.
func (f *Fake) Reserved(wwid string) (holder uint64, keys []uint64) {
	f.do(func() { holder, keys = f.lun(wwid).Reservation().Key, f.lun(wwid).Keys() })
	return holder, keys
}

// Reserve has a machine that is not in the test take a LUN, or free it if the key is 0.
func (f *Fake) Reserve(wwid string, key uint64, kind int) {
	f.do(func() { f.lun(wwid).SetHolder(key, kind) })
}

// Register has other software on this machine register each of its sessions.
func (f *Fake) Register(wwid string, key uint64) {
	f.do(func() {
		for _, s := range f.sessions.byID {
			f.lun(wwid).SetKey(f.nexusOf(s), key)
		}
	})
}

// Forget has the array drop this machine's registrations on one portal.
func (f *Fake) Forget(portal volume.Portal) {
	onPortal := func(n reservation.Nexus) bool { return n.Machine == f.machine.number && n.Portal == portal.Address() }
	f.do(func() { f.reservations.table.Forget(onPortal) })
}

func (f *Fake) lun(wwid string) *reservation.LUN { return f.reservations.table.LUN(wwid) }

func (f *Fake) quirks() *Quirks { return &f.reservations.table.Quirks }

func (f *Fake) nexusOf(s *session) reservation.Nexus {
	return reservation.Nexus{Machine: f.machine.number, ISID: s.isid, Portal: s.Portal.Address(), Initiator: s.Initiator}
}

func (f *Fake) pause() time.Duration { return f.quirks().PauseOr(commandTime / 2) }

// reservationCommand is what a command does once it has reached a LUN by a nexus.
type reservationCommand func(*reservation.LUN, reservation.Nexus) error

// send is the frame of a reservation command. One that its sender has given up on is still
// carried out, some time before the next on that path is.
func (p *Process) send(ctx context.Context, asked host.Disk, change string, do reservationCommand) (err error) {
	pause := func() (d time.Duration) {
		p.look(func(f *Fake) { d = f.pause() })
		return d
	}
	delay := pause()
	p.look(func(f *Fake) {
		delay += f.lags[change]
		if change != "" && f.quirks().Dawdle != nil {
			delay += f.quirks().Dawdle()
		}
	})
	if err := blocking.Sleep(ctx, delay); err != nil {
		return err
	}
	if change != "" && p.Alive != nil && !p.Alive(change) {
		return errDead
	}
	p.f.do(func() { err = p.f.deliver(asked, change, do) })
	if failed := blocking.Sleep(ctx, pause()); failed != nil {
		return failed
	}
	return err
}

// deliver is the target's half of send. change is "" for a command that only reads.
func (f *Fake) deliver(asked host.Disk, change string, do reservationCommand) error {
	d, behind, err := f.ask(asked)
	if err != nil {
		return err
	}
	lun, n := f.lun(behind.WWID), f.nexusOf(f.sessions.byID[d.Session])
	lun.CatchUp(n)
	f.counts[change]++
	switch {
	case f.quirks().NoReservations:
		return reservation.ErrUnknownCommand
	case change != "" && f.quirks().TimesOut != nil && f.quirks().TimesOut():
		carryOut := lun.Postpone(n, func() { _ = do(lun, n) }) // nobody waits for the answer
		time.AfterFunc(f.pause()+f.pause(), func() { f.do(carryOut) })
		return volume.Errorf(volume.Unreachable, "the target did not answer a command")
	}
	return do(lun, n)
}

// Capabilities implements driver.Reservations.
func (p *Process) Capabilities(ctx context.Context, d host.Disk) (can host.Capabilities, _ error) {
	err := p.send(ctx, d, "", func(lun *reservation.LUN, _ reservation.Nexus) error {
		can = lun.Capabilities()
		return nil
	})
	return can, err
}

// Keys implements driver.Reservations.
func (p *Process) Keys(ctx context.Context, d host.Disk) (keys []uint64, _ error) {
	err := p.send(ctx, d, "", func(lun *reservation.LUN, n reservation.Nexus) error {
		keys = lun.ReadKeys(n)
		return nil
	})
	return keys, err
}

// Reservation implements driver.Reservations.
func (p *Process) Reservation(ctx context.Context, d host.Disk) (found host.ReservationStatus, _ error) {
	err := p.send(ctx, d, "", func(lun *reservation.LUN, _ reservation.Nexus) error {
		found = lun.ReadReservation()
		return nil
	})
	return found, err
}

// Registrants implements driver.Reservations.
func (p *Process) Registrants(ctx context.Context, d host.Disk) (found []host.Registrant, _ error) {
	err := p.send(ctx, d, "", func(lun *reservation.LUN, n reservation.Nexus) (err error) {
		found, err = lun.FullStatus(n)
		return err
	})
	return found, err
}

// ReserveOut implements driver.Reservations.
func (p *Process) ReserveOut(ctx context.Context, d host.Disk, o host.ReserveOut) error {
	if o.Action == host.Register && o.Key != o.Other && o.Other != 0 {
		p.look(func(f *Fake) {
			f.reservations.lastKeys[d.WWID] = o.Other
			if b := f.barriers.byWWID[d.WWID]; b != nil && !b.Suspended && !b.Failed && ctx.Err() == nil {
				f.harmed("registered %s while the write barrier was not suspended", d.Name)
			}
		})
	}
	return p.send(ctx, d, fmt.Sprint("ReserveOut ", o.Action), func(lun *reservation.LUN, n reservation.Nexus) error {
		return lun.ReserveOut(n, o)
	})
}

// Rewrite implements driver.Reservations.
func (p *Process) Rewrite(ctx context.Context, d host.Disk) error {
	return p.send(ctx, d, "", func(lun *reservation.LUN, n reservation.Nexus) error {
		if !lun.MayWrite(n) {
			return host.ErrConflict
		}
		return nil
	})
}

// Disconnect implements driver.Reservations. iscsid is back at once.
func (p *Process) Disconnect(session int) error {
	return p.changeNow("Disconnect", func(f *Fake) error {
		if s := f.sessions.byID[session]; s != nil && f.quirks().Forgetful {
			f.reservations.table.Forget(func(n reservation.Nexus) bool { return n == f.nexusOf(s) })
		}
		return nil
	})
}
