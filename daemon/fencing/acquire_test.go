package fencing

import (
	"context"
	"slices"
	"testing"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/volume"
)

// contestedLUN is a free LUN as one path sees it, with a rival that can pick the path's own key.
// The engine's tests cannot arrange that, since keys are random.
type contestedLUN struct {
	driver.Reservations

	own, rival, holder uint64
	// before runs ahead of each order, and stands for what the rival does meanwhile.
	before func(host.ReserveOut)
}

func (*contestedLUN) Capabilities(context.Context, host.Disk) (host.Capabilities, error) {
	return host.Capabilities{RegistrantsOnly: true, CanPersist: true}, nil
}

func (l *contestedLUN) Keys(context.Context, host.Disk) ([]uint64, error) {
	return slices.DeleteFunc([]uint64{l.own, l.rival}, func(key uint64) bool { return key == 0 }), nil
}

func (l *contestedLUN) Reservation(context.Context, host.Disk) (status host.ReservationStatus, _ error) {
	if l.holder != 0 {
		status.Type, status.Key = host.RegistrantsOnly, l.holder
	}
	return status, nil
}

func (l *contestedLUN) ReserveOut(_ context.Context, _ host.Disk, order host.ReserveOut) error {
	l.before(order)
	switch {
	case order.Key != l.own:
		return host.ErrConflict
	case order.Action == host.Register:
		l.own = order.Other
	case order.Action == host.Reserve:
		l.holder = l.own
	case order.Other == l.rival:
		l.rival = 0
	}
	return nil
}

func TestAKeyThatARivalHasTooIsReplaced(t *testing.T) {
	var shared uint64
	var saved []Key
	lun := &contestedLUN{}
	lun.before = func(order host.ReserveOut) {
		if order.Action == host.Register && shared == 0 {
			shared, lun.rival = order.Other, order.Other
		}
	}
	terms := Terms{SaveKeys: func(_ context.Context, keys []Key) error {
		saved = keys
		return nil
	}}

	claim, err := Acquire(t.Context(), Path{Host: lun, Self: Self{Tag: hostA}}, terms)
	if err != nil {
		t.Fatal(err)
	}

	if lun.rival != 0 || claim.Key == Key(shared) {
		t.Errorf("the LUN is held by %s, and the rival is registered with %s", claim.Key, Key(lun.rival))
	}
	if !slices.Equal(saved, []Key{claim.Key}) {
		t.Errorf("the saved keys are %v, want only %s", saved, claim.Key)
	}
}

func TestARivalsWinWithTheSameKeyIsNotTakenForOurs(t *testing.T) {
	lun := &contestedLUN{}
	lun.before = func(order host.ReserveOut) {
		if order.Action == host.Reserve {
			lun.own, lun.rival, lun.holder = 0, order.Key, order.Key
		}
	}

	_, err := Acquire(t.Context(), Path{Host: lun, Self: Self{Tag: hostA}}, Terms{})

	if volume.KindOf(err) != volume.Reserved {
		t.Errorf("got %v, want Reserved", err)
	}
}
