package hosttest

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// Quirks make the array differ from one that keeps every promise. The zero value has none.
type Quirks struct {
	NoReservations bool
	NoPersistence  bool
	NoAbort        bool
	NoFullStatus   bool
	Lax            bool // all of a host's paths may write if one is registered, as within a portal group of LIO's
	Unenforced     bool // anyone may write
	OwnNameOnly    bool // it refuses logins under any initiator name but the host's
	Full           bool // there is no room for another registration
	Forgetful      bool // a registration ends with its connection

	// These take a part out of the protocol, to show that the tests notice.
	NoGate    bool // a gate only seems to shut
	NoParking bool // parking a key frees the LUN

	// Pause is how long a reservation command or a write is held up at each of its stages.
	Pause func() time.Duration
	// TimesOut says whether an order fails, though it is still to be carried out.
	TimesOut func() bool
	// Dawdle is how much longer an order takes to reach the array.
	Dawdle func() time.Duration
}

// shared is what the machines on one array have in common. One lock covers them all.
type shared struct {
	machines int
	quirks   Quirks
	reserved map[string]*reserved // by WWID
}

// nexus is a session as the target knows it. The numbers start again at each boot.
type nexus struct {
	machine   *Fake // nil for one that is not in the test
	isid      int
	portal    netip.AddrPort
	initiator string
}

func (n nexus) sameInitiator(other nexus) bool {
	return n.machine == other.machine && n.initiator == other.initiator
}

type reserved struct {
	keys   map[nexus]uint64
	holder *nexus
	kind   int
	// owner is the last holder to have seen that no other key was left.
	owner  uint64
	writes map[*write]nexus // taken, and not on the medium yet
	late   map[nexus]func()
}

// SetQuirks changes the array, for all its machines.
func (f *Fake) SetQuirks(q Quirks) { f.do(func() { f.quirks = q }) }

// CloneMachineID gives this machine the host id of another. The array still tells them apart.
func (f *Fake) CloneMachineID(original *Fake) { f.do(func() { f.machine = original.machine }) }

// Reserved returns a LUN's holder and its keys, as the array has them.
func (f *Fake) Reserved(wwid string) (holder uint64, keys []uint64) {
	f.do(func() {
		r := f.lun(wwid)
		holder, keys = r.reservation().Key, slices.Sorted(maps.Values(r.keys))
	})
	return holder, keys
}

// Reserve has a machine that is not in the test take a LUN, or free it if the key is 0.
func (f *Fake) Reserve(wwid string, key uint64, kind int) {
	f.do(func() {
		r, other := f.lun(wwid), nexus{}
		r.keys, r.holder, r.kind, r.owner = map[nexus]uint64{other: key}, &other, kind, key
		if key == 0 {
			r.keys, r.holder = map[nexus]uint64{}, nil
		}
	})
}

// Register has other software on this machine register each of its sessions.
func (f *Fake) Register(wwid string, key uint64) {
	f.do(func() {
		for _, s := range f.sessions {
			f.lun(wwid).keys[f.nexusOf(s)] = key
		}
	})
}

// Forget has the array drop this machine's registrations on one portal.
func (f *Fake) Forget(portal volume.Portal) {
	f.do(func() {
		for _, r := range f.reserved {
			r.drop(func(n nexus, _ uint64) bool { return n.machine == f && n.portal == portal.Address() })
		}
	})
}

func (f *Fake) lun(wwid string) *reserved {
	if f.reserved[wwid] == nil {
		f.reserved[wwid] = &reserved{keys: map[nexus]uint64{}, writes: map[*write]nexus{}, late: map[nexus]func(){}}
	}
	return f.reserved[wwid]
}

func (f *Fake) nexusOf(s *session) nexus { return nexus{f, s.isid, s.Portal.Address(), s.Initiator} }

func (f *Fake) pause() time.Duration {
	if f.quirks.Pause == nil {
		return commandTime / 2
	}
	return f.quirks.Pause()
}

func (r *reserved) reservation() host.Reservation {
	if r.holder == nil {
		return host.Reservation{}
	}
	return host.Reservation{Type: r.kind, Key: r.keys[*r.holder]}
}

func (r *reserved) drop(match func(nexus, uint64) bool) {
	if maps.DeleteFunc(r.keys, match); r.holder != nil && r.keys[*r.holder] == 0 {
		r.holder = nil
	}
}

func (r *reserved) mayWrite(n nexus, q Quirks) bool {
	for other := range r.keys {
		if other == n || q.Lax && other.sameInitiator(n) {
			return true
		}
	}
	return r.holder == nil || q.Unenforced
}

var errUnknownCommand = volume.Errorf(volume.Unsupported, "the target refused a command")

func (r *reserved) obey(n nexus, o host.ReserveOut, q Quirks) error {
	const parkedBit = 1 << 51
	switch {
	case o.Action == host.PreemptAndAbort && q.NoAbort, o.Action == host.Register && q.NoPersistence:
		return errUnknownCommand
	case o.Action == host.Register && q.Full && r.keys[n] == 0 && o.Key == 0:
		return volume.Errorf(volume.Failed, "the target has no room for another registration")
	case r.keys[n] != o.Key || o.Key == 0 && o.Action != host.Register:
		return host.ErrConflict
	case o.Action == host.Register && q.NoParking && o.Other == o.Key|parkedBit && o.Key != o.Other:
		r.drop(func(_ nexus, key uint64) bool { return key == o.Key })
	case o.Action == host.Register && o.Other == 0:
		r.drop(func(other nexus, _ uint64) bool { return other == n })
	case o.Action == host.Register:
		r.keys[n] = o.Other
	case o.Action == host.Reserve && r.holder != nil && *r.holder != n:
		return host.ErrConflict
	case o.Action == host.Reserve:
		r.holder, r.kind = &n, host.RegistrantsOnly
	case !slices.Contains(slices.Collect(maps.Values(r.keys)), o.Other):
		return host.ErrConflict
	default:
		if o.Action == host.PreemptAndAbort {
			maps.DeleteFunc(r.writes, func(_ *write, from nexus) bool {
				for other, key := range r.keys {
					if key == o.Other && (other == from || q.Lax && other.sameInitiator(from)) {
						return true
					}
				}
				return false
			})
		}
		if r.reservation().Key == o.Other {
			r.holder, r.kind = &n, host.RegistrantsOnly
		}
		r.drop(func(other nexus, key uint64) bool { return key == o.Other && other != n })
	}
	return nil
}

