package config

import (
	"bytes"
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"

	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

// key is a known key, and the table that it belongs in.
type key struct{ table, name string }

func keysOf(file reflect.Type) (keys []key) {
	for field := range file.Fields() {
		name, inner := field.Tag.Get("toml"), field.Type
		if name == "" || name == "takeover" { // known only to be refused
			continue
		}
		keys = append(keys, key{name: name})
		if inner.Kind() == reflect.Slice {
			inner = inner.Elem()
		}
		if inner.Kind() == reflect.Struct {
			for _, k := range keysOf(inner) {
				keys = append(keys, key{name, k.name})
			}
		}
	}
	return keys
}

// synonyms are other programs' words, which no spelling would lead to the right key.
var synonyms = map[string]string{
	"mountpoint": "directory", "mount_point": "directory", "mount": "directory", "where": "directory", "fstype": "fs", "type": "fs",
	"user": "chap_user", "username": "chap_user", "password": "chap_secret", "iqn": "target", "address": "portals", "iface": "interfaces",
}

// explainUnknown also finds a key that is spelled well, but stands in the wrong table.
func explainUnknown(typed []string, known []key) string {
	const longest = 64 // keeps a pasted megabyte from costing seconds
	last := len(typed) - 1
	table, name := strings.Join(typed[:last], "."), strings.ToLower(typed[last][:min(longest, len(typed[last]))])
	if name == "persistent" {
		return `"persistent" is not needed: a declared volume always comes back at boot`
	}
	exact := name
	name = cmp.Or(synonyms[name], name)
	best, least := key{}, -1
	for _, k := range known {
		cost := 4 * levenshtein.ComputeDistance(name, k.name)
		if strings.Contains(name, k.name) || strings.Contains(k.name, name) {
			cost = min(cost, 4+cost/4) // a word too many or too few
		}
		if k.table != table {
			cost += 5
		}
		if least < 0 || cost < least {
			best, least = k, cost
		}
	}
	place := "in [" + best.table + "]"
	if best.table == "" {
		place = "above the first [table]"
	}
	unknown := fmt.Sprintf("unknown key %s; the nearest is %q", volume.Quote(strings.Join(typed, ".")), best.name)
	switch {
	case best.table == table:
		return unknown
	case best.name == exact:
		return fmt.Sprintf("%q belongs %s", exact, place)
	}
	return unknown + ", " + place
}

var (
	mismatch = regexp.MustCompile(`cannot (?:decode|store) (?:TOML |an? )?([a-z ]+?) in(?:to)? `)
	unquoted = regexp.MustCompile(`^[^=#]*=[\s\[]*[^\s"'\[{]`)
	literal  = regexp.MustCompile(`^[^=#]*=\s*(true|false|-?[0-9]+(\.[0-9]+)?)\s*(#.*)?$`)
)

// explain puts the decoder's complaint, which speaks of Go's types, in the file's terms.
func explain(bad *toml.DecodeError, line []byte) string {
	text := strings.TrimPrefix(bad.Error(), "toml: ")
	if match := mismatch.FindStringSubmatch(text); match != nil {
		return "this key takes no " + match[1] + "; see man lund.toml"
	}
	if bytes.ContainsRune(line, '\u00a0') {
		return "the line has a no-break space, as text from a web page may; type it again"
	}
	if bytes.HasPrefix(bytes.TrimSpace(line), []byte(";")) || bytes.HasPrefix(bytes.TrimSpace(line), []byte("//")) {
		return "a comment begins with #"
	}
	if !literal.Match(line) && literal.Match(bytes.ToLower(line)) {
		return "write true and false in lower case"
	}
	if unquoted.Match(line) && !literal.Match(line) {
		return `text needs straight quotes, as in key = "30s"`
	}
	if bytes.Contains(bytes.ToLower(line), []byte("secret")) { // the decoder would quote the character that it stopped at
		return "this line is not valid TOML, or repeats a key; a secret with a backslash goes in 'single quotes'"
	}
	return sysfs.Tidy(text)
}
