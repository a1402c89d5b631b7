package engine

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// label names the sessions that log in this way. Volumes share a session only if they agree
// on it all, so a wrong secret cannot ride on a neighbour's login, and new credentials are new
// routes, which come up before the old ones go. Anyone can read the name, hence the key.
// Visits keep to sessions of their own, which they may disturb. So do exclusive volumes, which log
// in beside a foreign session, and would draw away the routes that have borrowed that.
func label(key []byte, iface string, rec records.Record) string {
	spec := rec.Spec
	if !spec.Exclusive && iface == "" && spec.InitiatorName == "" && spec.CHAP == (volume.CHAP{}) {
		return host.PlainLabel
	}
	mac := hmac.New(sha256.New, key)
	chap := spec.CHAP
	_, _ = fmt.Fprintf(mac, "%q", []string{iface, spec.InitiatorName, chap.User, string(chap.Secret), chap.UserIn, string(chap.SecretIn)})
	if spec.Exclusive {
		_, _ = fmt.Fprint(mac, "exclusive", rec.Visit)
	}
	return host.PlainLabel + "-" + hex.EncodeToString(mac.Sum(nil)[:6])
}

// interfacesOf lists a spec's interfaces, with "" for open-iscsi's default.
func interfacesOf(spec volume.Spec) []string {
	names := slices.Clone(spec.Interfaces)
	for i, name := range names {
		if name == "default" {
			names[i] = ""
		}
	}
	if len(names) == 0 {
		return []string{""}
	}
	return volume.Unique(names)
}

// wantedRoutes spells a record out: every portal, as replaced and resolved, on every interface.
func wantedRoutes(rec records.Record, settings *Settings, resolved map[volume.Portal]netip.AddrPort, key []byte) []records.Route {
	paths := rec.Spec.Paths()
	for _, portal := range rec.Discovered {
		paths = append(paths, volume.ExtraPath{Portal: portal, Target: rec.Spec.Target, LUN: rec.Spec.LUN})
	}
	var routes []records.Route
	for _, p := range paths {
		portal := settings.replace(p.Portal)
		address := portal.Address()
		if !address.IsValid() {
			address = resolved[portal]
		}
		for _, iface := range interfacesOf(rec.Spec) {
			route := records.Route{
				Portal: portal, Address: address, Target: p.Target, LUN: p.LUN,
				Interface: iface, Label: label(key, iface, rec),
			}
			if indexOf(routes, keyOf(route)) < 0 && len(routes) < volume.MaxPaths {
				routes = append(routes, route)
			}
		}
	}
	return routes
}

func indexOf(routes []records.Route, key routeKey) int {
	return slices.IndexFunc(routes, func(r records.Route) bool { return keyOf(r) == key })
}

// ownSession finds the session that lund made for a key.
func ownSession(sessions []host.Session, key sessionKey) *host.Session {
	for i, s := range sessions {
		if s.Label == key.label && s.Portal.Address() == key.address {
			return &sessions[i]
		}
	}
	return nil
}
