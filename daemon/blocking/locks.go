package blocking

import (
	"context"
	"sync"
)

// Locks is a lock for each key. A key takes memory only while it is held or waited for.
// The zero value is ready for use.
type Locks[K comparable] struct {
	// Holders is how many callers may hold one key at a time; zero means one.
	// It must not change after the first Lock.
	Holders int

	mu    sync.Mutex
	locks map[K]*lock
}

type lock struct {
	held  chan struct{} // has an element for each holder
	users int           // holding or waiting
}

// Lock waits for the key's lock, or returns ctx's error. It never succeeds with a context that had
// already ended. unlock must be called exactly once, from any goroutine.
func (l *Locks[K]) Lock(ctx context.Context, key K) (unlock func(), err error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	entry := l.join(key)
	select {
	case entry.held <- struct{}{}:
		return func() {
			<-entry.held
			l.leave(key, entry)
		}, nil
	case <-ctx.Done():
		l.leave(key, entry)
		return nil, ctx.Err()
	}
}

func (l *Locks[K]) join(key K) *lock {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.locks == nil {
		l.locks = map[K]*lock{}
	}
	entry := l.locks[key]
	if entry == nil {
		entry = &lock{held: make(chan struct{}, max(l.Holders, 1))}
		l.locks[key] = entry
	}
	entry.users++
	return entry
}

func (l *Locks[K]) leave(key K, entry *lock) {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry.users--
	if entry.users == 0 {
		delete(l.locks, key)
	}
}
