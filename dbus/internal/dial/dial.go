// Package dial connects to a bus over a socket of our own, for two things that godbus's
// dialer (v5.2.4) cannot do: give up on a frozen bus, and decline file descriptors, which
// any sender could attach to a message and nobody would close.
package dial

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"
)

// The system bus is socket-activated, so connecting succeeds even while nothing answers.
const handshakeTimeout = 10 * time.Second

// Conn is a connection to a bus.
type Conn struct {
	*dbus.Conn
	socket net.Conn
}

// Close ends the connection. The socket goes first, since godbus waits for blocked writers.
func (c *Conn) Close() {
	_ = c.socket.Close()
	_ = c.Conn.Close()
}

// SystemAddress returns the address of the system bus.
func SystemAddress() string {
	if address := os.Getenv("DBUS_SYSTEM_BUS_ADDRESS"); address != "" {
		return address
	}
	return "unix:path=/run/dbus/system_bus_socket"
}

// Bus connects to the bus at address. ctx limits the attempt, not the connection.
func Bus(ctx context.Context, address string, options ...dbus.ConnOption) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	socket, err := open(ctx, address)
	if err != nil {
		return nil, err
	}
	keep := context.AfterFunc(ctx, func() { _ = socket.Close() })
	inner, err := dbus.NewConn(socket, options...)
	if err != nil {
		return nil, err
	}
	conn := &Conn{inner, socket}
	err = conn.Auth(nil)
	if err == nil {
		err = conn.Hello()
	}
	if !keep() {
		err = ctx.Err()
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("no greeting from %s: %w", address, err)
	}
	return conn, nil
}

// open tries each Unix socket that address lists.
func open(ctx context.Context, address string) (net.Conn, error) {
	failure := errors.New("the bus address names no Unix socket: " + address)
	for alternative := range strings.SplitSeq(address, ";") {
		keys, ok := strings.CutPrefix(alternative, "unix:")
		if !ok {
			continue
		}
		for pair := range strings.SplitSeq(keys, ",") {
			key, value, _ := strings.Cut(pair, "=")
			path, err := dbus.UnescapeBusAddressValue(value)
			if err != nil || (key != "path" && key != "abstract") {
				continue
			}
			if key == "abstract" {
				path = "@" + path
			}
			socket, err := new(net.Dialer).DialContext(ctx, "unix", path)
			if err == nil {
				return socket, nil
			}
			failure = err
		}
	}
	return nil, failure
}
