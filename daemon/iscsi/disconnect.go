package iscsi

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/sysfs"
)

// Disconnect implements driver.Reservations. A SCSI reset would do it too, but would reach the
// target's other LUNs.
func (i *Initiator) Disconnect(session int) error {
	dir := i.connectionDir(session)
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
	port := sysfs.Text(dir, "port")
	sockets = slices.DeleteFunc(sockets, func(s *netlink.Socket) bool {
		id := s.ID
		return s.State != netlink.TCP_ESTABLISHED || !id.Destination.Equal(peer.AsSlice()) ||
			strconv.Itoa(int(id.DestinationPort)) != port || strconv.Itoa(int(id.SourcePort)) != localPort
	})
	if len(sockets) != 1 {
		return fmt.Errorf("%d TCP connections on this host match the session's", len(sockets))
	}
	if err := destroy(sockets[0].ID); err != nil {
		return fmt.Errorf("the kernel will not break the connection: %w", err)
	}
	return nil
}

// destroy is netlink.SocketDestroy (1.3.1) with the whole id. That leaves the interface out, and so misses a bound socket.
func destroy(id netlink.SocketID) error {
	message := []byte{unix.AF_INET, unix.IPPROTO_TCP, 0, 0, 0, 0, 0, 0} // struct inet_diag_req_v2
	message = binary.BigEndian.AppendUint16(message, id.SourcePort)
	message = binary.BigEndian.AppendUint16(message, id.DestinationPort)
	for _, address := range []net.IP{id.Source, id.Destination} {
		var field [net.IPv6len]byte
		copy(field[:], address.To4())
		message = append(message, field[:]...)
	}
	for _, word := range []uint32{id.Interface, id.Cookie[0], id.Cookie[1]} {
		message = binary.NativeEndian.AppendUint32(message, word)
	}
	request := nl.NewNetlinkRequest(nl.SOCK_DESTROY, unix.NLM_F_ACK)
	request.AddRawData(message)
	_, err := request.Execute(unix.NETLINK_INET_DIAG, 0)
	return err
}
