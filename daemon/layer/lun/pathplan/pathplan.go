// Package pathplan works out which paths a volume's record asks for, and what their sessions are named.
package pathplan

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

// Addresses are those that the portals' host names have been resolved to.
type Addresses map[volume.Portal]netip.AddrPort

// WantedPaths spells a record out: every portal, as replaced and resolved, on every interface.
// key is the host's secret for iface names.
func WantedPaths(rec records.Record, settings volume.Settings, resolved Addresses, key []byte) []records.Path {
	targets := rec.Spec.Paths()
	for _, portal := range rec.LUN.Discovered {
		targets = append(targets, volume.ExtraPath{Portal: portal, Target: rec.Spec.Target, LUN: rec.Spec.LUN})
	}
	var paths []records.Path
	for _, t := range targets {
		portal := settings.Replace(t.Portal)
		address := portal.Address()
		if !address.IsValid() {
			address = resolved[portal]
		}
		for _, from := range rec.Spec.SessionInterfaces() {
			path := records.Path{
				Portal: portal, Address: address, Target: t.Target, LUN: t.LUN, Interface: from, Iface: ifaceName(key, from, rec),
			}
			if !slices.ContainsFunc(paths, path.SameAs) && len(paths) < volume.MaxPaths {
				paths = append(paths, path)
			}
		}
	}
	if rec.SecondInitiator != "" {
		for _, path := range slices.Clone(paths) {
			path.Initiator, path.Iface = rec.SecondInitiator, hashedIface(key, path.Iface+rec.SecondInitiator)
			paths = append(paths, path)
		}
	}
	return withExtraSessions(paths, rec.LUN.ExtraSessions, key)
}

// ifaceName names the sessions that log in this way. Volumes share a session only if they agree
// on it all, so a wrong secret cannot ride on a neighbour's login, and new credentials are new
// paths, which come up before the old ones go. Anyone can read the name, hence the key.
//
// Exclusive volumes have a name of their own. They log in beside a foreign session, and the volumes
// that have borrowed that would otherwise switch to theirs. So do probes, which may break a connection.
//
// Sessions outlive an upgrade, so the hashed text must not change.
func ifaceName(key []byte, from string, rec records.Record) string {
	spec, chap := rec.Spec, rec.Spec.CHAP
	if !rec.Isolated() && from == "" && spec.InitiatorName == "" && chap == (volume.CHAP{}) {
		return host.PlainIface
	}
	text := fmt.Sprintf("%q", []string{from, spec.InitiatorName, chap.User, string(chap.Secret), chap.UserIn, string(chap.SecretIn)})
	if rec.Isolated() {
		text += fmt.Sprint("exclusive", rec.Probe)
	}
	return hashedIface(key, text)
}

func hashedIface(key []byte, text string) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return host.PlainIface + "-" + hex.EncodeToString(mac.Sum(nil)[:6])
}

// withExtraSessions puts the extra sessions last, so that the limit on paths never costs a portal.
func withExtraSessions(firsts []records.Path, extra int, key []byte) []records.Path {
	paths := slices.Clone(firsts)
	for n := 1; n <= extra && len(paths)+len(firsts) <= volume.MaxPaths; n++ {
		for _, path := range firsts {
			path.ExtraSession = n
			path.Iface = hashedIface(key, fmt.Sprint(path.Iface, " session ", n))
			paths = append(paths, path)
		}
	}
	return paths
}

// CheckMinPaths refuses a min_paths that the paths could never meet. Extra sessions add no redundancy, so they do not count.
func CheckMinPaths(spec volume.Spec, paths []records.Path, minPaths int) error {
	distinct := len(slices.DeleteFunc(slices.Clone(paths), func(p records.Path) bool { return p.ExtraSession > 0 }))
	if distinct < minPaths && !spec.Discover {
		return volume.Errorf(volume.TooFewPaths, "min_paths is %d, but there are only %d", minPaths, distinct)
	}
	return nil
}
