package fencing

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/volume"
)

// Path is one way to a LUN, from the host Self.
type Path struct {
	Host driver.Reservations
	Disk host.Disk
	Self Self
	// SecondInitiator marks a path that has logged in under SecondInitiatorName, for Qualify.
	SecondInitiator bool
}

// LostError says that a key no longer holds the LUN. Only READ RESERVATION can prove that.
type LostError struct{ Holder Holder }

func (*LostError) Error() string { return "the reservation is lost" }

// Holder reads the reservation.
func (p Path) Holder(ctx context.Context) (Holder, error) {
	holder, _, err := p.readReservation(ctx)
	return holder, err
}

func (p Path) readReservation(ctx context.Context) (_ Holder, generation uint32, _ error) {
	status, err := p.Host.Reservation(ctx, p.Disk)
	if err != nil {
		return Holder{}, 0, fmt.Errorf("cannot read the reservation: %w", err)
	}
	return Holder(status.Reservation), status.Generation, nil
}

// Holds returns a LostError unless key holds the LUN.
func (p Path) Holds(ctx context.Context, key Key) error {
	holder, err := p.Holder(ctx)
	if err == nil && holder.LundKey() != key {
		return &LostError{holder}
	}
	return err
}

func (p Path) keys(ctx context.Context) ([]Key, error) {
	numbers, err := p.Host.Keys(ctx, p.Disk)
	if err != nil {
		return nil, fmt.Errorf("cannot read the reservation keys: %w", err)
	}
	keys := make([]Key, len(numbers))
	for i, n := range numbers {
		keys[i] = Key(n)
	}
	return keys, nil
}

func (p Path) sortedKeys(ctx context.Context) ([]Key, error) {
	keys, err := p.keys(ctx)
	slices.Sort(keys)
	return keys, err
}

func (p Path) order(ctx context.Context, verb host.ServiceAction, key, other Key) error {
	if err := p.Host.ReserveOut(ctx, p.Disk, host.ReserveOut{Action: verb, Key: uint64(key), Other: uint64(other)}); err != nil {
		return fmt.Errorf("cannot %s: %w", verb, err)
	}
	return nil
}

// try is order where a conflict says nothing, because a reading of the reservation follows.
func (p Path) try(ctx context.Context, verb host.ServiceAction, key, other Key) error {
	if err := p.order(ctx, verb, key, other); !errors.Is(err, host.ErrConflict) {
		return err
	}
	return nil
}

// register gives the path a key. The target may know the path already: it goes by initiator name
// and session number, and the numbers start again at each boot.
func (p Path) register(ctx context.Context, key Key) error {
	if err := p.order(ctx, host.Register, 0, key); !errors.Is(err, host.ErrConflict) {
		return err
	}
	keys, err := p.keys(ctx)
	if err != nil {
		return err
	}
	for _, old := range volume.Unique(keys) {
		// The target accepts this only for the key that this very session has.
		if old.hasPrefixOf(p.Self.Tag) {
			if err := p.order(ctx, host.Register, old, key); !errors.Is(err, host.ErrConflict) {
				return err
			}
		}
	}
	// The registration may have been removed since the conflict.
	if err := p.order(ctx, host.Register, 0, key); !errors.Is(err, host.ErrConflict) {
		return err
	}
	return volume.Errorf(volume.Conflict, "the target has this session registered under a key that is not this host's; "+
		"check that no other host has the same initiator name")
}
