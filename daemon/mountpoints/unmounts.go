package mountpoints

import (
	"context"
	"sync"

	"github.com/lund-storage/lund/daemon/volume"
)

// unmounts are those under way. Each has a channel that is closed at its end.
type unmounts struct {
	mu          sync.Mutex
	byDirectory map[string]chan struct{}
}

// BeginUnmount waits for the unmounts of the directories that lie in this one, or that this one lies in. An inner
// mount point is part of the outer filesystem, and would stay immutable if that were unmounted before it is released.
func (k *Keeper) BeginUnmount(ctx context.Context, directory string) (end func(), _ error) {
	for {
		other, ended := k.unmounts.tryBegin(directory)
		if other == "" {
			return func() { k.unmounts.end(directory) }, nil
		}
		select {
		case <-ended:
		case <-ctx.Done():
			return nil, volume.Errorf(volume.Busy, "%s is still being unmounted", volume.Quote(other))
		}
	}
}

// tryBegin returns the unmount that is in the way, if there is one.
func (u *unmounts) tryBegin(directory string) (other string, ended <-chan struct{}) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for other, ended := range u.byDirectory {
		if volume.Within(other, directory) || volume.Within(directory, other) {
			return other, ended
		}
	}
	u.byDirectory[directory] = make(chan struct{})
	return "", nil
}

func (u *unmounts) end(directory string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	close(u.byDirectory[directory])
	delete(u.byDirectory, directory)
}
