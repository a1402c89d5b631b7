package iscsi

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

const recordPath = "nodes/" + target + "/192.0.2.1,3260,1/lund"

func wantLines(t *testing.T, text string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains("\n"+text, "\n"+line+"\n") {
			t.Errorf("no %q in:\n%s", line, text)
		}
	}
}

func TestRecordInheritsTuningButNotPolicy(t *testing.T) {
	m := newMachine(t)
	m.Put("etc", files{configFile: `iscsid.startup = /bin/systemctl start iscsid
node.startup = automatic
node.session.scan = auto
node.session.queue_depth = 128
#node.session.cmds_max = 1
node.session.auth.username = inherited
node.session.auth.password = inherited
node.session.auth.password_length = 9
node.session.auth.password_in = inherited`})
	login := plainLogin()
	login.RecoveryTimeout = volume.Forever
	if err := m.Login(t.Context(), login); err != nil {
		t.Fatal(err)
	}
	wantLines(t, m.calls[0].files[recordPath], "node.startup = manual", "node.session.scan = manual",
		"node.session.queue_depth = 128", "node.session.auth.password_in = inherited", "iface.iscsi_ifacename = lund",
		"node.session.timeo.replacement_timeout = -1", "node.conn[0].timeo.login_timeout = 5")

	login.CHAP = volume.CHAP{User: "u", Secret: "s3cret #="}
	if err := m.Login(t.Context(), login); err != nil {
		t.Fatal(err)
	}
	wantLines(t, m.calls[1].files[recordPath], "node.session.auth.password = s3cret #=")
	for _, unwanted := range []string{"inherited", "_length", "cmds_max", "iscsid.startup"} {
		if strings.Contains(fmt.Sprint(m.calls[1].files), unwanted) {
			t.Errorf("the database holds %s", unwanted)
		}
	}
	if strings.Contains(fmt.Sprint(m.calls[1].args), "s3cret") {
		t.Error("the secret is an argument")
	}
}

func TestUnsafeLoginsNeverReachIscsiadm(t *testing.T) {
	for name, spoil := range map[string]func(*host.Login){
		"line break":  func(l *host.Login) { l.CHAP = volume.CHAP{User: "u", Secret: "x\nnode.startup = automatic"} },
		"long secret": func(l *host.Login) { l.CHAP = volume.CHAP{User: "u", Secret: volume.Secret(strings.Repeat("x", 256))} },
		"target":      func(l *host.Login) { l.Target = "../../x" },
		"iface name":  func(l *host.Login) { l.Iface = "../x" },
	} {
		m, login := newMachine(t), plainLogin()
		spoil(&login)
		if err := m.Login(t.Context(), login); volume.KindOf(err) != volume.InvalidArgs || len(m.calls) > 0 {
			t.Errorf("%s: got %v after %d calls", name, err, len(m.calls))
		}
	}
}

func TestExitCodes(t *testing.T) {
	m, login := newMachine(t), plainLogin()
	login.CHAP = volume.CHAP{User: "u", Secret: "s3cret"}
	for code, want := range map[int]volume.Kind{
		4: volume.Unreachable, 8: volume.Unreachable, 11: volume.Unreachable, 24: volume.AuthenticationFailed,
		12: volume.HostNotReady, 18: volume.HostNotReady, 20: volume.HostNotReady, 15: volume.Failed, 7: volume.Failed,
	} {
		m.answer = func(context.Context) (outcome, error) { return outcome{code: code, stderr: "bad\x1b 's3cret'\n"}, nil }
		err := m.Login(t.Context(), login)
		if volume.KindOf(err) != want || strings.ContainsAny(err.Error(), "\x1b\n") || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("exit %d: got %s: %q", code, volume.KindOf(err), err)
		}
	}
	m.exit(exitExists)
	m.addSession(1, target, "192.0.2.1")
	if err := m.Login(t.Context(), login); err != nil {
		t.Errorf("with the session there: %v", err)
	}
}

func TestUnavailableTargetIsUnknownOnlyIfDiscoverySaysSo(t *testing.T) {
	for discovery, want := range map[outcome]volume.Kind{
		{stdout: "192.0.2.1:3260,1 iqn.other\n"}: volume.NoSuchTarget,
		{stdout: "192.0.2.2:3260,1 " + target}:   volume.Unreachable,
		{code: exitAuthentication}:               volume.Unreachable,
	} {
		m := newMachine(t)
		m.answer = func(context.Context) (outcome, error) {
			if len(m.calls) == 1 {
				return outcome{code: exitLogin}, nil
			}
			return discovery, nil
		}
		if err := m.Login(t.Context(), plainLogin()); volume.KindOf(err) != want {
			t.Errorf("%+v: got %v", discovery, err)
		}
	}
}

func TestLoginEndsThoughIscsidNeverAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t)
		m.answer = func(ctx context.Context) (outcome, error) {
			<-ctx.Done()
			return outcome{}, ctx.Err()
		}
		if err := m.Login(t.Context(), plainLogin()); volume.KindOf(err) != volume.HostNotReady {
			t.Errorf("with no session: %v", err)
		}
		m.addSession(1, target, "192.0.2.1")
		if err := m.Login(t.Context(), plainLogin()); err != nil {
			t.Errorf("with a session: %v", err)
		}
	})
}

