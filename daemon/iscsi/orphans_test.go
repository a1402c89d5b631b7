package iscsi

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lund-storage/lund/daemon/host"
)

const (
	// Sockets as /proc/net/netlink lists them. Another protocol's with the creator's port, the kernel's, lund's, and iscsiuio's.
	noIscsid = `sk               Eth Pid        Groups   Rmem     Wmem     Dump  Locks    Drops    Inode
0000000011e11e54 0   700        000405d1 0        0        0     2        0        1
00000000d9925b22 8   0          00000000 0        0        0     2        0        2
000000004f6c03aa 8   50         00000000 0        0        0     2        0        3
00000000b07d1c9e 8   60         00000002 0        0        0     2        0        4
`
	sameIscsid  = noIscsid + "000000007a3e55c1 8 700 00000001 0 0 0 2 0 5\n"
	laterIscsid = noIscsid + "000000007a3e55c1 8 701 00000001 0 0 0 2 0 6\n"

	connection = "class/iscsi_connection/connection5:0"
)

// withSession5 has one software session, made by port 700, and a kernel that does as it is told.
func withSession5(t *testing.T, sockets string, attributes files) *machine {
	m := newMachine(t)
	m.Put(m.addSession(5, target, "192.0.2.1"), files{"creator": "700\n"})
	m.Put("class/iscsi_session/session5", attributes)
	m.Put("class/scsi_host/host5", files{"proc_name": "iscsi_tcp\n"})
	m.Put("class/iscsi_transport/tcp", files{"handle": "18446744072643956736\n"})
	m.Put("net", files{"netlink": sockets})
	stopped := false
	m.tellKernel = func(request uint16, event []byte) error {
		switch {
		case binary.NativeEndian.Uint64(event[8:]) != 18446744072643956736 || binary.NativeEndian.Uint32(event[16:]) != 5:
			t.Errorf("the kernel got %x", event)
		case request == stopConnection:
			stopped = binary.NativeEndian.Uint32(event[32:]) == stopForGood
		case request == destroyConnection && stopped:
			m.Remove(connection)
		case request == destroySession && !m.hasConnection(5):
			m.Remove("class/iscsi_session/session5")
		}
		return nil
	}
	return m
}

func (m *machine) wantRemoved(t *testing.T, want bool) {
	t.Helper()
	removed, err := m.RemoveOrphanedSessions(t.Context())
	if err != nil || slices.Contains(removed, 5) != want || m.gone(5) != want {
		t.Errorf("removed %v, with %v; the session is gone: %v", removed, err, m.gone(5))
	}
}

func TestOnlyALoginThatNobodyCanFinishIsRemoved(t *testing.T) {
	nameless := files{"targetname": "(null)\n", "initiatorname": "(null)\n"}
	halfNamed := files{"initiatorname": "(null)\n"}
	for name, c := range map[string]struct {
		sockets    string
		attributes files
		change     func(*machine)
		removed    bool
	}{
		"no target, no iscsid":          {noIscsid, nameless, nil, true},
		"no target, a later iscsid":     {laterIscsid, nameless, nil, true},
		"no target, its maker lives":    {sameIscsid, nameless, nil, false},
		"no initiator, no iscsid":       {noIscsid, halfNamed, nil, true},
		"no initiator, a later iscsid":  {laterIscsid, halfNamed, nil, false},
		"no initiator, its maker lives": {sameIscsid, halfNamed, nil, false},
		"whole, no iscsid":              {noIscsid, nil, nil, false},
		"no connection yet":             {noIscsid, nameless, func(m *machine) { m.Remove(connection) }, true},
		"the sockets are unknown":       {noIscsid, nameless, func(m *machine) { m.Remove("net/netlink") }, false},
		"the sockets' table is empty":   {"", nameless, nil, false},
		"the sockets are garbled":       {noIscsid + "0000 8 x 0 7\n", nameless, nil, false},
		"a live maker's high port":      {noIscsid + "0000 8 4294963199 0 7\n", nameless, func(m *machine) { m.Put("class/iscsi_session/session5", files{"creator": "-4097\n"}) }, false},
		"made by the kernel":            {noIscsid, nameless, func(m *machine) { m.Put("class/iscsi_session/session5", files{"creator": "-1\n"}) }, false},
		"an adapter's":                  {noIscsid, nameless, func(m *machine) { m.Put("class/scsi_host/host5", files{"proc_name": "qla4xxx\n"}) }, false},
		"it has logged in":              {noIscsid, halfNamed, func(m *machine) { m.Put("class/iscsi_session/session5", files{"max_burst_len": "512\n"}) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			m := withSession5(t, c.sockets, c.attributes)
			m.Put("class/iscsi_session/session5", files{"state": "FREE\n", "max_burst_len": "0\n", "ifacename": "(null)\n"})
			if c.change != nil {
				c.change(m)
			}
			m.wantRemoved(t, false) // nothing shows whose it is
			orphans, err := m.ForeignOrphans()
			if err != nil || (len(orphans) == 1) != c.removed {
				t.Errorf("listed %+v, with %v", orphans, err)
			}
			m.noteFailedLogin(target, nil, errNoSuchTarget)
			m.wantRemoved(t, c.removed)
		})
	}
}

