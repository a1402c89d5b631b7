package units

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/daemon/host"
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

func reply[T any](w io.Writer, call *dbus.Message, value T) {
	message := dbus.Message{Type: dbus.TypeMethodReply, Body: []any{value}, Headers: map[dbus.HeaderField]dbus.Variant{
		dbus.FieldReplySerial: dbus.MakeVariant(call.Serial()),
		dbus.FieldSignature:   dbus.MakeVariant(dbus.SignatureOf(value)),
	}}
	_ = message.EncodeTo(w, binary.LittleEndian)
}

func member(call *dbus.Message) string {
	name, _ := call.Headers[dbus.FieldMember].Value().(string)
	return name
}

func TestStoppingAVolumesUnitWaitsForEachSpellingOfIt(t *testing.T) {
	var mu sync.Mutex
	loaded := []unit{
		{Name: "lund-volume@my-db.service", ActiveState: "active", Path: "/a", JobPath: "/"},
		{Name: `lund-volume@my\x2ddb.service`, ActiveState: "activating", Path: "/b", JobPath: "/"},
		{Name: `lund-volume@\x6dy-db.service`, ActiveState: "failed", Path: "/c", JobPath: "/"},
		{Name: "lund-volume@my-db2.service", ActiveState: "active", Path: "/d", JobPath: "/"},
	}
	var stopped []string
	listings := 0
	const listingsUntilStopped = 3
	socket := fakeSystemd(t, func(call *dbus.Message, w io.Writer) {
		mu.Lock()
		defer mu.Unlock()
		if member(call) == "StopUnit" {
			name, _ := call.Body[0].(string)
			stopped = append(stopped, name)
			loaded[0].JobPath = "/job/7"
			reply(w, call, loaded[0].JobPath)
			return
		}
		listings++
		if listings == listingsUntilStopped {
			loaded[0].JobPath = "/"
		}
		reply(w, call, loaded)
	})

	err := Systemd{socket}.StopVolumeUnit(t.Context(), "my-db")

	mu.Lock()
	defer mu.Unlock()
	if err != nil || !slices.Equal(stopped, []string{loaded[0].Name, loaded[1].Name}) || listings != listingsUntilStopped {
		t.Errorf("stopped %q, and returned %v after %d listings", stopped, err, listings)
	}
}

func TestOnlyAMountUnitCountsAsOne(t *testing.T) {
	requiredBy := map[dbus.ObjectPath][]string{"/db": {"app.service", "srv-db.mount"}, "/wal": {"mount.service"}}
	socket := fakeSystemd(t, func(call *dbus.Message, w io.Writer) {
		if member(call) == "Get" {
			path, _ := call.Headers[dbus.FieldPath].Value().(dbus.ObjectPath)
			reply(w, call, dbus.MakeVariant(requiredBy[path]))
			return
		}
		reply(w, call, []unit{
			{Name: "lund-volume@db.service", Path: "/db", JobPath: "/"},
			{Name: "lund-volume@wal.service", Path: "/wal", JobPath: "/"},
		})
	})
	for volume, want := range map[string]bool{"db": true, "wal": false, "other": false} {
		got, err := Systemd{socket}.MountUnitRequires(t.Context(), volume)
		if got != want || err != nil {
			t.Errorf("%s: got %t, %v", volume, got, err)
		}
	}
}

func TestOnlyConfiguredMountsThatMayBeOnVolumesAreListed(t *testing.T) {
	after := map[dbus.ObjectPath][]string{
		"/fstab": {"dev-lund-db.device"}, "/local": {"local-fs-pre.target"}, "/lvm": {"remote-fs-pre.target"},
		"/transient": {"dev-lund-db.device"}, "/unit": {"lund-volume@db.service"},
	}
	type file struct{ Path, State string }
	socket := fakeSystemd(t, func(call *dbus.Message, w io.Writer) {
		path, _ := call.Headers[dbus.FieldPath].Value().(dbus.ObjectPath)
		switch {
		case member(call) == "ListUnitFilesByPatterns":
			reply(w, call, []file{
				{"/run/fstab.mount", "generated"}, {"/run/local.mount", "generated"}, {"/run/lvm.mount", "generated"},
				{"/run/transient.mount", "transient"}, {"/etc/unit.mount", "disabled"},
			})
		case member(call) == "LoadUnit":
			reply(w, call, dbus.ObjectPath("/"+strings.TrimSuffix(fmt.Sprint(call.Body[0]), ".mount")))
		case call.Body[1] == "After":
			reply(w, call, dbus.MakeVariant(after[path]))
		default:
			reply(w, call, dbus.MakeVariant(string(path)))
		}
	})

	got, err := Systemd{socket}.NetworkMountUnits(t.Context())

	want := []host.MountUnit{{Directory: "/fstab", NamesVolume: true}, {Directory: "/lvm"}, {Directory: "/unit", NamesVolume: true}}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestWithoutSystemdThereIsNoUnitToStop(t *testing.T) {
	err := Systemd{filepath.Join(t.TempDir(), "absent")}.StopVolumeUnit(t.Context(), "db")
	if err != nil {
		t.Error(err)
	}
}

func TestTheSystemsStateIsRead(t *testing.T) {
	socket := fakeSystemd(t, func(call *dbus.Message, w io.Writer) {
		reply(w, call, dbus.MakeVariant("stopping"))
	})
	if state, err := (Systemd{socket}).State(t.Context()); state != "stopping" || err != nil {
		t.Errorf("got %q, %v", state, err)
	}
}

func TestGivingUpOnSystemdLeavesNoGoroutine(t *testing.T) {
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	socket := fakeSystemd(t, func(*dbus.Message, io.Writer) { giveUp() })

	if state, err := (Systemd{socket}).State(ctx); err == nil {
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
