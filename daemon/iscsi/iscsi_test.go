package iscsi

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/sysfs/sysfstest"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	target   = "iqn.2026-01.org.example:db"
	hostName = "iqn.2026-01.org.example:host"
)

type files = sysfstest.Files

// machine is an initiator on a temporary tree, whose iscsiadm is the test's.
type machine struct {
	*Initiator
	sysfstest.Tree
	answer func(ctx context.Context) (outcome, error)
	calls  []call
}

type call struct {
	view
	args []string
}

func newMachine(t *testing.T) *machine {
	m := &machine{Tree: sysfstest.New(t)}
	m.exit(0)
	m.Put("etc", files{nameFile: "## comment\nInitiatorName=" + hostName + "\n"})
	m.Initiator = &Initiator{sys: m.Root, roots: []string{m.Path("etc"), m.Path("var")}}
	m.netlinkSockets = func() ([]byte, error) { return os.ReadFile(m.Path("net/netlink")) }
	m.iscsiadm = func(ctx context.Context, sees view, args ...string) (outcome, error) {
		m.calls = append(m.calls, call{sees, args})
		return m.answer(ctx)
	}
	return m
}

func (m *machine) exit(code int) {
	m.answer = func(context.Context) (outcome, error) { return outcome{code: code}, nil }
}

func (m *machine) addSession(id int, target, address string) string {
	m.Put(fmt.Sprintf("class/iscsi_connection/connection%d:0", id), files{
		"persistent_address": address, "persistent_port": "3260", "address": "192.0.2.99", "port": "3261",
	})
	m.Put(fmt.Sprint("class/iscsi_host/host", id), files{"netdev": "(null)\n"})
	dir, _ := m.Session(id, target)
	m.Put(dir, files{"initiatorname": hostName})
	return dir
}

func plainLogin() host.Login {
	return host.Login{Target: target, Address: netip.MustParseAddrPort("192.0.2.1:3260"), Iface: "lund", Timeout: 5 * time.Second}
}

func TestSessionsGoByThePortalThatWasAskedFor(t *testing.T) {
	m := newMachine(t)
	dir := m.addSession(1, target, "2001:0db8:0000:0000:0000:0000:0000:0001")
	m.addSession(10, target+"2", "192.0.2.1")
	want := host.Session{
		ID: 1, Target: target, Portal: volume.Portal{Host: "2001:db8::1", Port: 3260}, Current: "192.0.2.99:3261",
		Iface: "lund", Initiator: hostName, HostInitiator: true, Up: true, RecoveryTimeout: volume.RideOut(2 * time.Minute),
	}
	check := func(want ...host.Session) {
		t.Helper()
		if got, err := m.Sessions("IQN.2026-01.org.example:DB"); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v\nwant %+v", got, err, want)
		}
	}
	check(want)

	m.Put(dir, files{"state": "FREE", "recovery_tmo": "off"})
	want.Up, want.Current, want.RecoveryTimeout = false, "", volume.Forever
	check(want)

	m.Remove("class/iscsi_session/session1")
	check()
}

func TestSessionsAreListedAgainOnlyAfterAUevent(t *testing.T) {
	m := newMachine(t)
	check := func(uevents string, want int) {
		t.Helper()
		m.Put("kernel", files{"uevent_seqnum": uevents})
		if got, err := m.Sessions(""); err != nil || len(got) != want {
			t.Errorf("after %s uevents: got %+v, %v", uevents, got, err)
		}
	}
	m.addSession(1, target, "192.0.2.1")
	check("7", 1)
	m.addSession(2, target, "192.0.2.2")
	check("7", 1)
	check("8", 2)
	m.Remove("class/iscsi_session/session1")
	check("9", 1)
}

func TestAnOutageStillShowsWhenTheSessionIsBack(t *testing.T) {
	m := newMachine(t)
	dir := m.addSession(1, target, "192.0.2.1")
	outagesAfter := func(states ...string) int {
		for _, state := range states {
			m.Put(dir, files{"state": state})
			m.NoteState(1)
		}
		sessions, err := m.Sessions(target)
		if err != nil || len(sessions) != 1 {
			t.Fatal(sessions, err)
		}
		return sessions[0].Connection.Outages
	}

	got := []int{outagesAfter(), outagesAfter(sysfs.LoggedIn), outagesAfter("FAILED", sysfs.LoggedIn)}

	if want := []int{0, 0, 1}; !reflect.DeepEqual(got, want) {
		t.Errorf("the outages are %v, want %v", got, want)
	}
}

