package blocking

import (
	"context"
	"fmt"
)

// Caller runs calls that may sleep in the kernel for good, such as any I/O to a dead disk.
// The zero value is ready for use.
type Caller struct {
	running Locks[string]
}

// Do returns call's error, or ctx's as soon as it ends, leaving the call behind. Calls with
// one key run one at a time, so a stuck object costs one thread however often it is tried.
func (c *Caller) Do(ctx context.Context, key string, call func() error) error {
	_, err := Call(ctx, c, key, func() (struct{}, error) { return struct{}{}, call() })
	return err
}

// Call is Caller.Do for a call with a result.
func Call[T any](ctx context.Context, c *Caller, key string, call func() (T, error)) (T, error) {
	var zero, value T
	if ctx.Err() != nil {
		return zero, ctx.Err()
	}
	unlock, err := c.running.Lock(ctx, key)
	if err != nil {
		return zero, fmt.Errorf("the kernel has not answered an earlier request: %w", err)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer unlock()
		value, err = call()
	}()
	select {
	case <-done:
		return value, err
	case <-ctx.Done():
		return zero, fmt.Errorf("the kernel has not answered: %w", ctx.Err())
	}
}
