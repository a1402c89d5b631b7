package iscsi

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
)

// iscsid makes and ends a session in several requests to the kernel. If it dies between two, it may leave
// a remnant: a session that is half described, or whose connection is stopped for good or gone.
// No later iscsid (2.1.8) can mend one, and iscsiadm cannot remove it.

// lastStep is ample for a live iscsid, which ends a session in the request after its connection's.
const lastStep = 2 * time.Second

// RemoveRemnants implements host.Initiator.
func (i *Initiator) RemoveRemnants(ctx context.Context) (removed []int, err error) {
	_, pending, err := i.list("")
	sessions, _ := sysfs.List(i.sys, "class/iscsi_session")
	for _, name := range sessions {
		id, ok := sysfs.Numbered(name, "session")
		switch {
		case !ok:
			continue
		case slices.Contains(pending, id) && i.abandoned(id):
		case !i.hasConnection(id) && host.OwnLabel(sysfs.Text(sysfs.SessionDir(i.sys, id), "ifacename")) && i.halfEnded(ctx, id):
		default:
			continue
		}
		if failure := i.removeRemnant(ctx, id); failure != nil {
			err = errors.Join(err, failure)
		} else {
			removed = append(removed, id)
		}
	}
	return removed, err
}

func (i *Initiator) gone(id int) bool { return sysfs.Inode(sysfs.SessionDir(i.sys, id)) == 0 }

func (i *Initiator) hasConnection(id int) bool { return sysfs.Inode(i.connectionDir(id)) != 0 }

// software leaves out adapters, whose firmware may own a session.
func (i *Initiator) software(id int) bool { return i.driverOf(id) == "iscsi_tcp" }

// abandoned reports whether a session's maker died before it had said all that a login takes.
func (i *Initiator) abandoned(id int) bool {
	dir := sysfs.SessionDir(i.sys, id)
	ports, err := i.iscsidPorts()
	creator := sysfs.Text(dir, "creator")
	if err != nil || !i.software(id) || creator == "" || creator == "-1" || slices.Contains(ports, creator) {
		return false
	}
	// These are read last, since a live maker may still set them. It sets the target first, and the initiator last.
	unset := func(attribute string) bool {
		value, err := sysfs.Bytes(dir, attribute)
		return err == nil && strings.TrimSpace(string(value)) == "(null)"
	}
	// A new iscsid takes up any session that has a target, and guesses the rest. Then it is too late.
	return unset("targetname") || len(ports) == 0 && unset("initiatorname")
}

// iscsidPorts lists the ports of the iSCSI netlink sockets. The kernel names a session's creator by
// its port, which is iscsid's pid only in iscsid's own pid namespace.
func (i *Initiator) iscsidPorts() (ports []string, _ error) {
	table, err := os.ReadFile(i.netlinkSockets)
	for line := range strings.Lines(string(table)) {
		if f := strings.Fields(line); len(f) > 2 && f[1] == strconv.Itoa(unix.NETLINK_ISCSI) && f[2] != "0" { // 0 is the kernel
			ports = append(ports, f[2])
		}
	}
	return ports, err
}

// noIscsid is false if it cannot tell.
func (i *Initiator) noIscsid() bool {
	ports, err := i.iscsidPorts()
	return err == nil && len(ports) == 0
}

// halfEnded reports whether a session that had a connection has outlasted it.
func (i *Initiator) halfEnded(ctx context.Context, id int) bool {
	moved := func() bool { return i.gone(id) || i.hasConnection(id) }
	return i.software(id) && !sysfs.Until(ctx, lastStep, moved) && ctx.Err() == nil
}

// From the kernel's iscsi_if.h.
const (
	destroySession    = 12
	destroyConnection = 14
	stopConnection    = 18
	stopForGood       = 1
	eventSize         = 56 // of struct iscsi_uevent
)

func (i *Initiator) removeRemnant(ctx context.Context, id int) error {
	requests := []uint16{destroySession}
	if i.hasConnection(id) {
		requests = []uint16{stopConnection, destroyConnection, destroySession}
	}
	transport := sysfs.Number(i.sys, "class/iscsi_transport/tcp/handle")
	for _, request := range requests {
		event := make([]byte, eventSize) // the connection's number, 0, follows the session's
		binary.NativeEndian.PutUint32(event, uint32(request))
		binary.NativeEndian.PutUint64(event[8:], transport)
		binary.NativeEndian.PutUint32(event[16:], uint32(id))
		binary.NativeEndian.PutUint32(event[32:], stopForGood) // which the other requests do not read
		if err := i.gate.Do(ctx, "request", func() error { return i.tellKernel(request, event) }); err != nil {
			return fmt.Errorf("cannot remove what iscsid left of session %d: %w", id, err)
		}
	}
	if !i.gone(id) {
		return fmt.Errorf("the kernel keeps what iscsid left of session %d", id)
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
