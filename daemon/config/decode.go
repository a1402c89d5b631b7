package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"reflect"
	"regexp"
	"strings"
	"syscall"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/lund-storage/lund/daemon/volume"
)

const maxFile = 1 << 20

// read returns a file as UTF-8, whatever its byte order mark says.
func read(path string) ([]byte, fs.FileMode, error) {
	// A pipe in the file's place must not hang the daemon.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, 0, err
	case !info.Mode().IsRegular():
		return nil, 0, fmt.Errorf("%s: not a regular file", path)
	case info.Size() > maxFile:
		return nil, 0, fmt.Errorf("%s: larger than the limit of 1 MiB", path)
	}
	data, err := io.ReadAll(transform.NewReader(io.LimitReader(file, maxFile), unicode.BOMOverride(transform.Nop)))
	return data, info.Mode(), err
}

// decode reads a TOML file strictly. Its errors name the line but never quote it, since it may
// hold a secret.
func decode[T any](path string, into *T) (fs.FileMode, error) {
	data, mode, err := read(path)
	if err != nil {
		return 0, err
	}
	err = toml.NewDecoder(bytes.NewReader(data)).DisallowUnknownFields().Decode(into)
	var unknown *toml.StrictMissingError
	var bad *toml.DecodeError
	switch {
	case err == nil:
		return mode, nil
	case errors.As(err, &unknown):
		line, _ := unknown.Errors[0].Position()
		key := unknown.Errors[0].Key()
		return 0, fmt.Errorf("%s:%d: unknown key %s; the nearest is %s",
			path, line, volume.Quote(strings.Join(key, ".")), nearest(key, keysOf(reflect.TypeFor[T]())))
	case errors.As(err, &bad):
		line, _ := bad.Position()
		return 0, fmt.Errorf("%s:%d: %s", path, line, explain(bad, bytes.Split(data, []byte("\n"))[line-1]))
	}
	return 0, fmt.Errorf("%s: %w", path, err)
}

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
	mismatch = regexp.MustCompile(`cannot (?:decode|store) (?:TOML |a )?([a-z ]+?) in(?:to)? `)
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
	return text
}