func TestAReconnectionShowsAlthoughTheSessionWasNeverSeenDown(t *testing.T) {
	m := newMachine(t)
	m.addSession(1, target, "192.0.2.1")
	for _, port := range []int{40000, 40002} {
		m.Put("class/iscsi_connection/connection1:0", files{"local_port": fmt.Sprintln(port)})

		sessions, err := m.Sessions(target)

		if err != nil || sessions[0].Connection != (host.Connection{LocalPort: port}) {
			t.Errorf("got %+v, %v; want the local port %d", sessions, err, port)
		}
	}
}

func TestFirstLoginIsNotASession(t *testing.T) {
	m := newMachine(t)
	m.Put("kernel", files{"uevent_seqnum": "7"}) // the end of a login adds none
	dir := m.addSession(1, target, "192.0.2.1")
	m.Put(dir, files{"state": "FREE", "max_burst_len": "0"})
	if got, _ := m.Sessions(""); len(got) != 0 || len(m.PendingLogins()) != 1 || m.PendingLogins()[0].Target != target {
		t.Errorf("got %+v, pending %v", got, m.PendingLogins())
	}
	m.Put(dir, files{"max_burst_len": "512"})
	if got, _ := m.Sessions(""); len(got) != 1 || m.PendingLogins() != nil {
		t.Errorf("got %+v, pending %v", got, m.PendingLogins())
	}
}

func TestTheRecoveryTimeoutNeverRoundsToZero(t *testing.T) {
	m := newMachine(t)
	dir := m.addSession(1, target, "192.0.2.1")
	for d, want := range map[volume.RideOut]string{0: "0", volume.RideOut(time.Millisecond): "1", volume.Forever: "off"} {
		err := m.SetRecoveryTimeout(host.Session{ID: 1}, d)
		if got := sysfs.Text(m.Root, dir, "recovery_tmo"); err != nil || got != want {
			t.Errorf("%v: got %q, %v", d, got, err)
		}
	}
}

func TestInterfaces(t *testing.T) {
	m := newMachine(t)
	m.Put("", files{
		"class/net/eth1/ifindex": "3",
		"var/ifaces/san":         "iface.iscsi_ifacename = san\niface.transport_name = cxgb4i\niface.net_ifacename = <empty>\n",
	})
	for name, want := range map[string]settings{
		"default": {keyTransport: "tcp"},
		"eth1":    {keyTransport: "tcp", keyNetDevice: "eth1"},
		"san":     {keyTransport: "cxgb4i", "iface.iscsi_ifacename": "san"},
		"eth2":    nil, "../" + nameFile: nil, "../ifaces/san": nil,
	} {
		got, err := m.iface(name)
		if !reflect.DeepEqual(got, want) || (want == nil) != (volume.KindOf(err) == volume.InvalidArgs) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestLogoutBelievesTheKernel(t *testing.T) {
	m := newMachine(t)
	session := host.Session{ID: 1, Iface: "lund"}
	if err := m.Logout(t.Context(), session); err != nil || len(m.calls) != 0 {
		t.Errorf("of no session: %v, after %d calls", err, len(m.calls))
	}
	m.addSession(1, target, "192.0.2.1")
	m.Put("class/scsi_host/host1", files{"proc_name": "iscsi_tcp\n"})
	for code, want := range map[int]volume.Kind{
		exitBusy: volume.Busy, exitNotConnected: volume.Unreachable, exitNoSession: volume.HostNotReady, exitNothingFound: volume.Failed,
	} {
		m.exit(code)
		if err := m.Logout(t.Context(), session); volume.KindOf(err) != want {
			t.Errorf("exit %d: got %v", code, err)
		}
	}
	wantLines(t, m.calls[0].files["ifaces/lund"], "iface.iscsi_ifacename = lund", "iface.transport_name = tcp")
	if got := m.calls[0].session; got != session.ID {
		t.Errorf("iscsiadm was shown session %d", got)
	}
	m.answer = func(context.Context) (outcome, error) {
		m.Remove("class/iscsi_session/session1")
		return outcome{code: 2}, nil
	}
	if err := m.Logout(t.Context(), session); err != nil {
		t.Error(err)
	}
}
