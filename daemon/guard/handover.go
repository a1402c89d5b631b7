package guard

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/blocking"
)

// LockFile is where lund and the guard each show that they are running.
const LockFile = "/run/lund/handover"

// Each of the two locks one byte of the file, and then looks at the other's. So they never both
// give multipathd orders, and the kernel clears up after whichever dies.
const (
	lundByte  = 0
	guardByte = 1
)

const (
	// reliefInterval is how often the guard looks whether lund is back.
	reliefInterval = 100 * time.Millisecond
	// leaveLimit is how long lund waits for the guard to end.
	leaveLimit = 10 * time.Second
)

// Post is one side's lock on the file.
type Post struct{ file *os.File }

// Relieve is called by lund as it starts, and returns once any guard has ended.
func Relieve(ctx context.Context, path string) (*Post, error) {
	post, err := takePost(path, lundByte)
	if err != nil {
		return nil, err
	}
	if !blocking.Until(ctx, leaveLimit, func() bool { return !post.lockedByOther(guardByte) }) {
		return post, errors.New("lund-guard.service has not ended")
	}
	return post, nil
}

// TakePost is called by the guard as it starts. It must then do nothing if it is Relieved.
func TakePost(path string) (*Post, error) { return takePost(path, guardByte) }

func takePost(path string, own int64) (*Post, error) {
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	err = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: own, Len: 1})
	if err != nil {
		_ = file.Close() // nothing was written
		return nil, fmt.Errorf("cannot lock %s: %w", path, err)
	}
	return &Post{file}, nil
}

func (p *Post) lockedByOther(other int64) bool {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: other, Len: 1}
	return unix.FcntlFlock(p.file.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

// Relieved reports whether lund is running.
func (p *Post) Relieved() bool { return p.lockedByOther(lundByte) }

// AwaitRelief returns when lund is running or ctx has ended.
func (p *Post) AwaitRelief(ctx context.Context) {
	for !p.Relieved() {
		if blocking.Sleep(ctx, reliefInterval) != nil {
			return
		}
	}
}

// Leave gives up the lock. It does nothing on a nil Post.
func (p *Post) Leave() {
	if p != nil {
		_ = p.file.Close() // nothing was written
	}
}
