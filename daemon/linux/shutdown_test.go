package linux

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"
)

// fakeSystemd lets every caller in, and leaves its calls to answer.
func fakeSystemd(t *testing.T, answer func(call *dbus.Message, w io.Writer)) string {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	serve := func(conn net.Conn) {
		defer func() { _ = conn.Close() }()
		r := bufio.NewReader(conn)
		for line, err := r.ReadString('\n'); err == nil && line != "BEGIN\r\n"; line, err = r.ReadString('\n') {
			reply := "REJECTED EXTERNAL"
			if strings.HasPrefix(line, "AUTH EXTERNAL") {
				reply = "OK " + strings.Repeat("0", 32)
			} else if strings.HasPrefix(line, "NEGOTIATE") {
				reply = "AGREE_UNIX_FD"
			}
			_, _ = io.WriteString(conn, reply+"\r\n")
		}
		for call, err := dbus.DecodeMessage(r); err == nil; call, err = dbus.DecodeMessage(r) {
			answer(call, conn)
		}
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serve(conn)
		}
	}()
	return socket
}

func TestTheSystemsStateIsRead(t *testing.T) {
	socket := fakeSystemd(t, func(call *dbus.Message, w io.Writer) {
		state := dbus.MakeVariant("stopping")
		reply := dbus.Message{Type: dbus.TypeMethodReply, Body: []any{state}, Headers: map[dbus.HeaderField]dbus.Variant{
			dbus.FieldReplySerial: dbus.MakeVariant(call.Serial()), dbus.FieldSignature: dbus.MakeVariant(dbus.SignatureOf(state)),
		}}
		_ = reply.EncodeTo(w, binary.LittleEndian)
	})
	if state, err := systemState(t.Context(), socket); state != "stopping" || err != nil {
		t.Errorf("got %q, %v", state, err)
	}
}

func TestGivingUpOnSystemdLeavesNoGoroutine(t *testing.T) {
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	socket := fakeSystemd(t, func(*dbus.Message, io.Writer) { giveUp() })

	if state, err := systemState(ctx, socket); err == nil {
		t.Errorf("got %q", state)
	}

	buffer := make([]byte, 1<<20)
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(time.Millisecond) {
		stacks := string(buffer[:runtime.Stack(buffer, true)])
		if !strings.Contains(stacks, "/dbus") {
			return
		} else if time.Now().After(deadline) {
			t.Fatal(stacks)
		}
	}
}
