package iscsi

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// reachLimit leaves room for one lost SYN, which is sent again after a second.
const reachLimit = 3 * time.Second

// Resolve implements driver.Initiator.
func (i *Initiator) Resolve(ctx context.Context, name string) ([]netip.Addr, error) {
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	if err != nil {
		var lookup *net.DNSError
		if errors.As(err, &lookup) && ctx.Err() == nil {
			// Without the name, which the caller adds.
			err = errors.New(sysfs.Tidy(lookup.Err))
			if lookup.IsNotFound {
				err = host.ErrUnknownName
			}
		}
		return nil, volume.Errorf(volume.Unreachable, "cannot look the name up: %w", err)
	}
	for n, addr := range addrs {
		addrs[n] = addr.Unmap()
	}
	return volume.Unique(addrs), nil
}

// Reach implements driver.Initiator.
func (i *Initiator) Reach(ctx context.Context, address netip.AddrPort, name string) error {
	iface, err := i.iface(name)
	if err != nil {
		// It was there at the attach, so it may well come back.
		return volume.Errorf(volume.Unreachable, "%w", err)
	}
	if iface[keyTransport] != "tcp" {
		return nil // an adapter with a network stack of its own
	}
	conn, err := i.dial(ctx, address, iface)
	var errno syscall.Errno
	switch {
	case err == nil:
		_ = conn.Close()
		return nil
	case ctx.Err() != nil:
		return volume.Errorf(volume.Unreachable, "no answer yet: %w", ctx.Err())
	case errors.Is(err, unix.ECONNREFUSED):
		return volume.Errorf(volume.Unreachable, "%w; check the port, and that the target is running", host.ErrRefused)
	case errors.As(err, &errno):
		return volume.Errorf(volume.Unreachable, "%w; check the address and the network", errno)
	}
	return volume.Errorf(volume.Unreachable, "no answer in %v; check the address, the network and any firewall", reachLimit)
}

// dial connects by the way that iscsid would take.
func (i *Initiator) dial(ctx context.Context, address netip.AddrPort, iface settings) (net.Conn, error) {
	dialer := net.Dialer{Timeout: reachLimit}
	if device := i.netDevice(iface); device != "" {
		dialer.Control = func(_, _ string, raw syscall.RawConn) error {
			var bindErr error
			err := raw.Control(func(fd uintptr) { bindErr = unix.BindToDevice(int(fd), device) })
			return errors.Join(err, bindErr)
		}
	}
	return dialer.DialContext(ctx, "tcp", address.String())
}

func (i *Initiator) netDevice(iface settings) string {
	if mac := iface["iface.hwaddress"]; mac != "" && iface[keyNetDevice] == "" {
		names, _ := sysfs.List(i.sys, "class/net")
		for _, name := range names {
			if strings.EqualFold(sysfs.Text(i.sys, "class/net", name, "address"), mac) {
				return name
			}
		}
	}
	return iface[keyNetDevice]
}

// The class and detail of a login response (RFC 7143, section 11.13.5).
const (
	statusAccepted       = 0x0000
	statusAuthentication = 0x0201
	statusForbidden      = 0x0202
	statusNotFound       = 0x0203
	statusRemoved        = 0x0204
)

// knock sends the first request of a login and hangs up on the answer, which says whether
// the target exists. It does not ask to leave the security stage, so it can neither make a
// session nor displace one.
func (i *Initiator) knock(ctx context.Context, login host.Login, iface settings) (status uint16, err error) {
	if iface[keyTransport] != "tcp" || iface[keyInitiator] == "" {
		return 0, errors.ErrUnsupported
	}
	ctx, cancel := context.WithTimeout(ctx, 2*reachLimit)
	defer cancel()
	conn, err := i.dial(ctx, login.Address, iface)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	const (
		headerSize    = 48
		loginRequest  = 0x43 // for immediate delivery
		loginResponse = 0x23
		randomISID    = 0x80
	)
	keys := fmt.Sprintf("InitiatorName=%s\x00TargetName=%s\x00SessionType=Normal\x00AuthMethod=CHAP,None\x00",
		iface[keyInitiator], login.Target)
	pdu := make([]byte, headerSize+(len(keys)+3)&^3)
	pdu[0], pdu[8] = loginRequest, randomISID
	binary.BigEndian.PutUint32(pdu[4:], uint32(len(keys)))
	_, _ = rand.Read(pdu[9:12]) // never fails
	copy(pdu[headerSize:], keys)
	if _, err := conn.Write(pdu); err != nil {
		return 0, err
	}
	if _, err := io.ReadFull(conn, pdu[:headerSize]); err != nil {
		return 0, err
	}
	if pdu[0]&0x3f != loginResponse {
		return 0, errors.New("not a login response")
	}
	return binary.BigEndian.Uint16(pdu[36:]), nil
}