func TestAFailedLoginClaimsOnlyWhatItMayHaveLeft(t *testing.T) {
	halfNamed := files{"initiatorname": "(null)", "ifacename": "(null)", "state": "FREE", "max_burst_len": "0"}
	for name, login := range map[string]func(*machine){
		"one that was there before": func(m *machine) { m.noteFailedLogin(target, []int{5}, errSilentDaemon) },
		"one to another target":     func(m *machine) { m.noteFailedLogin(target+"-other", nil, errSilentDaemon) },
	} {
		t.Run(name, func(t *testing.T) {
			m := withSession5(t, noIscsid, halfNamed)
			login(m)
			m.wantRemoved(t, false)
			err := m.RemoveForeignOrphan(t.Context(), 5)
			if err != nil || !m.gone(5) {
				t.Errorf("the administrator cannot remove it: %v", err)
			}
		})
	}
}

func TestASessionIsRemovedOnceAChildOfItsDeadCreatorHasEnded(t *testing.T) {
	m := withSession5(t, sameIscsid, files{"targetname": "(null)", "ifacename": "(null)", "state": "FREE", "max_burst_len": "0"})
	m.noteFailedLogin(target, nil, errSilentDaemon)

	removed, err := m.RemoveOrphanedSessions(t.Context())
	if removed != nil || err == nil || m.gone(5) {
		t.Errorf("while the child has the socket: removed %v, with %v", removed, err)
	}

	m.Put("net", files{"netlink": laterIscsid})
	m.wantRemoved(t, true)
}

func TestASilentIscsidMakesNoAdaptersSessionLunds(t *testing.T) {
	m := withSession5(t, noIscsid, files{"targetname": "(null)", "ifacename": "(null)", "state": "FREE", "max_burst_len": "0"})
	m.Put("class/scsi_host/host5", files{"proc_name": "qla4xxx\n"})

	m.noteFailedLogin(target, nil, errSilentDaemon)

	m.wantRemoved(t, false)
}

func TestOnlyLundsSessionIsRemovedForHavingNoConnection(t *testing.T) {
	for iface, want := range map[string]bool{"lund": true, "default": false} {
		synctest.Test(t, func(t *testing.T) {
			m := withSession5(t, laterIscsid, files{"ifacename": iface})
			m.wantRemoved(t, false)
			m.Remove(connection)
			m.wantRemoved(t, want)
		})
	}
}

func TestALiveIscsidIsLeftToEndItsSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := withSession5(t, sameIscsid, nil)
		m.Remove(connection)
		m.tellKernel = func(uint16, []byte) error {
			t.Error("lund took iscsid's last step")
			return nil
		}
		m.wantRemoved(t, false) // its maker gets any time
		m.Put("net", files{"netlink": laterIscsid})
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		if removed, err := m.RemoveOrphanedSessions(ended); removed != nil || err != nil {
			t.Errorf("with no time to wait: removed %v, with %v", removed, err)
		}
		time.AfterFunc(10*time.Second, func() { m.Remove("class/iscsi_session/session5") }) // a later one may stall
		if removed, err := m.RemoveOrphanedSessions(t.Context()); removed != nil || err != nil {
			t.Errorf("removed %v, with %v", removed, err)
		}
	})
}

func TestASocketThatAnotherHidByClosingIsNotTakenForGone(t *testing.T) {
	for _, torn := range []int{1, 3, mostReadings} {
		m := withSession5(t, sameIscsid, files{"targetname": "(null)", "state": "FREE", "max_burst_len": "0"})
		readings := 0
		m.netlinkSockets = func() ([]byte, error) {
			readings++
			if readings <= torn {
				return fmt.Appendf(nil, "%s0000 0 900 0 0 0 0 2 0 %d\n", noIscsid, 100+readings), nil
			}
			return []byte(sameIscsid), nil
		}
		if m.creatorIsDead(5) {
			t.Errorf("after %d torn readings, a live maker is taken for dead", torn)
		}
	}
}

