package events

import (
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lund-storage/lund/daemon/blocking"
	"github.com/lund-storage/lund/daemon/host"
)

const (
	// gathering lets a link, its addresses and its routes arrive as one piece of news.
	gathering = 100 * time.Millisecond
	// Past stormSize changes at once, one event says that anything may have changed.
	stormSize = 32
)

// network reports changes that may have brought a portal within reach.
type network struct {
	notify func(host.Event)
	// links returns the flags of each link, and behind the networks that one leads to.
	links  func() map[int]uint32
	behind func(link int) []netip.Prefix

	running map[int]bool // by link; only the listener touches it
	poke    chan struct{}

	mu       sync.Mutex
	networks map[netip.Prefix]bool
	risen    map[int]bool // links
}

func newNetwork(notify func(host.Event)) *network {
	return &network{
		notify: notify, links: listLinks, behind: networksBehind,
		poke: make(chan struct{}, 1), networks: map[netip.Prefix]bool{}, risen: map[int]bool{},
	}
}

func isRunning(flags uint32) bool {
	const both = unix.IFF_UP | unix.IFF_RUNNING
	return flags&both == both
}

func (n *network) begin() {
	n.running = map[int]bool{}
	for link, flags := range n.links() {
		n.running[link] = isRunning(flags)
	}
	n.notify(host.Event{Kind: host.Lost})
}

func (n *network) handle(data []byte) {
	messages, _ := syscall.ParseNetlinkMessage(data)
	for _, message := range messages {
		switch message.Header.Type {
		case unix.RTM_NEWLINK, unix.RTM_DELLINK:
			n.handleLink(message)
		case unix.RTM_NEWADDR:
			var info unix.IfAddrmsg
			// A tentative address is announced again once it can be used.
			if decode(message, &info) && info.Flags&unix.IFA_F_TENTATIVE == 0 {
				n.note(func() { n.networks[prefixOf(message, unix.IFA_ADDRESS, info.Family, info.Prefixlen)] = true })
			}
		case unix.RTM_NEWROUTE, unix.RTM_DELROUTE:
			var info unix.RtMsg
			if decode(message, &info) && mayOpenAWay(message.Header.Type, info) {
				n.note(func() { n.networks[prefixOf(message, unix.RTA_DST, info.Family, info.Dst_len)] = true })
			}
		}
	}
}

// mayOpenAWay also holds for a route that goes, since it may have been hiding a better one.
func mayOpenAWay(change uint16, route unix.RtMsg) bool {
	barrier := route.Type == unix.RTN_UNREACHABLE || route.Type == unix.RTN_BLACKHOLE || route.Type == unix.RTN_PROHIBIT
	return route.Flags&unix.RTM_F_CLONED == 0 && (route.Type == unix.RTN_UNICAST || barrier && change == unix.RTM_DELROUTE)
}

func (n *network) handleLink(message syscall.NetlinkMessage) {
	var info unix.IfInfomsg
	if !decode(message, &info) || info.Family != unix.AF_UNSPEC { // bridges talk about their ports
		return
	}
	link := int(info.Index)
	if message.Header.Type == unix.RTM_DELLINK || !isRunning(info.Flags) {
		delete(n.running, link)
	} else if !n.running[link] {
		n.running[link] = true
		n.note(func() { n.risen[link] = true })
	}
}

func decode(message syscall.NetlinkMessage, header any) bool {
	_, err := binary.Decode(message.Data, binary.NativeEndian, header)
	return err == nil
}

// prefixOf returns the network in an attribute. A default route has none.
func prefixOf(message syscall.NetlinkMessage, kind uint16, family, bits uint8) netip.Prefix {
	addr := netip.IPv4Unspecified()
	if family == unix.AF_INET6 {
		addr = netip.IPv6Unspecified()
	}
	attributes, err := syscall.ParseNetlinkRouteAttr(&message)
	if err != nil {
		return netip.Prefix{}
	}
	for _, attribute := range attributes {
		if attribute.Attr.Type == kind {
			addr, _ = netip.AddrFromSlice(attribute.Value)
		}
	}
	return netip.PrefixFrom(addr, int(bits)).Masked()
}

func (n *network) note(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.networks)+len(n.risen) <= stormSize {
		change()
	}
	select {
	case n.poke <- struct{}{}:
	default:
	}
}

func (n *network) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-n.poke:
		}
		if blocking.Sleep(ctx, gathering) != nil {
			return
		}
		n.mu.Lock()
		networks, risen := n.networks, n.risen
		n.networks, n.risen = map[netip.Prefix]bool{}, map[int]bool{}
		n.mu.Unlock()

		storm := len(networks)+len(risen) > stormSize
		for link := range risen {
			if !storm {
				for _, prefix := range n.behind(link) {
					networks[prefix] = true
				}
			}
		}
		if storm = storm || len(networks) > stormSize; storm || networks[netip.Prefix{}] {
			networks = map[netip.Prefix]bool{{}: true}
		}
		for prefix := range networks {
			n.notify(host.Event{Kind: host.NetworkChanged, Network: prefix})
		}
		if storm && blocking.Sleep(ctx, time.Second) != nil {
			return
		}
	}
}

// listLinks may miss some, which at worst makes their next message look like news.
func listLinks() map[int]uint32 {
	flags := map[int]uint32{}
	links, _ := netlink.LinkList()
	for _, link := range links {
		flags[link.Attrs().Index] = link.Attrs().RawFlags
	}
	return flags
}

// networksBehind returns the invalid prefix if it cannot tell.
func networksBehind(index int) []netip.Prefix {
	unsure := []netip.Prefix{{}}
	link, err := netlink.LinkByIndex(index)
	if err != nil {
		return nil // gone again
	}
	// Every address brings a route. Policy routing, which storage networks often use, keeps
	// them in other tables.
	routes, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	if err != nil {
		return unsure
	}
	var prefixes []netip.Prefix
	routed := false
	for _, route := range routes {
		through := route.LinkIndex == index
		for _, hop := range route.MultiPath {
			through = through || hop.LinkIndex == index
		}
		if through && route.Type == unix.RTN_UNICAST {
			prefix := toPrefix(route.Dst)
			prefixes = append(prefixes, prefix)
			routed = routed || !prefix.Addr().IsLinkLocalUnicast()
		}
	}
	// A link with no routes may be part of a bond or a bridge that has some. The ends of
	// containers and guests are too, but they come all the time and seldom lead to storage.
	if !routed && link.Type() != "veth" && link.Type() != "tuntap" {
		return unsure
	}
	return prefixes
}

func toPrefix(network *net.IPNet) netip.Prefix {
	if network == nil {
		return netip.Prefix{}
	}
	prefix, _ := netip.ParsePrefix(network.String())
	return prefix
}
