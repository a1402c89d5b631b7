package sysfs

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// Gate runs calls that may sleep in the kernel for good, such as any I/O to a dead disk.
// The zero value is ready for use.
type Gate struct {
	mu   sync.Mutex
	busy map[string]chan struct{} // closed when the key's call returns
}

// Do returns call's error, or ctx's as soon as it ends, leaving the call behind. Calls with
// one key run one at a time, so a stuck object costs one thread however often it is tried.
func (g *Gate) Do(ctx context.Context, key string, call func() error) error {
	_, err := Call(ctx, g, key, func() (struct{}, error) { return struct{}{}, call() })
	return err
}

// Call is Gate.Do for a call with a result.
func Call[T any](ctx context.Context, g *Gate, key string, call func() (T, error)) (T, error) {
	var zero, value T
	done, err := g.enter(ctx, key)
	if err != nil {
		return zero, err
	}
	go func() {
		value, err = call()
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.busy, key)
		close(done)
	}()
	select {
	case <-done:
		return value, err
	case <-ctx.Done():
		return zero, fmt.Errorf("the kernel has not answered: %w", ctx.Err())
	}
}

func (g *Gate) enter(ctx context.Context, key string) (chan struct{}, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	for {
		g.mu.Lock()
		done, busy := g.busy[key]
		if !busy {
			if g.busy == nil {
				g.busy = map[string]chan struct{}{}
			}
			done = make(chan struct{})
			g.busy[key] = done
		}
		g.mu.Unlock()
		if !busy {
			return done, nil
		}
		select {
		case <-done:
		case <-ctx.Done():
			return nil, fmt.Errorf("the kernel has not answered an earlier request: %w", ctx.Err())
		}
	}
}

// Sleep waits for d, or returns ctx's error sooner.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Until polls for what sends no event, and reports whether it came true within limit.
func Until(ctx context.Context, limit time.Duration, done func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for pause := 5 * time.Millisecond; !done(); pause = min(2*pause, 100*time.Millisecond) {
		if Sleep(ctx, pause) != nil {
			return false
		}
	}
	return true
}
