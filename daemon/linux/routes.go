package linux

import (
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/lund-storage/lund/daemon/volume"
)

// NetworksThrough is the Routes of a drains.Network. It returns those of the device's own subnets, and of the addresses, that are routed through it.
func NetworksThrough(device string, addresses []netip.Addr) ([]netip.Prefix, error) {
	link, err := net.InterfaceByName(device)
	if err != nil {
		return nil, volume.Errorf(volume.InvalidArgs, "there is no network device %s", volume.Quote(device))
	}
	own, err := link.Addrs()
	if err != nil {
		return nil, err
	}
	isThrough := func(address netip.Addr) bool {
		routes, _ := netlink.RouteGet(address.AsSlice()) // it fails if there is none
		return len(routes) > 0 && routes[0].LinkIndex == link.Index
	}
	var networks []netip.Prefix
	for _, address := range own {
		subnet, err := netip.ParsePrefix(address.String())
		if err != nil || subnet.Addr().IsLinkLocalUnicast() {
			continue
		}
		// Two devices may be on one subnet, and only one of them has its route.
		neighbour := subnet.Masked().Addr().Next()
		if neighbour == subnet.Addr() {
			neighbour = neighbour.Next()
		}
		if isThrough(neighbour) {
			networks = append(networks, subnet.Masked())
		}
	}
	for _, address := range addresses {
		isListed := slices.ContainsFunc(networks, func(network netip.Prefix) bool { return network.Contains(address) })
		if !isListed && (address.Zone() == device || isThrough(address)) {
			networks = append(networks, netip.PrefixFrom(address, address.BitLen()))
		}
	}
	return networks, nil
}