// send is the frame of a reservation command. One that its sender has given up on is still
// carried out, some time before the next on that path is.
func (p *Process) send(ctx context.Context, asked host.Disk, change string, do func(f *Fake, r *reserved, n nexus) error) (err error) {
	pause := func() (d time.Duration) {
		p.look(func(f *Fake) { d = f.pause() })
		return d
	}
	delay := pause()
	p.look(func(f *Fake) {
		if delay += f.lags[change]; change != "" && f.quirks.Dawdle != nil {
			delay += f.quirks.Dawdle()
		}
	})
	if err := sleep(ctx, delay); err != nil {
		return err
	}
	if change != "" && p.Alive != nil && !p.Alive(change) {
		return errDead
	}
	p.f.do(func() {
		f := p.f
		d, lun, failed := f.ask(asked)
		if err = failed; err != nil {
			return
		}
		r, n := f.lun(lun.WWID), f.nexusOf(f.sessions[d.Session])
		if late := r.late[n]; late != nil {
			late()
		}
		switch f.counts[change]++; {
		case f.quirks.NoReservations:
			err = errUnknownCommand
		case change != "" && f.quirks.TimesOut != nil && f.quirks.TimesOut():
			done := false
			r.late[n] = func() {
				if !done {
					done, _ = true, do(f, r, n)
				}
			}
			late := r.late[n]
			time.AfterFunc(f.pause()+f.pause(), func() { f.do(late) })
			err = volume.Errorf(volume.Unreachable, "the target did not answer a command")
		default:
			err = do(f, r, n)
		}
	})
	if failed := sleep(ctx, pause()); failed != nil {
		return failed
	}
	return err
}

// Capabilities implements driver.Machine.
func (p *Process) Capabilities(ctx context.Context, d host.Disk) (can host.Capabilities, _ error) {
	err := p.send(ctx, d, "", func(f *Fake, r *reserved, _ nexus) error {
		can = host.Capabilities{RegistrantsOnly: true, CanPersist: !f.quirks.NoPersistence, Persists: len(r.keys) > 0}
		return nil
	})
	return can, err
}

// Keys implements driver.Machine.
func (p *Process) Keys(ctx context.Context, d host.Disk) (keys []uint64, _ error) {
	err := p.send(ctx, d, "", func(_ *Fake, r *reserved, n nexus) error {
		keys = slices.Sorted(maps.Values(r.keys))
		if key := r.keys[n]; key != 0 && key == r.reservation().Key && keys[0] == keys[len(keys)-1] {
			r.owner = key
		}
		return nil
	})
	return keys, err
}

// Reservation implements driver.Machine.
func (p *Process) Reservation(ctx context.Context, d host.Disk) (found host.Reservation, _ error) {
	err := p.send(ctx, d, "", func(_ *Fake, r *reserved, _ nexus) error {
		found = r.reservation()
		return nil
	})
	return found, err
}

// Registrants implements driver.Machine.
func (p *Process) Registrants(ctx context.Context, d host.Disk) (found []host.Registrant, _ error) {
	err := p.send(ctx, d, "", func(f *Fake, r *reserved, _ nexus) error {
		if f.quirks.NoFullStatus {
			return errUnknownCommand
		}
		for n := range r.keys {
			registrant := host.Registrant{Initiator: "iqn.2026-01.org.example:another-host", Holds: r.holder != nil && *r.holder == n}
			if n.machine == f {
				registrant.Initiator = f.sessions[d.Session].Initiator
			}
			found = append(found, registrant)
		}
		return nil
	})
	return found, err
}

// ReserveOut implements driver.Machine.
func (p *Process) ReserveOut(ctx context.Context, d host.Disk, o host.ReserveOut) error {
	p.look(func(f *Fake) {
		if g := f.gates[d.WWID]; o.Action == host.Register && o.Key != o.Other && o.Other != 0 {
			if f.lastKeys[d.WWID] = o.Other; g != nil && !g.Suspended && !g.Failed && ctx.Err() == nil {
				f.harmed("registered %s with the gate open", d.Name)
			}
		}
	})
	return p.send(ctx, d, fmt.Sprint("ReserveOut ", o.Action), func(f *Fake, r *reserved, n nexus) error { return r.obey(n, o, f.quirks) })
}

// Rewrite implements driver.Machine.
func (p *Process) Rewrite(ctx context.Context, d host.Disk) error {
	return p.send(ctx, d, "", func(f *Fake, r *reserved, n nexus) error {
		if !r.mayWrite(n, f.quirks) {
			return host.ErrConflict
		}
		return nil
	})
}

// Disconnect implements driver.Machine. iscsid is back at once.
func (p *Process) Disconnect(session int) error {
	return p.changeNow("Disconnect", func(f *Fake) error {
		for _, r := range f.reserved {
			if s := f.sessions[session]; s != nil && f.quirks.Forgetful {
				r.drop(func(n nexus, _ uint64) bool { return n == f.nexusOf(s) })
			}
		}
		return nil
	})
}
