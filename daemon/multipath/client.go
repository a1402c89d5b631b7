package multipath

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	// commandLimit covers a reconfigure of many maps, during which nothing else is answered.
	commandLimit = time.Minute
	// briefLimit is for commands that lund can do without.
	briefLimit = 5 * time.Second
	// maxCommands is small because multipathd works on one at a time, and gives up on those
	// that have waited for 4 s.
	maxCommands = 4
	maxReply    = 32 << 20
	sizeBytes   = strconv.IntSize / 8 // each message begins with its length as a C size_t
)

var (
	errAway        = volume.Errorf(volume.HostNotReady, "multipathd is not running; "+volume.StartMultipathd)
	errBlacklisted = errors.New("blacklisted")
	errFail        = refusal("fail")
)

// client talks to multipathd's socket.
type client struct {
	address string
	turns   chan struct{}
}

func newClient(address string) *client {
	return &client{address: address, turns: make(chan struct{}, maxCommands)}
}

// connect also returns the process that listens.
func (c *client) connect(ctx context.Context) (net.Conn, int32, error) {
	conn, err := new(net.Dialer).DialUnix(ctx, "unix", nil, &net.UnixAddr{Name: c.address, Net: "unix"})
	if err != nil {
		return nil, 0, err
	}
	var peer *unix.Ucred
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { peer, _ = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	}
	// Anybody can take an abstract address while it is free.
	if peer == nil || (peer.Uid != 0 && int(peer.Uid) != os.Geteuid()) {
		_ = conn.Close()
		return nil, 0, errAway
	}
	return conn, peer.Pid, nil
}

// running does not wait for a busy multipathd if it can help it.
func (c *client) running(ctx context.Context) bool {
	// A caller that has run out of time must not be told that multipathd is away.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	conn, pid, err := c.connect(ctx)
	if err != nil {
		return errors.Is(err, unix.EAGAIN) // its backlog is full
	}
	defer conn.Close()
	if pid != 1 {
		return true
	}
	// systemd made the socket, and hangs up if the service will not start.
	_, err = exchange(ctx, conn, "show daemon")
	return err == nil || ctx.Err() != nil
}

// daemonStatus is multipathd's answer to "show daemon", which it gives even during a reconfigure.
type daemonStatus struct {
	pid  string
	idle bool
}

func (c *client) status(ctx context.Context) (daemonStatus, error) {
	reply, err := c.ask(ctx, "show daemon")
	if err != nil {
		return daemonStatus{}, err
	}
	words := strings.Fields(reply) // "pid 812 idle"
	if len(words) < 3 {
		return daemonStatus{}, fmt.Errorf("multipathd answered \"show daemon\" with %s", volume.Quote(reply))
	}
	return daemonStatus{pid: words[1], idle: words[2] == "idle"}, nil
}

// ask returns multipathd's answer to a command, which must be safe to repeat.
func (c *client) ask(ctx context.Context, command string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandLimit)
	defer cancel()
	for {
		reply, err := c.once(ctx, command)
		// From 0.9.8 the reason is on a second line.
		late := reply == "timeout" || reply == "fail\ntimeout" || errors.Is(err, unix.EAGAIN)
		switch {
		case err == nil && !late:
			return reply, nil
		case !late && ctx.Err() == nil:
			return "", errAway
		case blocking.Sleep(ctx, 50*time.Millisecond) != nil:
			return "", fmt.Errorf("multipathd did not answer %q: %w", command, ctx.Err())
		}
	}
}

func (c *client) once(ctx context.Context, command string) (string, error) {
	select {
	case c.turns <- struct{}{}:
		defer func() { <-c.turns }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	conn, _, err := c.connect(ctx)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return exchange(ctx, conn, command)
}

// do runs a command that changes one object.
func (c *client) do(ctx context.Context, verb, object string) error {
	if !sysfs.PlainWord(object) {
		return volume.Errorf(volume.Unsupported, "multipathd cannot be given the name %s", volume.Quote(object))
	}
	return c.order(ctx, verb+" "+object)
}

func (c *client) order(ctx context.Context, command string) error {
	switch reply, err := c.ask(ctx, command); {
	case err != nil:
		return err
	case reply == "ok":
		return nil
	case strings.Contains(reply, "blacklisted"):
		return errBlacklisted
	default:
		return fmt.Errorf("multipathd answered %q with %w; see journalctl -u multipathd", command, refusal(reply))
	}
}

// refusal is an answer other than "ok".
type refusal string

func (r refusal) Error() string { return strconv.Quote(sysfs.Tidy(string(r))) }

// Is passes over the reason, which from 0.9.8 is on a second line.
func (r refusal) Is(target error) bool {
	verdict, _, _ := strings.Cut(string(r), "\n")
	return target == refusal(verdict)
}

// try is do for a command whose failure changes nothing about what comes next.
func (c *client) try(ctx context.Context, verb, object string) {
	limit := briefLimit
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/2) // leave time for what comes next
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_ = c.do(ctx, verb, object)
}

func exchange(ctx context.Context, conn net.Conn, command string) (string, error) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := send(conn, command); err != nil {
		return "", err
	}
	return receive(conn)
}

func send(w io.Writer, text string) error {
	var message []byte
	if sizeBytes == 8 {
		message = binary.NativeEndian.AppendUint64(nil, uint64(len(text)+1))
	} else {
		message = binary.NativeEndian.AppendUint32(nil, uint32(len(text)+1))
	}
	_, err := w.Write(append(append(message, text...), 0))
	return err
}

func receive(r io.Reader) (string, error) {
	var header [8]byte
	if _, err := io.ReadFull(r, header[:sizeBytes]); err != nil {
		return "", err
	}
	size := binary.NativeEndian.Uint64(header[:])
	if sizeBytes == 4 {
		size = uint64(binary.NativeEndian.Uint32(header[:]))
	}
	if size > maxReply {
		return "", errors.New("the message is too long")
	}
	text := make([]byte, size)
	if _, err := io.ReadFull(r, text); err != nil {
		return "", err
	}
	return strings.TrimSpace(unix.ByteSliceToString(text)), nil
}
