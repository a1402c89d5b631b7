package linux

import (
	"context"
	"os"
	"strconv"
	"time"

	"github.com/godbus/dbus/v5"
)

// ShuttingDown implements host.Host. It asks over systemd's private socket, since the bus
// may have stopped already.
func (*Host) ShuttingDown(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	state, err := systemState(ctx, "/run/systemd/private")
	return err == nil && state == "stopping"
}

// systemState does without go-systemd (22.7), which leaks a goroutine if the context ends while it connects.
func systemState(ctx context.Context, socket string) (state string, err error) {
	conn, err := dbus.Dial("unix:path="+dbus.EscapeBusAddressValue(socket), dbus.WithContext(ctx))
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	if err := conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Getuid()))}); err != nil {
		return "", err
	}
	err = conn.Object("org.freedesktop.systemd1", "/org/freedesktop/systemd1").
		CallWithContext(ctx, "org.freedesktop.DBus.Properties.Get", 0, "org.freedesktop.systemd1.Manager", "SystemState").Store(&state)
	return state, err
}
