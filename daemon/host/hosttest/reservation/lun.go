package reservation

import (
	"maps"
	"slices"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// parkedBit is the bit of a key that package fencing sets to park it.
const parkedBit = 1 << 51

// LUN is the registrations and the reservation of one logical unit.
type LUN struct {
	quirks *Quirks
	keys   map[Nexus]uint64
	holder *Nexus
	kind   int
	// generation counts the changes of keys.
	generation uint32
	// owner is the last holder to have seen that no other key was left.
	owner  uint64
	writes map[*Write]bool  // accepted, and not on the medium yet
	late   map[Nexus]func() // the commands that have timed out
}

// ReadReservation is READ RESERVATION.
func (l *LUN) ReadReservation() host.ReservationStatus {
	return host.ReservationStatus{Reservation: l.Reservation(), Generation: l.generation}
}

// Reservation returns the holder.
func (l *LUN) Reservation() host.Reservation {
	if l.holder == nil {
		return host.Reservation{}
	}
	return host.Reservation{Type: l.kind, Key: l.keys[*l.holder]}
}

// Keys lists a key for each registration, in order.
func (l *LUN) Keys() []uint64 { return slices.Sorted(maps.Values(l.keys)) }

// ReadKeys is READ KEYS. A holder that sees no key but its own becomes the LUN's owner.
func (l *LUN) ReadKeys(n Nexus) []uint64 {
	keys := l.Keys()
	key := l.keys[n]
	if key != 0 && key == l.Reservation().Key && keys[0] == keys[len(keys)-1] {
		l.owner = key
	}
	return keys
}

// Capabilities is REPORT CAPABILITIES.
func (l *LUN) Capabilities() host.Capabilities {
	return host.Capabilities{RegistrantsOnly: true, CanPersist: !l.quirks.NoPersistence, Persists: len(l.keys) > 0}
}

// FullStatus is READ FULL STATUS. It gives the asker's initiator name to all the registrations of its machine.
func (l *LUN) FullStatus(asker Nexus) (found []host.Registrant, _ error) {
	if l.quirks.NoFullStatus {
		return nil, ErrUnknownCommand
	}
	for n := range l.keys {
		registrant := host.Registrant{Initiator: "iqn.2026-01.org.example:another-host", Holds: l.holder != nil && *l.holder == n}
		if n.Machine == asker.Machine {
			registrant.Initiator = asker.Initiator
		}
		found = append(found, registrant)
	}
	return found, nil
}

// SetHolder has a machine that is not in the test take the LUN, or free it if the key is 0.
func (l *LUN) SetHolder(key uint64, kind int) {
	clear(l.keys)
	l.generation++
	l.holder = nil
	l.kind = kind
	l.owner = key
	if key != 0 {
		l.holder = &Nexus{}
		l.keys[*l.holder] = key
	}
}

// SetKey registers a nexus, with no checks.
func (l *LUN) SetKey(n Nexus, key uint64) {
	l.keys[n] = key
	l.generation++
}

// drop removes registrations, and the reservation with its holder's.
func (l *LUN) drop(match func(Nexus, uint64) bool) {
	maps.DeleteFunc(l.keys, match)
	l.generation++
	if l.holder != nil && l.keys[*l.holder] == 0 {
		l.holder = nil
	}
}

// ReserveOut is PERSISTENT RESERVE OUT.
func (l *LUN) ReserveOut(n Nexus, o host.ReserveOut) error {
	switch {
	case o.Action == host.Register:
		return l.register(n, o)
	case o.Action == host.PreemptAndAbort && l.quirks.NoAbort:
		return ErrUnknownCommand
	case l.keys[n] != o.Key || o.Key == 0:
		return host.ErrConflict
	case o.Action == host.Reserve:
		return l.reserve(n)
	}
	return l.preempt(n, o)
}

func (l *LUN) register(n Nexus, o host.ReserveOut) error {
	switch {
	case l.quirks.NoPersistence:
		return ErrUnknownCommand
	case l.quirks.Full && l.keys[n] == 0 && o.Key == 0:
		return volume.Errorf(volume.Failed, "the target has no room for another registration")
	case l.keys[n] != o.Key:
		return host.ErrConflict
	case l.quirks.NoParking && o.Other == o.Key|parkedBit && o.Key != o.Other:
		l.drop(func(_ Nexus, key uint64) bool { return key == o.Key })
	case o.Other == 0:
		l.drop(func(other Nexus, _ uint64) bool { return other == n })
	default:
		l.SetKey(n, o.Other)
	}
	return nil
}

func (l *LUN) reserve(n Nexus) error {
	if l.holder != nil && *l.holder != n {
		return host.ErrConflict
	}
	l.holder, l.kind = &n, host.RegistrantsOnly
	return nil
}

func (l *LUN) preempt(n Nexus, o host.ReserveOut) error {
	if !slices.Contains(l.Keys(), o.Other) {
		return host.ErrConflict
	}
	if o.Action == host.PreemptAndAbort {
		l.abortWrites(o.Other)
	}
	if l.Reservation().Key == o.Other {
		l.holder, l.kind = &n, host.RegistrantsOnly
	}
	l.drop(func(other Nexus, key uint64) bool { return key == o.Other && other != n })
	return nil
}

// Postpone keeps a command that has timed out. It is carried out once: when the result is called,
// or by CatchUp.
func (l *LUN) Postpone(n Nexus, command func()) (carryOut func()) {
	done := false
	l.late[n] = func() {
		if !done {
			done = true
			command()
		}
	}
	return l.late[n]
}

// CatchUp carries out the postponed command of a nexus, if it has one.
func (l *LUN) CatchUp(n Nexus) {
	if late := l.late[n]; late != nil {
		late()
	}
}

// Write is a write that the target has accepted.
type Write struct{ from Nexus }

// covers reports whether the registration of one nexus counts for another.
func (l *LUN) covers(registered, n Nexus) bool {
	sameInitiator := registered.Machine == n.Machine && registered.Initiator == n.Initiator
	return registered == n || (l.quirks.Lax && sameInitiator)
}

// MayWrite reports whether the target accepts a write from a nexus.
func (l *LUN) MayWrite(n Nexus) bool {
	for registered := range l.keys {
		if l.covers(registered, n) {
			return true
		}
	}
	return l.holder == nil || l.quirks.Unenforced
}

// Excludes reports whether a target with no quirks would refuse a write from a nexus.
func (l *LUN) Excludes(n Nexus) bool {
	_, registered := l.keys[n]
	return l.holder != nil && !registered
}

// StartWrite accepts a write, which can be aborted until FinishWrite.
func (l *LUN) StartWrite(n Nexus) *Write {
	w := &Write{from: n}
	l.writes[w] = true
	return w
}

// FinishWrite reports whether a write reaches the medium, which it does unless it was aborted.
func (l *LUN) FinishWrite(w *Write) (landed bool) {
	landed = l.writes[w]
	delete(l.writes, w)
	return landed
}

func (l *LUN) abortWrites(victim uint64) {
	for registered, key := range l.keys {
		if key == victim {
			maps.DeleteFunc(l.writes, func(w *Write, _ bool) bool { return l.covers(registered, w.from) })
		}
	}
}

// Owner returns the last holder to have seen that no other key was left, and whether that is key, parked or not.
func (l *LUN) Owner(key uint64) (owner uint64, same bool) { return l.owner, l.owner&^parkedBit == key }
