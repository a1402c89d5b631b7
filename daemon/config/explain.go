package config

import (
	"bytes"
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

// nearest also finds a key that is spelled well, but stands in the wrong table.
func nearest(typed []string, known []key) string {
	const longest = 64 // keeps a pasted megabyte from costing seconds
	last := len(typed) - 1
	table, name := strings.Join(typed[:last], "."), strings.ToLower(typed[last][:min(longest, len(typed[last]))])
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
	switch best.table {
	case table:
		return volume.Quote(best.name)
	case "":
		return volume.Quote(best.name) + ", above the first [table]"
	}
	return fmt.Sprintf("%q, in [%s]", best.name, best.table)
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
	if unquoted.Match(line) && !literal.Match(line) {
		return `text needs straight quotes, as in key = "30s"`
	}
	if bytes.Contains(bytes.ToLower(line), []byte("secret")) { // the decoder would quote the character that it stopped at
		return "this line is not valid TOML, or repeats a key; a secret with a backslash goes in 'single quotes'"
	}
	return sysfs.Tidy(text)
}
