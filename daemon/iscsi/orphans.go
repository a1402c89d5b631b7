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
	"github.com/lund-storage/lund/daemon/volume"
)

// iscsid makes and ends a session in several requests to the kernel. If it dies between two, it may leave
// an orphaned session: one that is half described, or whose connection is stopped for good or gone.
// No later iscsid (2.1.8) can mend one, and iscsiadm cannot remove it.
//
// lund removes its own. The iface name shows that, but iscsid sets it late, so a session that appears
// during a login of lund's which fails counts too. Any other is only listed, for the administrator to remove.

// RemoveOrphanedSessions implements driver.Initiator.
func (i *Initiator) RemoveOrphanedSessions(ctx context.Context) (removed []int, err error) {
	_, pending, err := i.list("")
	for _, id := range i.sessionIDs() {
		stillOrphaned := func() bool { return slices.Contains(pending, id) && i.abandoned(id) }
		switch {
		case !slices.Contains(pending, id) && i.hasConnection(id):
			continue // it is whole, like nearly all that a sweep meets, so its iface name need not be read
		case !i.isOwn(id):
			continue
		case i.hasOwnIface(id) && !i.hasConnection(id) && i.halfEnded(ctx, id):
			stillOrphaned = always
		case i.isUnset(id, "targetname") && !i.creatorIsDead(id):
			// No event says when that process exits, so the error makes the sweep try again.
			err = errors.Join(err, fmt.Errorf("a process of the iscsid that began session %d is still running", id))
			continue
		case !stillOrphaned():
			continue
		}
		failure := i.removeOrphan(ctx, id, stillOrphaned)
		if failure == nil {
			removed = append(removed, id)
		}
		err = errors.Join(err, failure)
	}
	return removed, err
}

// ForeignOrphans implements driver.Inventory.
func (i *Initiator) ForeignOrphans() (orphans []host.Session, _ error) {
	_, pending, err := i.list("")
	slices.Sort(pending)
	for _, id := range pending {
		if !i.isOwn(id) && i.abandoned(id) {
			session, _ := i.describe(id)
			orphans = append(orphans, session)
		}
	}
	return orphans, err
}

// RemoveForeignOrphan implements driver.Inventory.
func (i *Initiator) RemoveForeignOrphan(ctx context.Context, id int) error {
	return i.removeOrphan(ctx, id, func() bool { return i.abandoned(id) })
}

func (i *Initiator) sessionIDs() (ids []int) {
	names, _ := sysfs.List(i.sys, "class/iscsi_session") // list reports a failure
	for _, name := range names {
		id, ok := sysfs.Numbered(name, "session")
		if ok {
			ids = append(ids, id)
		}
	}
	return ids
}

func (i *Initiator) hasOwnIface(id int) bool {
	return host.OwnIface(sysfs.Text(sysfs.SessionDir(i.sys, id), "ifacename"))
}

func (i *Initiator) isOwn(id int) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Contains(i.leftByLogins, id) || i.hasOwnIface(id)
}

// noteFailedLogin remembers the sessions that a login to the target may have left. earlier were unfinished before it began.
func (i *Initiator) noteFailedLogin(target string, earlier []int, failure error) {
	_, pending, _ := i.list("")
	i.mu.Lock()
	defer i.mu.Unlock()
	i.leftByLogins = slices.DeleteFunc(i.leftByLogins, i.gone)
	for _, id := range pending {
		named := sysfs.Text(sysfs.SessionDir(i.sys, id), "targetname")
		fits := named == "" || volume.SameTarget(named, target)
		// While iscsid works, an unfinished session is someone else's login that is still under way. A dead iscsid
		// can look alive, since its child that recovers old sessions keeps its netlink socket open.
		iscsidFailed := errors.Is(failure, errSilentDaemon) || i.creatorIsDead(id)
		mayBeFromThisLogin := fits && i.software(id) && !slices.Contains(earlier, id)
		if mayBeFromThisLogin && iscsidFailed {
			i.leftByLogins = append(i.leftByLogins, id)
		}
	}
}

func always() bool { return true }

func (i *Initiator) gone(id int) bool { return sysfs.Inode(sysfs.SessionDir(i.sys, id)) == 0 }

func (i *Initiator) hasConnection(id int) bool { return sysfs.Inode(i.connectionDir(id)) != 0 }

// software leaves out adapters, whose firmware may own a session.
func (i *Initiator) software(id int) bool { return i.driverOf(id) == "iscsi_tcp" }

func (i *Initiator) isUnset(id int, attribute string) bool {
	value, err := sysfs.Bytes(sysfs.SessionDir(i.sys, id), attribute)
	return err == nil && strings.TrimSpace(string(value)) == "(null)"
}

// abandoned reports whether a session's creator died before it had said all that a login takes.
func (i *Initiator) abandoned(id int) bool {
	// iscsid sets the target first, and the initiator last. A new one takes up any session that has a target,
	// and guesses the rest. The attributes are read last, since a live iscsid may still set them.
	return i.creatorIsDead(id) && (i.isUnset(id, "targetname") || (i.noIscsid() && i.isUnset(id, "initiatorname")))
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
		err := i.tellKernel(request, event)
		if err != nil {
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
