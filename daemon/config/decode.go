package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"strings"
	"syscall"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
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
	switch line, oversight := overlooked(data); {
	case oversight != nil && !errors.As(err, &unknown):
		return 0, fmt.Errorf("%s:%d: %w", path, line, oversight)
	case err == nil:
		return mode, nil
	case errors.As(err, &unknown):
		line, _ := unknown.Errors[0].Position()
		return 0, fmt.Errorf("%s:%d: %s", path, line, explainUnknown(unknown.Errors[0].Key(), keysOf(reflect.TypeFor[T]())))
	case errors.As(err, &bad):
		line, _ := bad.Position()
		return 0, fmt.Errorf("%s:%d: %s", path, line, explain(bad, bytes.Split(data, []byte("\n"))[line-1]))
	}
	return 0, fmt.Errorf("%s: %w", path, err)
}

// overlooked finds what the decoder takes without a word: a key that is given twice in different
// letter case, an empty table in the place of a value, and a setting that would pass for a host name.
func overlooked(data []byte) (line int, _ error) {
	tables := []string{"defaults", "portal_replacements", "labels", "extra_paths"}
	settings := keysOf(reflect.TypeFor[settingsFile]())
	var parser unstable.Parser
	table, seen := "", map[string]bool{}
	for parser.Reset(data); parser.NextExpression(); {
		e, path := parser.Expression(), []string{}
		var at unstable.Range
		if e.Kind == unstable.KeyValue && table != "" {
			path = append(path, table)
		}
		for parts := e.Key(); parts.Next(); {
			path, at = append(path, strings.ToLower(string(parts.Node().Data))), parts.Node().Raw
		}
		name := strings.Join(path, ".")
		if e.Kind != unstable.KeyValue {
			table = name
		}
		switch isTable := e.Kind != unstable.KeyValue || e.Value().Kind == unstable.InlineTable; {
		case isTable && !slices.Contains(tables, name):
			return parser.Shape(at).Start.Line, fmt.Errorf("%s takes a value, not a table", volume.Quote(name))
		case len(path) == 2 && path[0] == "portal_replacements" && slices.ContainsFunc(settings, func(k key) bool { return k.name == path[1] }):
			return parser.Shape(at).Start.Line, errors.New(explainUnknown(path, settings))
		case len(path) > 2 && path[0] == "portal_replacements":
			return parser.Shape(at).Start.Line, errors.New("an address needs quotes, also to the left of =")
		case seen[name] && path[0] != "labels" && path[0] != "extra_paths":
			return parser.Shape(at).Start.Line, fmt.Errorf("%s is given twice", volume.Quote(name))
		}
		seen[name] = true
	}
	return 0, nil
}
