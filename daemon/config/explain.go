package config

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"

	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

const replacementsTable = "portal_replacements"

// neverDeclared says why a declaration does not take these options.
var neverDeclared = map[string]string{
	"persistent": `"persistent" is not needed: a declared volume always comes back at boot`,
	"takeover":   "takeover is never stored, since every boot would repeat it; use lunctl fence to evict a dead holder once",
}

// explain puts the decoder's error, whose first cause is bad, in the file's terms.
func (s *schema) explain(err error, bad *toml.DecodeError, data []byte) (line int, cause string) {
	line, _ = bad.Position()
	_, unknown := errors.AsType[*toml.StrictMissingError](err)
	switch {
	case s.refused != nil:
		return line, s.refused.Error()
	case unknown:
		return line, s.explainUnknown(bad.Key())
	}
	// The decoder has one type of error for bad syntax and for a value of the wrong type. Any type fits a map.
	syntax, invalid := errors.AsType[*toml.DecodeError](toml.Unmarshal(data, new(map[string]any)))
	if !invalid {
		return line, s.explainType(bad.Key())
	}
	line, _ = syntax.Position()
	return line, explainSyntax(syntax, bytes.Split(data, []byte("\n"))[line-1])
}

// explainUnknown also finds a key that is spelled well, but stands in the wrong table.
func (s *schema) explainUnknown(typed []string) string {
	const longest = 64 // keeps a pasted megabyte from costing seconds
	last := len(typed) - 1
	table := strings.Join(typed[:last], ".")
	name := strings.ToLower(typed[last][:min(longest, len(typed[last]))])
	if neverDeclared[name] != "" {
		return neverDeclared[name]
	}
	best := slices.MinFunc(s.keys, func(a, b key) int { return a.distance(table, name) - b.distance(table, name) })
	place := "in [" + best.table + "]"
	if best.table == "" {
		place = "above the first [table]"
	}
	unknown := fmt.Sprintf("unknown key %s; the nearest is %q", volume.Quote(strings.Join(typed, ".")), best.name)
	switch {
	case best.table == table:
		return unknown
	case best.name == name:
		return fmt.Sprintf("%q belongs %s", name, place)
	}
	return unknown + ", " + place
}

// distance counts 4 for each wrong letter and 5 for the wrong table.
func (k key) distance(table, name string) int {
	cost := 4 * levenshtein.ComputeDistance(name, k.name)
	if strings.Contains(name, k.name) || strings.Contains(k.name, name) {
		cost = min(cost, 4+cost/4) // a word too many or too few
	}
	if k.table != table {
		cost += 5
	}
	return cost
}

// explainType says what the innermost known key of a path takes.
func (s *schema) explainType(typed []string) string {
	if len(typed) > 2 && strings.EqualFold(typed[0], replacementsTable) {
		return "an address needs quotes, also to the left of ="
	}
	for n := len(typed); n > 0; n-- {
		table := strings.Join(typed[:n-1], ".")
		for _, k := range s.keys {
			if strings.EqualFold(k.table, table) && strings.EqualFold(k.name, typed[n-1]) {
				return fmt.Sprintf("%q takes %s; see man lund.toml", k.name, k.takes)
			}
		}
	}
	return "the value has the wrong type; see man lund.toml"
}

var (
	unquoted = regexp.MustCompile(`^[^=#]*=[\s\[]*[^\s"'\[{]`)
	literal  = regexp.MustCompile(`^[^=#]*=\s*(true|false|-?[0-9]+(\.[0-9]+)?)\s*(#.*)?$`)
)

func explainSyntax(bad *toml.DecodeError, line []byte) string {
	_, column := bad.Position()
	stoppedAt, _ := utf8.DecodeRune(line[min(column-1, len(line)):])
	invisible := stoppedAt > unicode.MaxASCII && !unicode.IsPrint(stoppedAt)
	trimmed := bytes.TrimSpace(line)
	lower := bytes.ToLower(line)
	switch {
	case invisible:
		return fmt.Sprintf("column %d has the invisible character %U; type the line again", column, stoppedAt)
	case bytes.HasPrefix(trimmed, []byte(";")) || bytes.HasPrefix(trimmed, []byte("//")):
		return "a comment begins with #"
	case !literal.Match(line) && literal.Match(lower):
		return "write true and false in lower case"
	case unquoted.Match(line) && !literal.Match(line):
		return `text needs straight quotes, as in key = "30s"`
	case bytes.Contains(lower, []byte("secret")): // the decoder would quote the character that it stopped at
		return "this line is not valid TOML, or repeats a key; a secret with a backslash goes in 'single quotes'"
	}
	return sysfs.Tidy(strings.TrimPrefix(bad.Error(), "toml: "))
}