func TestSocketsOfLaterProtocolsMayComeAndGo(t *testing.T) {
	m := withSession5(t, noIscsid, nil)
	readings := 0
	m.netlinkSockets = func() ([]byte, error) {
		readings++
		return fmt.Appendf(nil, "%s0000 15 900 2 0 0 0 2 0 %d\n", noIscsid, 100+readings), nil
	}
	if !m.creatorIsDead(5) {
		t.Error("udev's sockets keep lund from seeing that the maker is dead")
	}
}

func TestAnAdaptersSessionIsNotRemovedForHavingNoConnection(t *testing.T) {
	m := withSession5(t, noIscsid, files{"ifacename": "lund"})
	m.Put("class/scsi_host/host5", files{"proc_name": "qla4xxx\n"})
	m.Remove(connection)
	m.wantRemoved(t, false)
}

func TestWithNoIscsidAHalfEndedSessionGoesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, began := withSession5(t, noIscsid, nil), time.Now()
		m.Remove(connection)
		m.wantRemoved(t, true)
		if time.Since(began) > 0 {
			t.Errorf("it took %s", time.Since(began))
		}
	})
}

func TestLogoutEndsASessionThatHasNoConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := withSession5(t, laterIscsid, nil)
		m.Remove(connection)
		m.exit(exitNoSession)
		obey := m.tellKernel
		m.tellKernel = func(uint16, []byte) error { return nil }
		if err := m.Logout(t.Context(), host.Session{ID: 5}); err == nil {
			t.Error("it succeeded, though the kernel kept the session")
		}
		m.tellKernel = obey
		if err := m.Logout(t.Context(), host.Session{ID: 5}); err != nil || !m.gone(5) {
			t.Errorf("got %v; the session is gone: %v", err, m.gone(5))
		}
	})
}

func TestLundFinishesALogoutOnlyIfIscsidDiedInIt(t *testing.T) {
	for name, c := range map[string]struct {
		before, after, state, driver string
		finished                     bool
	}{
		"it dies":             {sameIscsid, noIscsid, "SCANNED", "iscsi_tcp", true},
		"it died earlier":     {noIscsid, noIscsid, "UNBOUND", "iscsi_tcp", true},
		"it is merely absent": {noIscsid, noIscsid, "SCANNED", "iscsi_tcp", false},
		"another has started": {sameIscsid, laterIscsid, "UNBOUND", "iscsi_tcp", false},
		"an adapter's":        {sameIscsid, noIscsid, "UNBOUND", "qla4xxx", false},
	} {
		m := withSession5(t, c.before, files{"target_state": c.state})
		m.Put("class/scsi_host/host5", files{"proc_name": c.driver})
		m.answer = func(context.Context) (outcome, error) {
			m.Put("net", files{"netlink": c.after})
			return outcome{code: exitNotConnected}, nil
		}
		if err := m.Logout(t.Context(), host.Session{ID: 5}); (err == nil) != c.finished || m.gone(5) != c.finished {
			t.Errorf("%s: got %v; the session is gone: %v", name, err, m.gone(5))
		}
	}
}

func (m *machine) startIscsidDuringAnotherRemoval(t *testing.T) {
	go func() {
		_ = m.kernel.Do(t.Context(), "remove", func() error {
			time.Sleep(time.Second)
			m.Put("net", files{"netlink": laterIscsid})
			return nil
		})
	}()
	synctest.Wait()
}

func TestAnOrphanedSessionIsSparedIfIscsidStartsWhileLundWaitsForItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := withSession5(t, noIscsid, files{"initiatorname": "(null)", "state": "FREE", "max_burst_len": "0"})
		m.noteFailedLogin(target, nil, errNoSuchTarget)
		m.startIscsidDuringAnotherRemoval(t)
		if removed, err := m.RemoveOrphanedSessions(t.Context()); removed != nil || err == nil || m.gone(5) {
			t.Errorf("removed %v, with %v", removed, err)
		}
	})
}

func TestALogoutIsLeftToAnIscsidThatStartsWhileLundWaitsForItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := withSession5(t, sameIscsid, nil)
		m.answer = func(context.Context) (outcome, error) {
			m.Put("net", files{"netlink": noIscsid})
			m.startIscsidDuringAnotherRemoval(t)
			return outcome{code: exitNotConnected}, nil
		}
		if err := m.Logout(t.Context(), host.Session{ID: 5}); err == nil || m.gone(5) {
			t.Errorf("got %v; the session is gone: %v", err, m.gone(5))
		}
	})
}