// listen returns a portal that answers the first request of each login with status.
func listen(t *testing.T, status uint16) (netip.AddrPort, net.Listener) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var group sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		group.Wait()
	})
	group.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			pdu := make([]byte, 48)
			if _, err := io.ReadFull(conn, pdu); err == nil {
				if pdu[1] != 0 {
					t.Errorf("the request asks to go on: flags %#x", pdu[1])
				}
				pdu[0] = 0x23
				binary.BigEndian.PutUint16(pdu[36:], status)
				_, _ = conn.Write(pdu)
				_, _ = io.Copy(io.Discard, conn)
			}
			_ = conn.Close()
		}
	})
	return netip.MustParseAddrPort(listener.Addr().String()), listener
}

func TestFailedMutualCHAPIsToldFromAnUnknownTarget(t *testing.T) {
	for status, want := range map[uint16]struct {
		kind  volume.Kind
		tries int
	}{statusAccepted: {volume.AuthenticationFailed, 1}, statusNotFound: {volume.NoSuchTarget, 2}} {
		m, login := newMachine(t), plainLogin()
		m.exit(exitFatalLogin)
		login.Target = strings.ToUpper(target)
		login.CHAP = volume.CHAP{User: "u", Secret: "s", UserIn: "t", SecretIn: "z"}
		login.Address, _ = listen(t, status)
		if err := m.Login(t.Context(), login); volume.KindOf(err) != want.kind || len(m.calls) != want.tries {
			t.Errorf("status %#x: got %v after %d tries", status, err, len(m.calls))
		}
		if len(m.calls) == 2 && !strings.Contains(fmt.Sprint(m.calls[1].args), target) {
			t.Errorf("the second try is not in lower case: %v", m.calls[1].args)
		}
	}
}

func TestReach(t *testing.T) {
	m := newMachine(t)
	address, listener := listen(t, 0)
	if err := m.Reach(t.Context(), address, ""); err != nil {
		t.Error(err)
	}
	_ = listener.Close()
	if err := m.Reach(t.Context(), address, ""); volume.KindOf(err) != volume.Unreachable || !errors.Is(err, host.ErrRefused) {
		t.Errorf("got %v", err)
	}
	m.Put("etc", files{"ifaces/offload": "iface.transport_name = qla4xxx\n"})
	if err := m.Reach(t.Context(), address, "offload"); err != nil {
		t.Error(err)
	}
}

func TestDiscoverKeepsWhatIsFitForUse(t *testing.T) {
	m, login := newMachine(t), plainLogin()
	login.CHAP = volume.CHAP{User: "u", Secret: "s"}
	m.answer = func(context.Context) (outcome, error) {
		return outcome{stdout: "0.0.0.0:3261,1 iqn.b\n[::]:3261,1 iqn.b\n[2001:db8::1]:3260,2 iqn.a\n" +
			"192.0.2.2:3260,1 ../x\n192.0.2.2:3260,1 iqn.\x1b\n192.0.2.2:0,1 iqn.c\nnoise\n"}, nil
	}
	targets, err := m.Discover(t.Context(), login)
	if got := fmt.Sprint(targets); err != nil || got != "[{iqn.a [[2001:db8::1]:3260]} {iqn.b [192.0.2.1:3261]}]" {
		t.Errorf("got %s, %v", got, err)
	}
	wantLines(t, m.calls[0].files["send_targets/192.0.2.1,3260/st_config"],
		"discovery.sendtargets.address = 192.0.2.1", "discovery.sendtargets.auth.password = s", "discovery.sendtargets.reopen_max = 0")
	m.answer = func(context.Context) (outcome, error) {
		return outcome{code: exitAuthentication, stderr: "iscsiadm: can not connect to iSCSI daemon (111)!"}, nil
	}
	if _, err := m.Discover(t.Context(), login); volume.KindOf(err) != volume.HostNotReady {
		t.Errorf("without iscsid: %v", err)
	}
	m.exit(exitNothingFound)
	if targets, err := m.Discover(t.Context(), login); targets != nil || err != nil {
		t.Errorf("of an empty portal: %v, %v", targets, err)
	}
}

func TestStalledPortalStarvesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &New().slots
		for range perPortal {
			if _, err := s.Lock(t.Context(), "dead"); err != nil {
				t.Fatal(err)
			}
		}
		ctx, cancel := context.WithTimeout(t.Context(), slack)
		defer cancel()
		if _, err := s.Lock(ctx, "live"); err != nil {
			t.Error(err)
		}
		if _, err := s.Lock(ctx, "dead"); err == nil {
			t.Error("there is no bound")
		}
	})
}

func TestMainThreadIsNeverDoomed(t *testing.T) {
	for range 500 {
		onDoomedThread(func() {
			if unix.Gettid() == unix.Getpid() {
				t.Error("ran on the main thread")
			}
		})
	}
}

func TestARefusedNegotiationNamesTheDigestsThatWereOffered(t *testing.T) {
	err := negotiationRefused(settings{"node.conn[0].iscsi.DataDigest": "CRC32C"})
	if volume.KindOf(err) != volume.Unsupported || !strings.Contains(err.Error(), `header digest "None" and the data digest "CRC32C"`) {
		t.Errorf("got %v", err)
	}
}

func TestSessionsPerPortalIsReadAsOpenISCSIReadsIt(t *testing.T) {
	for value, want := range map[string]int{"2": 2, "4\r": 4, "3 # for speed": 3, "0": 1, "-1": 1, "many": 1, "": 1} {
		m := newMachine(t)
		m.Put("etc", files{configFile: "node.session.nr_sessions = " + value + "\n"})
		got := m.SessionsPerPortal()
		if got != want {
			t.Errorf("%q: got %d, want %d", value, got, want)
		}
	}
}
