package multipath

import (
	"fmt"
	"slices"
	"strings"
)

// Entry is one "key value" line of multipath's configuration.
type Entry struct {
	Section    string // such as "blacklist"
	Block      int    // counts the subsections; 0 outside one
	Key, Value string
}

func (e Entry) String() string { return fmt.Sprintf("%s %q", e.Key, e.Value) }

// Config is multipath's configuration, line by line.
type Config []Entry

// ParseConfig reads what "multipath -t" and "multipathd show config" print: every file and built-in value, merged.
func ParseConfig(text string) (config Config) {
	var open []string
	blocks := 0
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch {
		case value == "{":
			open = append(open, key)
			blocks++
		case len(open) == 0:
		case key == "}":
			open = open[:len(open)-1]
		case len(open) == 1:
			config = append(config, Entry{open[0], 0, key, strings.Trim(value, `"`)})
		default:
			config = append(config, Entry{open[0], blocks, key, strings.Trim(value, `"`)})
		}
	}
	return config
}

// Setting returns a value that holds for all devices.
func (c Config) Setting(key string) string {
	value := c.inSection("overrides", key)
	if value == "" {
		return c.inSection("defaults", key)
	}
	return value
}

func (c Config) inSection(section, key string) string {
	i := slices.IndexFunc(c, func(e Entry) bool { return e.Section == section && e.Block == 0 && e.Key == key })
	if i < 0 {
		return ""
	}
	return c[i].Value
}

// perMap returns one key's values in the multipaths section, by WWID. A block names its WWID first.
func (c Config) perMap(key string) map[string]string {
	values := map[string]string{}
	wwid := ""
	for _, e := range c {
		switch {
		case e.Section != "multipaths":
		case e.Key == "wwid":
			wwid = e.Value
		case e.Key == key:
			values[wwid] = e.Value
		}
	}
	return values
}

// HasRideOuts reports whether the configuration has entries like those of lund's drop-in.
func (c Config) HasRideOuts() bool { return len(c.perMap("flush_on_last_del")) > 0 }
