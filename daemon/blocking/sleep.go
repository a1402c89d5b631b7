// Package blocking has the waits that a context can end: sleeps, polls, locks by key, and calls
// into the kernel that may never return.
package blocking

import (
	"context"
	"time"
)

// Sleep waits for d, or returns ctx's error sooner.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Until polls for a change that sends no event, and reports whether done came true within limit.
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

// Await runs work in a goroutine, and returns when that has ended or ctx has. The work then goes on in the background.
func Await(ctx context.Context, work func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
}
