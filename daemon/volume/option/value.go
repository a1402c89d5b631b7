package option

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/lund-storage/lund/daemon/volume"
)

// Value is an option's value as a caller gave it. The option calls the method for its own type,
// which fails if the value has another. An error of Text never shows the value, which may be a secret.
type Value interface {
	Bool() (bool, error)
	Number() (uint64, error)
	// Duration returns a duration's text, or a number of seconds as text.
	Duration() (string, error)
	Text() (string, error)
	List() ([]string, error)
	Labels() (map[string]string, error)
	Paths() ([]PathText, error)
}

// PathText is one of extra_paths with its portal not yet parsed.
type PathText struct {
	Portal string
	Target string  // empty means the volume's
	LUN    *uint64 // nil means the volume's
}

// Plain is a Value that is written as one string.
type Plain string

// Bool implements Value.
func (t Plain) Bool() (bool, error) {
	value, err := strconv.ParseBool(string(t))
	if err != nil {
		return false, errors.New("expected true or false")
	}
	return value, nil
}

// Number implements Value. It is decimal only, so that 010 is not 8.
func (t Plain) Number() (uint64, error) {
	value, err := strconv.ParseUint(strings.TrimSpace(string(t)), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s is not a whole number from 0 in decimal digits", volume.Quote(string(t)))
	}
	return value, nil
}

// Duration implements Value.
func (t Plain) Duration() (string, error) { return string(t), nil }

// Text implements Value.
func (t Plain) Text() (string, error) { return string(t), nil }

// List implements Value for a JSON list, or for items with commas between them. A number stays with
// the item before it, since it is a portal group tag, as in "192.0.2.17:3260,1".
func (t Plain) List() ([]string, error) {
	var items []string
	// A bracket alone may begin an IPv6 portal.
	rest, bracket := strings.CutPrefix(string(t), "[")
	if bracket && strings.IndexAny(strings.TrimSpace(rest), `"]`) == 0 {
		if json.Unmarshal([]byte(t), &items) != nil {
			return nil, errors.New("it is not a JSON list of strings")
		}
		return items, nil
	}
	for item := range strings.SplitSeq(string(t), ",") {
		item = strings.TrimSpace(item)
		_, err := strconv.Atoi(item)
		switch {
		case err == nil && len(items) > 0:
			items[len(items)-1] += "," + item
		case item != "":
			items = append(items, item)
		}
	}
	return items, nil
}

// Labels implements Value for a JSON object.
func (t Plain) Labels() (map[string]string, error) {
	var labels map[string]string
	if json.Unmarshal([]byte(t), &labels) != nil {
		return nil, errors.New("it is not a JSON object of strings")
	}
	return labels, nil
}

// Paths implements Value for a JSON list of objects.
func (t Plain) Paths() ([]PathText, error) {
	var paths []PathText
	decoder := json.NewDecoder(strings.NewReader(string(t)))
	decoder.DisallowUnknownFields()
	if !json.Valid([]byte(t)) || decoder.Decode(&paths) != nil {
		return nil, errors.New(`expected a JSON list such as [{"portal": "192.0.2.33", "target": "iqn...", "lun": 1}]`)
	}
	return paths, nil
}
