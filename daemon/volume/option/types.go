package option

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
)

// Form is the shape of an option's value, which decides the kind of its flag and of its TOML key.
type Form int

// The forms.
const (
	Boolean  Form = iota
	Quantity      // a number or a duration
	String
	List
	Labels
	Paths
)

// Field is an option's type, and the place of its value in a Request.
type Field struct {
	Form Form
	set  func(*Request, Value) error
	// isFile says that the caller gives the path of a file, whose content is the value to set.
	isFile bool
}

// RefusedError is the error for a value that has the right type, but that lund does not accept.
type RefusedError struct{ error }

func (e RefusedError) Unwrap() error { return e.error }

// valueType reads a Value as a T.
type valueType[T any] struct {
	form Form
	read func(Value) (T, error)
}

func (t valueType[T]) in(place func(*Request) *T) Field {
	return Field{Form: t.form, set: func(r *Request, v Value) error {
		value, err := t.read(v)
		if err != nil {
			return err
		}
		*place(r) = value
		return nil
	}}
}

// fileFor is the field of an option that names a secret's file. Request.ReadSecrets reads the file.
func fileFor(place func(*Request) *volume.Secret, content valueType[volume.Secret]) Field {
	field := content.in(place)
	field.isFile = true
	return field
}

// parsed derives a type whose values are written in a syntax of their own.
func parsed[From, To any](from valueType[From], parse func(From) (To, error)) valueType[To] {
	return valueType[To]{from.form, func(v Value) (To, error) {
		value, err := from.read(v)
		if err != nil {
			var none To
			return none, err
		}
		return parse(value)
	}}
}

// checked is parsed for a function whose errors are refusals.
func checked[From, To any](from valueType[From], check func(From) (To, error)) valueType[To] {
	return parsed(from, func(value From) (To, error) {
		result, err := check(value)
		if err != nil {
			return result, RefusedError{err}
		}
		return result, nil
	})
}

// converted is parsed for a function that cannot fail.
func converted[From, To any](from valueType[From], convert func(From) To) valueType[To] {
	return parsed(from, func(value From) (To, error) { return convert(value), nil })
}

var (
	boolean      = valueType[bool]{Boolean, Value.Bool}
	number       = valueType[uint64]{Quantity, Value.Number}
	durationText = valueType[string]{Quantity, Value.Duration}
	text         = valueType[string]{String, Value.Text}
	list         = valueType[[]string]{List, Value.List}
	labels       = valueType[map[string]string]{Labels, Value.Labels}
	pathTexts    = valueType[[]PathText]{Paths, Value.Paths}
	mountOptions = valueType[[]string]{List, readMountOptions}

	duration = parsed(durationText, volume.ParseDuration)
	rideOut  = parsed(durationText, volume.ParseRideOut)
	takeover = parsed(text, volume.ParseTakeover)

	word       = converted(text, trimWord)
	filesystem = converted(word, strings.ToLower)
	directory  = converted(text, volume.TidyDirectory)
	secret     = converted(text, func(text string) volume.Secret { return volume.Secret(text) })

	passphrase = checked(text, volume.ParsePassphrase)
	pathCount  = checked(number, checkPathCount)
	timeout    = checked(duration, checkTimeout)
	holder     = checked(text, checkHolder)
	wwid       = checked(text, volume.ParseWWID)
	portals    = checked(list, volume.ParsePortals)
	extraPaths = checked(pathTexts, parseExtraPaths)
)

// trimWord keeps text that is all white space, so that it is refused and not taken for the default.
func trimWord(text string) string { return cmp.Or(strings.TrimSpace(text), text) }

func readMountOptions(v Value) ([]string, error) {
	joined, err := v.Text()
	if err == nil {
		return volume.SplitOptions(joined), nil
	}
	texts, err := v.List()
	return volume.SplitOptions(texts...), err
}

func checkPathCount(n uint64) (int, error) {
	if n < 1 || n > volume.MaxPaths {
		return 0, fmt.Errorf("it must be from 1 to %d", volume.MaxPaths)
	}
	return int(n), nil
}

func checkTimeout(d time.Duration) (time.Duration, error) {
	if d == 0 {
		return 0, errors.New("it must be more than 0")
	}
	return d, nil
}

// checkHolder refuses "", which the engine takes for any holder: a caller that failed to learn a
// host's id must not lose the check.
func checkHolder(id string) (string, error) {
	if id == "" {
		return "", errors.New("it is empty; leave it out to accept any holder")
	}
	return id, nil
}

func parseExtraPaths(texts []PathText) ([]ExtraPath, error) {
	var paths []ExtraPath
	for i, path := range texts {
		if path.Portal == "" {
			return nil, fmt.Errorf("path %d: it has no portal", i+1)
		}
		portal, err := volume.ParsePortal(path.Portal)
		if err != nil {
			return nil, fmt.Errorf("path %d: %w", i+1, err)
		}
		paths = append(paths, ExtraPath{Portal: portal, Target: trimWord(path.Target), LUN: path.LUN})
	}
	return paths, nil
}
