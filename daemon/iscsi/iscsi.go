// Package iscsi drives open-iscsi: it reads sessions from sysfs and changes them with
// iscsiadm, which it shows a private node database so that the host's gets no node record.
package iscsi

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// Initiator implements driver.Initiator.
type Initiator struct {
	sys string
	// roots are where open-iscsi may keep its database: the first up to 2.1.8, the second
	// from 2.1.9 and on Red Hat. The first always holds its configuration.
	roots    []string
	iscsiadm func(ctx context.Context, sees view, args ...string) (outcome, error)
	slots    blocking.Locks[string] // by portal
	stubs    sync.Mutex             // held while the host's iface files change

	netlinkSockets func() ([]byte, error)
	tellKernel     func(request uint16, event []byte) error
	kernel         blocking.Caller

	mu       sync.Mutex
	known    map[int]host.Session // what never changes, of sessions that have logged in
	listedAt uint64               // the kernel's count of uevents when known was last complete
	// leftByLogins are the unfinished sessions that appeared during logins of this process which failed.
	leftByLogins []int
}

var _ driver.Initiator = (*Initiator)(nil)

// New returns the machine's initiator.
func New() *Initiator {
	roots := []string{"/etc/iscsi", "/var/lib/iscsi"}
	return &Initiator{
		sys:      "/sys",
		roots:    roots,
		slots:    blocking.Locks[string]{Holders: perPortal},
		iscsiadm: sandbox{roots: roots, lockDir: "/run/lock/iscsi", sessions: "/sys/class/iscsi_session"}.run,

		netlinkSockets: readNetlinkSockets,
		tellKernel:     tellKernel,
	}
}

// Sessions implements driver.Initiator.
func (i *Initiator) Sessions(target string) ([]host.Session, error) {
	sessions, _, err := i.list(target)
	for n := range sessions {
		i.refresh(&sessions[n])
	}
	return sessions, err
}

