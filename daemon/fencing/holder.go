package fencing

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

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
