package volume

import (
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const defaultPort = 3260

// Portal is an address of a target. Equal spellings parse to equal values.
type Portal struct {
	Host string // an IP address in its shortest form, or a lower-case host name
	Port uint16
}

var (
	hostName = regexp.MustCompile(`^([a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?\.)*[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?$`)
	// A name that ends in a number is a mistyped address, which some resolvers would read as octal.
	endsInNumber = regexp.MustCompile(`(^|\.)([0-9]+|0x[0-9a-f]*)$`)
	zoneName     = regexp.MustCompile(`^[A-Za-z0-9_.-]{0,15}$`)
)

// ParsePortal reads HOST[:PORT][,TAG]. An IPv6 address needs brackets only before a port.
// The portal group tag is dropped, because the target states it at login.
func ParsePortal(text string) (Portal, error) {
	bad := func(why string) (Portal, error) {
		return Portal{}, Errorf(InvalidArgs, "portal %s: %s", Quote(text), why)
	}
	rest, tag, tagged := strings.Cut(strings.TrimSpace(text), ",")
	_, tagErr := strconv.ParseUint(tag, 10, 16)
	validTag := tag == "-1" || tagErr == nil
	if tagged && !validTag {
		return bad("only a portal group tag may follow a comma; give each portal by itself")
	}
	host, port, ok := splitPort(rest)
	if !ok {
		return bad("expected HOST, HOST:PORT or [IPV6]:PORT")
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return bad("the port must be a number from 1 to 65535")
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		addr = addr.Unmap()
		if addr.IsUnspecified() || addr.IsMulticast() || !zoneName.MatchString(addr.Zone()) {
			return bad("no target can have this address")
		}
		return Portal{addr.String(), uint16(number)}, nil
	}
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if len(host) > 253 || !hostName.MatchString(host) || endsInNumber.MatchString(host) {
		return bad("not an IP address or a host name")
	}
	return Portal{host, uint16(number)}, nil
}

func splitPort(text string) (host, port string, ok bool) {
	port = strconv.Itoa(defaultPort)
	switch {
	case strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]"):
		return text[1 : len(text)-1], port, true
	case strings.HasPrefix(text, "[") || strings.Count(text, ":") == 1:
		host, port, err := net.SplitHostPort(text)
		return host, port, err == nil
	}
	return text, port, true
}

// ParsePortals parses a list and drops repeats.
func ParsePortals(texts []string) ([]Portal, error) {
	portals := make([]Portal, 0, len(texts))
	for _, text := range texts {
		portal, err := ParsePortal(text)
		if err != nil {
			return nil, err
		}
		portals = append(portals, portal)
	}
	return Unique(portals), nil
}

// Unique returns the first of each value, in order.
func Unique[T comparable](values []T) []T {
	var kept []T
	seen := make(map[T]bool, len(values))
	for _, value := range values {
		if !seen[value] {
			seen[value] = true
			kept = append(kept, value)
		}
	}
	return kept
}

// Address returns the portal as an IP address and port; it is not valid for a host name.
func (p Portal) Address() netip.AddrPort {
	addr, err := netip.ParseAddr(p.Host)
	if err != nil {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(addr, p.Port)
}

func (p Portal) String() string {
	return net.JoinHostPort(p.Host, strconv.Itoa(int(p.Port)))
}

// MarshalText implements encoding.TextMarshaler.
func (p Portal) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Portal) UnmarshalText(text []byte) (err error) {
	*p, err = ParsePortal(string(text))
	return err
}

// Without deletes an item from a list, in place.
func Without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}
