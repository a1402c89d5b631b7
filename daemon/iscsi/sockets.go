package iscsi

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// socket is an open netlink socket.
type socket struct {
	protocol     int
	port, groups uint32
	inode        string
}

func readNetlinkSockets() ([]byte, error) { return os.ReadFile("/proc/self/net/netlink") }

// noIscsid goes by the group of the kernel's events, which neither lund's socket nor iscsiuio's joins.
func (i *Initiator) noIscsid() bool {
	return i.noSocket(func(s socket) bool { return s.groups&1 != 0 })
}

// mostReadings is for a host whose sockets never stand still.
const mostReadings = 20

// noSocket reports whether it is certain that no iSCSI netlink socket matches. The kernel prints its table in pieces
// and resumes by row number, so a socket that closes meanwhile hides a later one. Two equal readings rule that out.
func (i *Initiator) noSocket(matches func(socket) bool) bool {
	var earlier []socket
	for n := range mostReadings {
		table, err := i.netlinkSockets()
		sockets, ok := parseSockets(string(table))
		if err != nil || !ok || slices.ContainsFunc(sockets, func(s socket) bool { return s.protocol == unix.NETLINK_ISCSI && matches(s) }) {
			return false
		}
		if n > 0 && slices.Equal(sockets, earlier) {
			return true
		}
		earlier = sockets
	}
	return false
}

// parseSockets leaves out the protocols that are printed after iSCSI's, and so can hide none of its sockets.
func parseSockets(table string) (sockets []socket, ok bool) {
	_, rows, ok := strings.Cut(table, "\n")
	for row := range strings.Lines(rows) {
		f := strings.Fields(row)
		if len(f) < 5 {
			return nil, false
		}
		protocol, badProtocol := strconv.Atoi(f[1])
		port, badPort := strconv.ParseUint(f[2], 10, 32)
		groups, badGroups := strconv.ParseUint(f[3], 16, 32)
		if badProtocol != nil || badPort != nil || badGroups != nil {
			return nil, false
		}
		if protocol <= unix.NETLINK_ISCSI {
			sockets = append(sockets, socket{protocol, uint32(port), uint32(groups), f[len(f)-1]})
		}
	}
	return sockets, ok
}