// NoteState has to be called when the state of a session has changed, so that its outages are counted.
func (i *Initiator) NoteState(id int) {
	if sysfs.SessionUp(i.sys, id) {
		return
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	session, ok := i.known[id]
	if ok {
		session.Connection.Outages++
		i.known[id] = session
	}
}

// SessionKeys implements driver.Initiator.
func (i *Initiator) SessionKeys() (keys []host.SessionKey, _ error) {
	sessions, _, err := i.list("")
	for _, session := range sessions {
		keys = append(keys, session.Key())
	}
	return keys, err
}

// PendingLogins implements driver.Initiator.
func (i *Initiator) PendingLogins() (sessions []host.Session) {
	_, pending, _ := i.list("")
	for _, id := range pending {
		session, _ := i.describe(id)
		sessions = append(sessions, session)
	}
	return sessions
}

func (i *Initiator) list(target string) (sessions []host.Session, pending []int, err error) {
	// Every volume's pass comes here, so the usual case makes no system call under the lock.
	uevents := sysfs.Number(i.sys, "kernel/uevent_seqnum")
	i.mu.Lock()
	defer i.mu.Unlock()
	pending, err = i.catchUp(uevents)
	if err != nil {
		return nil, nil, err
	}
	for _, session := range i.known {
		if target == "" || volume.SameTarget(session.Target, target) {
			sessions = append(sessions, session)
		}
	}
	slices.SortFunc(sessions, func(a, b host.Session) int { return a.ID - b.ID })
	return sessions, pending, nil
}

// catchUp brings the known sessions up to date. None comes or goes without a uevent, and uevents is the kernel's count of those.
func (i *Initiator) catchUp(uevents uint64) (pending []int, _ error) {
	if uevents != 0 && uevents == i.listedAt {
		return nil, nil
	}
	names, err := sysfs.List(i.sys, "class/iscsi_session")
	if err != nil {
		return nil, fmt.Errorf("cannot list sessions: %w", err)
	}
	if i.known == nil {
		i.known = map[int]host.Session{}
	}
	i.listedAt = uevents
	present := make(map[int]bool, len(names))
	for _, name := range names {
		id, ok := sysfs.Numbered(name, "session")
		if !ok {
			continue
		}
		present[id] = true
		if _, ok := i.known[id]; ok {
			continue
		}
		if !i.hasLoggedIn(id) {
			pending = append(pending, id)
		} else if session, ok := i.describe(id); ok {
			i.known[id] = session
			continue
		}
		i.listedAt = 0 // the end of a login has no uevent
	}
	maps.DeleteFunc(i.known, func(id int, _ host.Session) bool { return !present[id] })
	return pending, nil
}

// hasLoggedIn tells a first login from a lost connection, which show the same states.
// iscsid (2.1.8) names the target before it logs in, but sets what was negotiated only after.
func (i *Initiator) hasLoggedIn(id int) bool {
	return sysfs.Number(sysfs.SessionDir(i.sys, id), "max_burst_len") != 0 || sysfs.SessionUp(i.sys, id)
}

func (i *Initiator) connectionDir(id int) string { return sysfs.ConnectionDir(i.sys, id) }

func (i *Initiator) describe(id int) (host.Session, bool) {
	dir := sysfs.SessionDir(i.sys, id)
	session := host.Session{
		ID:        id,
		Iface:     sysfs.Text(dir, "ifacename"),
		Initiator: sysfs.Text(dir, "initiatorname"),
	}
	if n, ok := sysfs.SessionHost(i.sys, id); ok {
		hostDir := filepath.Join(i.sys, "class/iscsi_host/host"+strconv.Itoa(n))
		session.NetDevice = sysfs.Text(hostDir, "netdev")
		if session.Initiator == "" { // qla4xxx has one name for the whole adapter
			session.Initiator = sysfs.Text(hostDir, "initiatorname")
		}
	}
	session.HostInitiator = session.Initiator != "" && strings.EqualFold(session.Initiator, i.hostName())
	var ok bool
	session.Portal, ok = i.portal(id, "persistent_")
	if !ok {
		session.Portal, ok = i.portal(id, "") // some adapters show only the peer
	}
	// Read last, so that a session that vanishes half way is not remembered half read.
	session.Target = sysfs.Text(dir, "targetname")
	return session, ok && session.Target != ""
}

func (i *Initiator) portal(id int, prefix string) (volume.Portal, bool) {
	dir, err := sysfs.Open(i.connectionDir(id))
	if err != nil {
		return volume.Portal{}, false
	}
	defer dir.Close()
	address := strings.Trim(dir.Text(prefix+"address"), "[]")
	portal, err := volume.ParsePortal(net.JoinHostPort(address, dir.Text(prefix+"port")))
	return portal, err == nil
}

func (i *Initiator) refresh(session *host.Session) {
	dir, err := sysfs.Open(sysfs.SessionDir(i.sys, session.ID))
	if err != nil {
		return // it is going
	}
	defer dir.Close()
	session.Up = dir.Text("state") == sysfs.LoggedIn
	if session.Up {
		if peer, ok := i.portal(session.ID, ""); ok {
			session.Current = peer.String()
		}
		session.Connection.LocalPort = int(sysfs.Number(i.connectionDir(session.ID), "local_port"))
	}
	text := dir.Text("recovery_tmo")
	if n, _ := strconv.Atoi(text); text == "off" || n < 0 {
		session.RecoveryTimeout = volume.Forever
	} else {
		session.RecoveryTimeout = volume.RideOut(time.Duration(n) * time.Second)
	}
}

// SetRecoveryTimeout implements driver.Initiator.
func (i *Initiator) SetRecoveryTimeout(session host.Session, d volume.RideOut) error {
	value := "off"
	if d != volume.Forever {
		value = seconds(time.Duration(d))
	}
	switch err := sysfs.Write(value, sysfs.SessionDir(i.sys, session.ID), "recovery_tmo"); {
	case err == nil || sysfs.Gone(err):
		return nil
	case errors.Is(err, unix.EBUSY):
		return volume.Errorf(volume.Unreachable, "cannot set how long I/O is held while the session is down")
	default:
		return fmt.Errorf("cannot set how long I/O is held: %w", err)
	}
}

// seconds rounds up, since 0 has a meaning of its own in every timer of open-iscsi.
func seconds(d time.Duration) string {
	return strconv.FormatInt(int64((d+time.Second-1)/time.Second), 10)
}
