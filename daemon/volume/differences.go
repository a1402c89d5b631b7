package volume

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Differences says, for a person and without secrets, which of the settings that an update can change differ between two specs.
func Differences(old, next Spec) (lines []string) {
	was, is := changeableSettings(old), changeableSettings(next)
	for i := range was {
		if was[i] != is[i] {
			lines = append(lines, fmt.Sprintf("%s: %s -> %s", was[i].name, was[i].value, is[i].value))
		}
	}
	return slices.Concat(lines, credentialDifferences("chap", old.CHAP, next.CHAP),
		credentialDifferences("discovery_chap", old.DiscoveryCHAP, next.DiscoveryCHAP))
}

type setting struct{ name, value string }

func changeableSettings(s Spec) []setting {
	var portals, paths, labels []string
	for _, portal := range s.Portals {
		portals = append(portals, portal.String())
	}
	for _, path := range s.ExtraPaths {
		paths = append(paths, fmt.Sprintf("portal=%s,target=%s,lun=%d", path.Portal, path.Target, path.LUN))
	}
	for key, value := range s.Labels {
		labels = append(labels, strconv.Quote(key)+"="+strconv.Quote(value))
	}
	return []setting{
		{"portals", sortedSet(portals)},
		{"extra_paths", sortedSet(paths)},
		{"discover", strconv.FormatBool(s.Discover)},
		{"ride_out", s.RideOut.String()},
		{"persistent", strconv.FormatBool(s.Persistent)},
		{"labels", sortedSet(labels)},
		{"passphrase_file", strconv.Quote(s.Layers.Encryption.Passphrase.File)},
		{"activate_lvm", strconv.FormatBool(s.Layers.ActivateLVM)},
		{"auto_recover", strconv.FormatBool(s.Layers.AutoRecover)},
	}
}

// sortedSet is the same for lists that differ only in their order.
func sortedSet(items []string) string {
	return "[" + strings.Join(slices.Compact(slices.Sorted(slices.Values(items))), " ") + "]"
}

func credentialDifferences(prefix string, old, next CHAP) []string {
	switch {
	case old == next:
		return nil
	case old.User != next.User:
		return []string{fmt.Sprintf("%s_user: %q -> %q", prefix, old.User, next.User)}
	case old.UserIn != next.UserIn:
		return []string{fmt.Sprintf("%s_user_in: %q -> %q", prefix, old.UserIn, next.UserIn)}
	}
	return []string{prefix + "_secret: a new one"}
}
