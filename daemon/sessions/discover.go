package sessions

import (
	"context"
	"net/netip"
	"slices"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// Resolve picks one of a portal's addresses: the current one while it is listed and answers,
// or else the first that answers.
func (p *Pool) Resolve(ctx context.Context, portal volume.Portal, iface string, current netip.AddrPort) (netip.AddrPort, error) {
	if portal.Address().IsValid() {
		return portal.Address(), nil
	}
	addrs, err := p.host.Initiator.Resolve(ctx, portal.Host)
	if err != nil {
		return current, err
	}
	var candidates []netip.AddrPort
	for _, addr := range addrs {
		candidates = append(candidates, netip.AddrPortFrom(addr.Unmap(), portal.Port))
	}
	i := slices.Index(candidates, current)
	if i > 0 {
		candidates[0], candidates[i] = current, candidates[0]
	}
	for _, candidate := range candidates {
		if len(candidates) == 1 || p.host.Initiator.Reach(ctx, candidate, iface) == nil {
			return candidate, nil
		}
	}
	return candidates[0], ctx.Err()
}

// Discover asks one portal for SendTargets.
func (p *Pool) Discover(ctx context.Context, d volume.Discovery, settings volume.Settings) ([]volume.Target, error) {
	address, err := p.Resolve(ctx, settings.Replace(d.Portal), d.Interface, netip.AddrPort{})
	if err != nil {
		return nil, err
	}
	err = p.host.Initiator.Reach(ctx, address, d.Interface)
	if err != nil {
		return nil, err
	}
	return p.host.Initiator.Discover(ctx, host.Login{
		Address: address, Interface: d.Interface, Initiator: d.InitiatorName, CHAP: d.CHAP, Timeout: settings.LoginTimeout,
	})
}
