// Package events turns what the kernel and udev announce, and the changes that they keep
// quiet about, into reasons to look again.
package events

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
)

// Watch calls notify, from several goroutines, until ctx ends. Lost is sent whenever a
// subscription begins, the first one included.
func Watch(ctx context.Context, log *slog.Logger, notify func(host.Event)) {
	states := newStates("/sys", notify)
	devices := &uevents{sys: "/sys", notify: notify, relist: states.relist}
	network := newNetwork(notify)
	var group sync.WaitGroup
	group.Go(func() { states.run(ctx) })
	group.Go(func() { network.run(ctx) })
	group.Go(func() {
		follow(ctx, log.With("source", "devices"), func() error { return devices.listen(ctx, openUevents) })
	})
	group.Go(func() {
		follow(ctx, log.With("source", "network"), func() error { return network.listen(ctx) })
	})
	group.Wait()
}

// receiveBuffer is a limit, not an allocation; udev asks for as much. A smaller one only means more Lost.
const receiveBuffer = 128 << 20

// socket yields one message for each Read.
type socket interface {
	Read(buffer []byte) (int, error)
	Close() error
}

func openUevents() (socket, error) {
	const kernelAndUdev = 1 | 2
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_KOBJECT_UEVENT)
	if err != nil {
		return nil, fmt.Errorf("cannot open a netlink socket: %w", err)
	}
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, receiveBuffer) != nil {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, receiveBuffer)
	}
	err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: kernelAndUdev})
	if err != nil {
		sysfs.Close(fd)
		return nil, fmt.Errorf("cannot subscribe: %w", err)
	}
	return os.NewFile(uintptr(fd), "netlink"), nil
}

// follow calls listen again after any error, until ctx ends.
func follow(ctx context.Context, log *slog.Logger, listen func() error) {
	for pause := time.Second; ; pause = min(2*pause, time.Minute) {
		started := time.Now()
		err := listen()
		if ctx.Err() != nil {
			return
		}
		log.Warn("cannot follow events; trying again", "error", err)
		if time.Since(started) > time.Minute {
			pause = time.Second
		}
		if blocking.Sleep(ctx, pause) != nil {
			return
		}
	}
}

// listen handles uevents until the socket fails or ctx ends.
func (u *uevents) listen(ctx context.Context, open func() (socket, error)) error {
	s, err := open()
	if err != nil {
		return err
	}
	defer s.Close()
	defer context.AfterFunc(ctx, func() { _ = s.Close() })()
	u.begin()
	buffer := make([]byte, 64<<10)
	for {
		n, err := s.Read(buffer)
		switch {
		case err == nil:
			u.handle(buffer[:n])
		case errors.Is(err, unix.ENOBUFS): // it overflowed, and still works
			u.begin()
		default:
			return err
		}
	}
}
