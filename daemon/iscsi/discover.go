package iscsi

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// Discover implements driver.Initiator.
func (i *Initiator) Discover(ctx context.Context, login host.Login) ([]volume.Target, error) {
	release, err := i.slots.Lock(ctx, login.Address.String())
	if err != nil {
		return nil, err
	}
	defer release()
	return i.discover(ctx, login)
}

func (i *Initiator) discover(ctx context.Context, login host.Login) ([]volume.Target, error) {
	const prefix = "discovery.sendtargets."
	login.Iface = "lund"
	iface, err := i.binding(login)
	if err != nil {
		return nil, err
	}
	config, err := i.inherited(prefix)
	if err != nil {
		return nil, err
	}
	limit := seconds(timeout(login))
	config.setCHAP(prefix+"auth.", login.CHAP)
	asked := netip.AddrPortFrom(login.Address.Addr().Unmap(), login.Address.Port())
	maps.Copy(config, settings{
		"discovery.type":                "sendtargets",
		prefix + "address":              asked.Addr().String(),
		prefix + "port":                 strconv.Itoa(int(asked.Port())),
		prefix + "reopen_max":           "0",
		prefix + "timeo.login_timeout":  limit,
		prefix + "timeo.auth_timeout":   limit,
		prefix + "timeo.active_timeout": limit,
	})
	// The settings go in a discovery record, since iscsiadm skips iscsid.conf if iscsid is busy for a second.
	record := fmt.Sprintf("send_targets/%s,%d/st_config", asked.Addr(), asked.Port())
	files, err := i.database(map[string]settings{record: config, "ifaces/" + login.Iface: iface})
	if err != nil {
		return nil, err
	}

	attempt, cancel := context.WithTimeout(ctx, 2*timeout(login)+slack)
	defer cancel()
	result, err := i.iscsiadm(attempt, view{files: files}, "--mode", "discoverydb", "--discover", "--type", "sendtargets",
		"--portal", asked.String(), "--interface", login.Iface, "--op", "nonpersistent")
	switch {
	case err != nil && ctx.Err() == nil && attempt.Err() != nil:
		return nil, volume.Errorf(volume.Unreachable, "the portal did not finish its answer; check that it is an iSCSI target")
	case err != nil:
		return nil, err
	case result.code != 0 && strings.Contains(result.stderr, "can not connect to iSCSI daemon"):
		// iscsiadm asks iscsid for the initiator's name, and reports that failure with another code.
		result.code = exitNoDaemon
	}
	switch result.code {
	case 0:
		return parseTargets(result.stdout, asked), nil
	case exitNothingFound:
		return nil, nil
	case exitPDUTimeout: // with no retries left, 2.1.8 reports every network failure so
		return nil, volume.Errorf(volume.Unreachable, "no iSCSI target answers; check the address, the network and any firewall")
	case exitAuthentication:
		return nil, volume.Errorf(volume.AuthenticationFailed,
			"the portal refused discovery; check the discovery CHAP user and secret, and that it admits this initiator name")
	case exitFatalLogin:
		if config[prefix+"auth.password_in"] != "" {
			return nil, volume.Errorf(volume.AuthenticationFailed,
				"the portal did not prove who it is; check discovery_chap_user_in and discovery_chap_secret_in")
		}
		return nil, errors.New("the discovery login broke down; check that the portal is an iSCSI target that allows discovery")
	}
	return nil, result.failure(config[prefix+"auth.password"], config[prefix+"auth.password_in"])
}

// parseTargets reads lines of "ADDRESS:PORT,TAG NAME". The target chose every word of them,
// so what is not fit for use is dropped.
func parseTargets(output string, asked netip.AddrPort) []volume.Target {
	portals := map[string][]volume.Portal{}
	for line := range strings.Lines(output) {
		address, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		address, _, _ = strings.Cut(address, ",")
		if listed, err := netip.ParseAddrPort(address); err == nil {
			switch addr := listed.Addr().Unmap(); {
			case addr.IsUnspecified(): // a target that listens everywhere may say just that
				address = netip.AddrPortFrom(asked.Addr(), listed.Port()).String()
			case addr.Is6() && addr.IsLinkLocalUnicast(): // its name for the link is not ours
				address = netip.AddrPortFrom(addr.WithZone(asked.Addr().Zone()), listed.Port()).String()
			}
		}
		portal, err := volume.ParsePortal(address)
		if err == nil && volume.CheckISCSIName("target name", name) == nil {
			portals[name] = append(portals[name], portal)
		}
	}
	var targets []volume.Target
	for _, name := range slices.Sorted(maps.Keys(portals)) {
		targets = append(targets, volume.Target{Name: name, Portals: volume.Unique(portals[name])})
	}
	return targets
}
