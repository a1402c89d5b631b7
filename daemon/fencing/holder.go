package fencing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// defenceInterval leaves room in a Window for several passes that fail.
const defenceInterval = 2 * time.Second

// Defend removes challengers' keys until ctx ends or it returns a LostError. After each pass it
// calls report, which must not block, with the keys that it saw or with what went wrong.
func Defend(ctx context.Context, p Path, key Key, report func([]Key, error)) error {
	for {
		keys, err := p.defend(ctx, key)
		if _, lost := errors.AsType[*LostError](err); lost || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), err)
		}
		report(keys, err)
		if err := blocking.Sleep(ctx, defenceInterval); err != nil {
			return err
		}
	}
}

// defend reads the keys first: one that is listed while key still holds is no holder's.
func (p Path) defend(ctx context.Context, key Key) ([]Key, error) {
	keys, err := p.keys(ctx)
	if err != nil {
		return nil, err
	}
	if err := p.Holds(ctx, key); err != nil {
		return nil, err
	}
	for _, other := range volume.Unique(keys) {
		// Not with abort: LIO tags all commands with the holder's key, and a challenger has none to abort.
		if other != key {
			err = cmp.Or(err, p.try(ctx, host.Preempt, key, other))
		}
	}
	slices.Sort(keys)
	return keys, err
}

// ErrRegistrationRefused says that the target has answered, and refuses to register a path.
var ErrRegistrationRefused = errors.New("the target refuses to register this path")

// RegisterPath registers a new path of the holder's. The target lets anyone register, so the write
// barrier must be suspended until a call on this path has returned nil, ErrRegistrationRefused or a LostError.
// If key still holds after registering, any later takeover removes this registration too.
func RegisterPath(ctx context.Context, p Path, key Key) error {
	refusal := p.register(ctx, key)
	if refusal != nil && (ctx.Err() != nil || volume.KindOf(refusal) == volume.Unreachable) {
		return refusal
	}
	// Also after a refusal: LIO refuses a key that it cannot write down, and keeps it all the same.
	if err := p.Holds(ctx, key); err != nil || refusal == nil {
		return err
	}
	return fmt.Errorf("%w: %w", ErrRegistrationRefused, refusal)
}

// ErrForgotten says that the target has dropped a path's registration, though its key still holds.
var ErrForgotten = errors.New("the target has forgotten this path's registration")

// VerifyRegistration checks that a path is still registered. Changing a key to itself needs no
// write barrier, since it cannot bring a registration back.
func VerifyRegistration(ctx context.Context, p Path, key Key) error {
	if err := p.order(ctx, host.Register, key, key); !errors.Is(err, host.ErrConflict) {
		return err
	}
	return cmp.Or(p.Holds(ctx, key), ErrForgotten)
}

// Park tells the next host that it need not wait. The LUN stays reserved, because a host that
// was evicted may still have writes queued. It is safe to repeat, on any registered path.
func Park(ctx context.Context, p Path, key Key) error {
	if err := p.try(ctx, host.Register, key, key.Parked()); err != nil {
		return err
	}
	if err := p.try(ctx, host.Preempt, key.Parked(), key); err != nil {
		return err
	}
	holder, err := p.Holder(ctx)
	if err == nil && holder.LundKey() == key {
		return ErrForgotten
	}
	return err
}
