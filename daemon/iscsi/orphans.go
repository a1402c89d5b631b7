package iscsi

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
)

// iscsid makes and ends a session in several requests to the kernel. If it dies between two, it may leave
// an orphaned session: one that is half described, or whose connection is stopped for good or gone.
// No later iscsid (2.1.8) can mend one, and iscsiadm cannot remove it.

// RemoveOrphanedSessions implements driver.Initiator.
func (i *Initiator) RemoveOrphanedSessions(ctx context.Context) (removed []int, err error) {
	_, pending, err := i.list("")
	sessions, _ := sysfs.List(i.sys, "class/iscsi_session")
	for _, name := range sessions {
		id, ok := sysfs.Numbered(name, "session")
		if !ok {
			continue
		}
		stillOrphaned := func() bool { return slices.Contains(pending, id) && i.abandoned(id) }
		ownWithoutConnection := !i.hasConnection(id) && host.OwnIface(sysfs.Text(sysfs.SessionDir(i.sys, id), "ifacename"))
		if ownWithoutConnection && i.halfEnded(ctx, id) {
			stillOrphaned = always
		} else if !stillOrphaned() {
			continue
		}
		if failure := i.removeOrphan(ctx, id, stillOrphaned); failure != nil {
			err = errors.Join(err, failure)
		} else {
			removed = append(removed, id)
		}
	}
	return removed, err
}

func always() bool { return true }

func (i *Initiator) gone(id int) bool { return sysfs.Inode(sysfs.SessionDir(i.sys, id)) == 0 }

func (i *Initiator) hasConnection(id int) bool { return sysfs.Inode(i.connectionDir(id)) != 0 }

// software leaves out adapters, whose firmware may own a session.
func (i *Initiator) software(id int) bool { return i.driverOf(id) == "iscsi_tcp" }

// abandoned reports whether a session's creator died before it had said all that a login takes.
func (i *Initiator) abandoned(id int) bool {
	unset := func(attribute string) bool {
		value, err := sysfs.Bytes(sysfs.SessionDir(i.sys, id), attribute)
		return err == nil && strings.TrimSpace(string(value)) == "(null)"
	}
	// iscsid sets the target first, and the initiator last. A new one takes up any session that has a target,
	// and guesses the rest. The attributes are read last, since a live iscsid may still set them.
	return i.creatorIsDead(id) && (unset("targetname") || (i.noIscsid() && unset("initiatorname")))
}

// halfEnded reports whether a session that had a connection has outlasted it, and its creator. A later iscsid may be
// the one that is ending it, in its very next request, and would refuse every login like it if lund got there first.
func (i *Initiator) halfEnded(ctx context.Context, id int) bool {
	moved := func() bool { return i.gone(id) || i.hasConnection(id) }
	if moved() || !i.creatorIsDead(id) {
		return false
	}
	blocking.Until(ctx, slack, func() bool { return moved() || i.noIscsid() })
	return !moved() && ctx.Err() == nil
}

// creatorIsDead reports whether a software session's creator is dead. The kernel names it by its netlink port,
// which is a pid only in the creator's own pid namespace, and prints it signed here.
func (i *Initiator) creatorIsDead(id int) bool {
	creator, err := strconv.ParseInt(sysfs.Text(sysfs.SessionDir(i.sys, id), "creator"), 10, 32)
	return i.software(id) && err == nil && creator != -1 && i.noSocket(func(s socket) bool { return s.port == uint32(creator) })
}

// From the kernel's iscsi_if.h.
const (
	destroySession    = 12
	destroyConnection = 14
	stopConnection    = 18
	stopForGood       = 1
	eventSize         = 56 // of struct iscsi_uevent
)

// removeOrphan calls stillOrphaned again just before it destroys the session. An iscsid that has taken
// the session up meanwhile would keep its own copy, and refuse every login like it.
func (i *Initiator) removeOrphan(ctx context.Context, id int, stillOrphaned func() bool) error {
	err := i.kernel.Do(ctx, "remove", func() error {
		if !stillOrphaned() {
			return errors.New("a new iscsid has started")
		}
		return i.destroySession(id)
	})
	switch {
	case i.gone(id):
		return nil
	case err == nil:
		err = errors.New("the kernel keeps it")
	}
	return fmt.Errorf("cannot remove what iscsid left of session %d: %w", id, err)
}

func (i *Initiator) destroySession(id int) error {
	requests := []uint16{destroySession}
	if i.hasConnection(id) {
		requests = []uint16{stopConnection, destroyConnection, destroySession}
	}
	event := make([]byte, eventSize) // the connection's number, 0, follows the session's
	binary.NativeEndian.PutUint64(event[8:], sysfs.Number(i.sys, "class/iscsi_transport/tcp/handle"))
	binary.NativeEndian.PutUint32(event[16:], uint32(id))
	binary.NativeEndian.PutUint32(event[32:], stopForGood) // which the other requests do not read
	for _, request := range requests {
		binary.NativeEndian.PutUint32(event, uint32(request))
		if err := i.tellKernel(request, event); err != nil {
			return err
		}
	}
	return nil
}

// tellKernel returns once the kernel has acted, which it does within the call that sends.
func tellKernel(request uint16, event []byte) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ISCSI)
	if err != nil {
		return err
	}
	defer sysfs.Close(fd)
	message := make([]byte, unix.SizeofNlMsghdr, unix.SizeofNlMsghdr+len(event))
	binary.NativeEndian.PutUint32(message, uint32(cap(message)))
	binary.NativeEndian.PutUint16(message[4:], request)
	return unix.Sendto(fd, append(message, event...), 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK})
}
