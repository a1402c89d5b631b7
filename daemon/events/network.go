package events

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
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

// begin is called once announcements are being kept, since earlier ones may have been missed.
func (n *network) begin() {
	n.running = map[int]bool{}
	for link, flags := range n.links() {
		n.running[link] = isRunning(flags)
	}
	n.notify(host.Event{Kind: host.Lost})
}

// listen handles the kernel's announcements until ctx ends, or one of the subscriptions does, as it would by overflowing.
func (n *network) listen(ctx context.Context) error {
	// The library skips a message that it cannot decode, which might have been about any network.
	onError := func(error) { n.noteNetwork(netip.Prefix{}) }
	links, stopLinks, linkErr := subscribe(func(updates chan<- netlink.LinkUpdate, done <-chan struct{}, force bool) error {
		return netlink.LinkSubscribeWithOptions(updates, done,
			netlink.LinkSubscribeOptions{ErrorCallback: onError, ReceiveBufferSize: receiveBuffer, ReceiveBufferForceSize: force})
	})
	defer stopLinks()
	addresses, stopAddresses, addressErr := subscribe(func(updates chan<- netlink.AddrUpdate, done <-chan struct{}, force bool) error {
		return netlink.AddrSubscribeWithOptions(updates, done,
			netlink.AddrSubscribeOptions{ErrorCallback: onError, ReceiveBufferSize: receiveBuffer, ReceiveBufferForceSize: force})
	})
	defer stopAddresses()
	routes, stopRoutes, routeErr := subscribe(func(updates chan<- netlink.RouteUpdate, done <-chan struct{}, force bool) error {
		return netlink.RouteSubscribeWithOptions(updates, done,
			netlink.RouteSubscribeOptions{ErrorCallback: onError, ReceiveBufferSize: receiveBuffer, ReceiveBufferForceSize: force})
	})
	defer stopRoutes()
	err := cmp.Or(linkErr, addressErr, routeErr)
	if err != nil {
		return fmt.Errorf("cannot subscribe: %w", err)
	}

	n.begin()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case update, open := <-links:
			if !open {
				return errors.New("the subscription to links has ended")
			}
			n.handleLink(update)
		case update, open := <-addresses:
			if !open {
				return errors.New("the subscription to addresses has ended")
			}
			n.handleAddress(update)
		case update, open := <-routes:
			if !open {
				return errors.New("the subscription to routes has ended")
			}
			n.handleRoute(update)
		}
	}
}

// subscribe starts one of the library's subscriptions. stop returns once it has ended, and may also be called after an error.
func subscribe[U any](start func(updates chan<- U, done <-chan struct{}, forceBuffer bool) error) (_ <-chan U, stop func(), _ error) {
	updates, done := make(chan U), make(chan struct{})
	err := start(updates, done, true)
	if errors.Is(err, unix.EPERM) { // forcing the buffer's size needs CAP_NET_ADMIN
		err = start(updates, done, false)
	}
	if err != nil {
		return nil, func() { close(done) }, err
	}
	return updates, func() {
		close(done)
		// The library may be waiting to send, and closes the channel as it ends.
		for open := true; open; {
			_, open = <-updates
		}
	}, nil
}

func (n *network) handleLink(update netlink.LinkUpdate) {
	if update.Family != unix.AF_UNSPEC { // bridges talk about their ports
		return
	}
	link := int(update.Index)
	if update.Header.Type == unix.RTM_DELLINK || !isRunning(update.Flags) {
		delete(n.running, link)
	} else if !n.running[link] {
		n.running[link] = true
		n.note(func() { n.risen[link] = true })
	}
}

func (n *network) handleAddress(update netlink.AddrUpdate) {
	// A tentative address is announced again once it can be used.
	if update.NewAddr && update.Flags&unix.IFA_F_TENTATIVE == 0 {
		n.noteNetwork(toPrefix(&update.LinkAddress))
	}
}

// handleRoute also notes a route that goes, since it may have been hiding a better one.
func (n *network) handleRoute(update netlink.RouteUpdate) {
	route := update.Route
	rejects := route.Type == unix.RTN_UNREACHABLE || route.Type == unix.RTN_BLACKHOLE || route.Type == unix.RTN_PROHIBIT
	unblocked := rejects && update.Type == unix.RTM_DELROUTE
	cached := route.Flags&unix.RTM_F_CLONED != 0
	if !cached && (route.Type == unix.RTN_UNICAST || unblocked) {
		n.noteNetwork(toPrefix(route.Dst))
	}
}

func (n *network) noteNetwork(prefix netip.Prefix) {
	n.note(func() { n.networks[prefix] = true })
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
		storm = storm || len(networks) > stormSize
		if storm || networks[netip.Prefix{}] {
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
	return prefix.Masked()
}
