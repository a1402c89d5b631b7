package iscsi

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/sysfs"
)

// Disconnect implements host.Reservations. A SCSI reset would do it too, but would reach the
// target's other LUNs.
func (i *Initiator) Disconnect(session int) error {
	dir := fmt.Sprintf("%s/class/iscsi_connection/connection%d:0", i.sys, session)
	peer, err := netip.ParseAddr(sysfs.Text(dir, "address"))
	localPort := sysfs.Text(dir, "local_port")
	if err != nil || localPort == "" {
		return errors.New("the kernel does not say which connection is the session's")
	}
	if !peer.Is4() {
		return errors.New("lund can break only IPv4 connections")
	}
	sockets, err := netlink.SocketDiagTCP(unix.AF_INET)
	if err != nil {
		return fmt.Errorf("cannot list connections: %w", err)
	}
	for _, s := range sockets {
		id := s.ID
		if id.Destination.Equal(peer.AsSlice()) && strconv.Itoa(int(id.DestinationPort)) == sysfs.Text(dir, "port") &&
			strconv.Itoa(int(id.SourcePort)) == localPort {
			return netlink.SocketDestroy(&net.TCPAddr{IP: id.Source, Port: int(id.SourcePort)}, &net.TCPAddr{IP: id.Destination, Port: int(id.DestinationPort)})
		}
	}
	return errors.New("the session has no TCP connection on this host")
}
