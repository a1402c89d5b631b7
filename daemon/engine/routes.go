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
		return host.PlainIface
	}
	chap := spec.CHAP
	text := fmt.Sprintf("%q", []string{iface, spec.InitiatorName, chap.User, string(chap.Secret), chap.UserIn, string(chap.SecretIn)})
	if spec.Exclusive {
		text += fmt.Sprint("exclusive", rec.Probe)
	}
	return keyedLabel(key, text)
}

func keyedLabel(key []byte, text string) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return host.PlainIface + "-" + hex.EncodeToString(mac.Sum(nil)[:6])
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
func wantedRoutes(rec records.Record, settings *volume.Settings, resolved map[volume.Portal]netip.AddrPort, key []byte) []records.Path {
	paths := rec.Spec.Paths()
	for _, portal := range rec.LUN.Discovered {
		paths = append(paths, volume.ExtraPath{Portal: portal, Target: rec.Spec.Target, LUN: rec.Spec.LUN})
	}
	var routes []records.Path
	for _, p := range paths {
		portal := settings.Replace(p.Portal)
		address := portal.Address()
		if !address.IsValid() {
			address = resolved[portal]
		}
		for _, iface := range interfacesOf(rec.Spec) {
			route := records.Path{
				Portal: portal, Address: address, Target: p.Target, LUN: p.LUN,
				Interface: iface, Iface: label(key, iface, rec),
			}
			if indexOf(routes, keyOf(route)) < 0 && len(routes) < volume.MaxPaths {
				routes = append(routes, route)
			}
		}
	}
	if rec.SecondInitiator != "" {
		for _, route := range slices.Clone(routes) {
			route.Initiator, route.Iface = rec.SecondInitiator, keyedLabel(key, route.Iface+rec.SecondInitiator)
			routes = append(routes, route)
		}
	}
	return withExtraSessions(routes, rec.LUN.ExtraSessions, key)
}

// withExtraSessions puts the extra sessions last, so that the limit on paths never costs a portal.
func withExtraSessions(firsts []records.Path, extra int, key []byte) []records.Path {
	routes := slices.Clone(firsts)
	for n := 1; n <= extra && len(routes)+len(firsts) <= volume.MaxPaths; n++ {
		for _, route := range firsts {
			route.ExtraSession = n
			route.Iface = keyedLabel(key, fmt.Sprint(route.Iface, " session ", n))
			routes = append(routes, route)
		}
	}
	return routes
}

// checkMinPaths refuses a min_paths that the routes could never meet. Extra sessions add no redundancy, so they do not count.
func checkMinPaths(spec volume.Spec, routes []records.Path, minPaths int) error {
	distinct := len(slices.DeleteFunc(slices.Clone(routes), func(r records.Path) bool { return r.ExtraSession > 0 }))
	if distinct < minPaths && !spec.Discover {
		return volume.Errorf(volume.TooFewPaths, "min_paths is %d, but there are only %d", minPaths, distinct)
	}
	return nil
}

// countDistinct is count, with all the sessions from one interface to one portal taken as one path.
func (a *assessment) countDistinct(match func(path, diagnosis) bool) int {
	distinct := map[routeKey]bool{}
	for i, p := range a.paths {
		if match(p, a.diagnoses[i]) {
			key := p.key
			key.label = p.Interface
			distinct[key] = true
		}
	}
	return len(distinct)
}

func indexOf(routes []records.Path, key routeKey) int {
	return slices.IndexFunc(routes, func(r records.Path) bool { return keyOf(r) == key })
}

// ownSession finds the session that lund made for a key.
func ownSession(sessions []host.Session, key sessionKey) *host.Session {
	for i, s := range sessions {
		if s.Iface == key.label && s.Portal.Address() == key.address {
			return &sessions[i]
		}
	}
	return nil
}
