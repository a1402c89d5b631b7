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
	const kernelAndUdev = 1 | 2
	const routeGroups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR |
		unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE

	states := newStates("/sys", notify)
	devices := &uevents{sys: "/sys", notify: notify, relist: states.relist}
	network := newNetwork(notify)
	var group sync.WaitGroup
	group.Go(func() { states.run(ctx) })
	group.Go(func() { network.run(ctx) })
	group.Go(func() {
		follow(ctx, log.With("source", "devices"), netlinkSource(unix.NETLINK_KOBJECT_UEVENT, kernelAndUdev), devices)
	})
	group.Go(func() {
		follow(ctx, log.With("source", "network"), netlinkSource(unix.NETLINK_ROUTE, routeGroups), network)
	})
	group.Wait()
}

// source opens a socket.
type source func() (socket, error)

// socket yields one message for each Read.
type socket interface {
	Read(buffer []byte) (int, error)
	Close() error
}

// listener makes sense of a source's messages.
type listener interface {
	// begin is called once messages are being kept, and may have been missed before.
	begin()
	handle(message []byte)
}

func netlinkSource(protocol int, groups uint32) source {
	return func() (socket, error) {
		fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
		if err != nil {
			return nil, fmt.Errorf("cannot open a netlink socket: %w", err)
		}
		// A limit, not an allocation; udev asks for as much. A smaller one only means more Lost.
		const room = 128 << 20
		if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, room) != nil {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, room)
		}
		if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
			sysfs.Close(fd)
			return nil, fmt.Errorf("cannot subscribe: %w", err)
		}
		return os.NewFile(uintptr(fd), "netlink"), nil
	}
}

// follow feeds a listener, and subscribes again after any error.
func follow(ctx context.Context, log *slog.Logger, open source, l listener) {
	for pause := time.Second; ; pause = min(2*pause, time.Minute) {
		started := time.Now()
		err := listen(ctx, open, l)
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

func listen(ctx context.Context, open source, l listener) error {
	s, err := open()
	if err != nil {
		return err
	}
	defer s.Close()
	defer context.AfterFunc(ctx, func() { _ = s.Close() })()
	l.begin()
	buffer := make([]byte, 64<<10)
	for {
		switch n, err := s.Read(buffer); {
		case err == nil:
			l.handle(buffer[:n])
		case errors.Is(err, unix.ENOBUFS): // it overflowed, and still works
			l.begin()
		default:
			return err
		}
	}
}
