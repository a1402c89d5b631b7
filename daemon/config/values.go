package config

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
)

// scalar receives a single value as it was typed, whether that is text, a number or a boolean.
// It is a function and not a struct, so that the decoder refuses a table in its place.
type scalar func(text string) error

func (s *scalar) UnmarshalText(text []byte) error {
	err := (*s)(string(text))
	if err != nil {
		// The decoder (2.4.3) adds the line by itself only for a value in quotes.
		return unstable.NewParserError(text, "%s", err)
	}
	return nil
}

// text is a string that may also be typed as a number or a boolean.
type text string

func (t *text) UnmarshalText(typed []byte) error {
	*t = text(typed)
	return nil
}

// list is an array of strings, or one string.
type list []string

func (l *list) UnmarshalText(text []byte) error {
	*l = list{string(text)}
	return nil
}

type extraPath struct {
	Portal string `toml:"portal"`
	Target string `toml:"target"`
	LUN    *text  `toml:"lun"`
}

// value is an option.Value from a file.
type value struct {
	option.Plain
	items  list
	labels map[string]text
	paths  []extraPath
}

func plain(typed string) value { return value{Plain: option.Plain(typed)} }

func (v value) Bool() (bool, error) {
	switch strings.ToLower(strings.TrimSpace(string(v.Plain))) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%s is neither true nor false", volume.Quote(string(v.Plain)))
}

// Number also takes TOML's other spellings of an integer, such as 0xa and 1_000.
func (v value) Number() (uint64, error) {
	decimal, err := v.Plain.Number()
	if err == nil {
		return decimal, nil
	}
	other, otherErr := strconv.ParseInt(string(v.Plain), 0, 64)
	if otherErr != nil || other < 0 {
		return 0, err
	}
	return uint64(other), nil
}

func (v value) List() ([]string, error) { return v.items, nil }

func (v value) Labels() (map[string]string, error) {
	labels := map[string]string{}
	for key, label := range v.labels {
		labels[key] = string(label)
	}
	return labels, nil
}

func (v value) Paths() ([]option.PathText, error) {
	paths := make([]option.PathText, len(v.paths))
	for i, path := range v.paths {
		paths[i] = option.PathText{Portal: path.Portal, Target: strings.TrimSpace(path.Target)}
		if path.LUN == nil {
			continue
		}
		lun, err := plain(string(*path.LUN)).Number()
		if err != nil {
			return nil, fmt.Errorf("path %d: %w", i+1, err)
		}
		paths[i].LUN = &lun
	}
	return paths, nil
}

// parseListenAddress takes no host name, so that listening never waits for a resolver. A port alone
// is on loopback: publishing the names of volumes has to be asked for.
func parseListenAddress(text string) (string, error) {
	const firstPort = 1024 // lund has no CAP_NET_BIND_SERVICE
	typed := strings.ToLower(strings.TrimSpace(text))
	if typed == "" {
		return "", nil
	}
	if !strings.Contains(typed, ":") {
		typed = "localhost:" + typed
	}
	ip, port, err := net.SplitHostPort(typed)
	if ip == "localhost" {
		ip = "127.0.0.1"
	}
	_, ipErr := netip.ParseAddr(ip)
	number, portErr := strconv.ParseUint(port, 10, 16)
	goodIP := ip == "" || ipErr == nil
	goodPort := portErr == nil && number >= firstPort
	if err != nil || !goodIP || !goodPort {
		return "", fmt.Errorf("%s is not an IP address and a port from 1024, such as 127.0.0.1:9632", volume.Quote(text))
	}
	return net.JoinHostPort(ip, port), nil
}
