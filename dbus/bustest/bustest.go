// Package bustest gives a test a bus of its own in place of the system bus.
package bustest

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"
)

// patience is far more than anything takes on a loaded machine. Only a failing test waits for it.
const patience = 30 * time.Second

const config = `<busconfig>
  <listen>unix:tmpdir=/nonexistent</listen>
  <auth>EXTERNAL</auth>
  <policy context="default">
    <allow own="*"/>
    <allow send_destination="*"/>
    <allow receive_sender="*"/>
  </policy>
</busconfig>`

// Bus is a private dbus-daemon.
type Bus struct {
	t       *testing.T
	dir     string
	address string
	daemon  *exec.Cmd // nil while stopped
}

// New starts a bus, which is the system bus of this process until the test ends.
func New(t *testing.T) *Bus {
	t.Helper()
	b := &Bus{t: t, dir: t.TempDir()}
	b.address = "unix:path=" + dbus.EscapeBusAddressValue(filepath.Join(b.dir, "bus"))
	if err := os.WriteFile(filepath.Join(b.dir, "bus.conf"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("DBUS_SYSTEM_BUS_ADDRESS", b.address)
	t.Cleanup(b.Stop)
	b.Start()
	return b
}

// Start starts a stopped bus at its old address, and returns once it listens.
func (b *Bus) Start() {
	b.t.Helper()
	daemon := exec.Command("dbus-daemon", "--nofork", "--nosyslog", "--print-address",
		"--config-file", filepath.Join(b.dir, "bus.conf"), "--address", b.address)
	daemon.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	daemon.Stderr = b.t.Output()
	out, err := daemon.StdoutPipe()
	if err == nil {
		err = daemon.Start()
	}
	if err == nil {
		b.daemon = daemon
		_, err = bufio.NewReader(out).ReadString('\n')
	}
	if err != nil {
		b.t.Fatalf("cannot start dbus-daemon: %v", err)
	}
}

// Stop kills the bus.
func (b *Bus) Stop() {
	if b.daemon != nil {
		_ = b.daemon.Process.Kill()
		_ = b.daemon.Wait()
		b.daemon = nil
	}
}

// Connect returns a connection that keeps signals in order and closes with the test.
func (b *Bus) Connect() *dbus.Conn {
	b.t.Helper()
	conn, err := dbus.Connect(b.address, dbus.WithSignalHandler(dbus.NewSequentialSignalHandler()))
	if err != nil {
		b.t.Fatal(err)
	}
	b.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// AwaitName returns once name has an owner.
func (b *Bus) AwaitName(name string) {
	b.t.Helper()
	conn := b.Connect()
	defer conn.Close()
	signals := make(chan *dbus.Signal)
	conn.Signal(signals)
	if err := conn.AddMatchSignal(dbus.WithMatchMember("NameOwnerChanged"), dbus.WithMatchArg(0, name)); err != nil {
		b.t.Fatal(err)
	}
	for conn.BusObject().Call("org.freedesktop.DBus.GetNameOwner", 0, name).Err != nil {
		Receive(b.t, signals)
	}
}

// Serve starts a service and returns once it is ready. The service ends with stop, or with the test.
func Serve(t *testing.T, run func(ctx context.Context, ready func()) error) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	ready, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		if err := run(ctx, func() { close(ready) }); err != nil {
			t.Errorf("the service ended with %v", err)
		}
	}()
	stop = func() {
		cancel()
		Receive(t, done)
	}
	t.Cleanup(stop)
	Receive(t, ready)
	return stop
}

// Receive returns the next value from a channel, and fails the test if none comes.
func Receive[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		t.Fatalf("nothing came within %v", patience)
		panic("unreachable")
	}
}
