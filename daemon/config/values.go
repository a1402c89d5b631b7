package config

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/lund-storage/lund/daemon/volume"
)

// at gives an error its line. The decoder (2.4.3) does that by itself only for a value in quotes.
func at(text []byte, err error) error {
	if err == nil {
		return nil
	}
	return unstable.NewParserError(text, "%s", err)
}

// Each of these takes TOML's own form of its value, and also what people type for it.
type (
	number uint64
	truth  bool
	list   []string
)

func (n *number) UnmarshalText(text []byte) error {
	value, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 31)
	if err != nil {
		return at(text, fmt.Errorf("%s is not a whole number from 0", volume.Quote(string(text))))
	}
	*n = number(value)
	return nil
}

func (t *truth) UnmarshalText(text []byte) error {
	switch strings.ToLower(strings.TrimSpace(string(text))) {
	case "true", "yes", "on", "1":
		*t = true
	case "false", "no", "off", "0":
		*t = false
	default:
		return at(text, fmt.Errorf("%s is neither true nor false", volume.Quote(string(text))))
	}
	return nil
}

func (l *list) UnmarshalText(text []byte) error {
	*l = list{string(text)}
	return nil
}

// These are structs so that the decoder hands them a bare number as text, and does not take
// it for nanoseconds.
type (
	duration struct{ value time.Duration }
	rideOut  struct{ value volume.RideOut }
	address  struct{ value string }
	label    struct{ value string }
)

func (d *duration) UnmarshalText(text []byte) (err error) {
	d.value, err = volume.ParseDuration(string(text))
	return at(text, err)
}

func (r *rideOut) UnmarshalText(text []byte) error { return at(text, r.value.UnmarshalText(text)) }

func (l *label) UnmarshalText(text []byte) error {
	l.value = string(text)
	return nil
}

// UnmarshalText takes no host name, so that listening never waits for a resolver. A port alone
// is on loopback: publishing the names of volumes has to be asked for.
func (a *address) UnmarshalText(text []byte) error {
	typed := strings.ToLower(strings.TrimSpace(string(text)))
	ip, port, err := net.SplitHostPort(typed)
	if !strings.Contains(typed, ":") {
		ip, port, err = "localhost", typed, nil
	}
	if ip == "localhost" {
		ip = "127.0.0.1"
	}
	_, ipErr := netip.ParseAddr(ip)
	switch n, portErr := strconv.ParseUint(port, 10, 16); {
	case typed == "":
		a.value = ""
	case err != nil || ip != "" && ipErr != nil || portErr != nil || n < 1024: // lund has no CAP_NET_BIND_SERVICE
		return at(text, fmt.Errorf("%s is not an IP address and a port from 1024, such as 127.0.0.1:9632", volume.Quote(string(text))))
	default:
		a.value = net.JoinHostPort(ip, port)
	}
	return nil
}
