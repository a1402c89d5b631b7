package service

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
)

// variant is an option.Value from the bus.
type variant struct{ dbus.Variant }

// wrongType names the type and never the value, which may be a secret.
func (v variant) wrongType(want string) error {
	return fmt.Errorf("expected %s, not a value of type %q", want, v.Signature().String())
}

func exactly[T any](v variant, want string) (T, error) {
	value, ok := v.Value().(T)
	if !ok {
		return value, v.wrongType(want)
	}
	return value, nil
}

func (v variant) Bool() (bool, error)     { return exactly[bool](v, "a boolean (b)") }
func (v variant) Text() (string, error)   { return exactly[string](v, "a string (s)") }
func (v variant) List() ([]string, error) { return exactly[[]string](v, "a list of strings (as)") }

// Number takes any integer type, because dynamic languages pick one by themselves.
func (v variant) Number() (uint64, error) {
	value := reflect.ValueOf(v.Value())
	switch v.Value().(type) {
	case uint8, uint16, uint32, uint64:
		return value.Uint(), nil
	case int16, int32, int64:
		if value.Int() < 0 {
			return 0, errors.New("it cannot be negative")
		}
		return uint64(value.Int()), nil
	}
	return 0, v.wrongType("an integer")
}

func (v variant) Duration() (string, error) {
	switch v.Value().(type) {
	case string, float64, uint8, uint16, uint32, uint64, int16, int32, int64:
		return fmt.Sprint(v.Value()), nil
	}
	return "", v.wrongType(`a duration such as "30s", or a number of seconds`)
}

func (v variant) Labels() (map[string]string, error) {
	variants, ok := v.Value().(dict)
	if !ok {
		return exactly[map[string]string](v, "a dictionary of strings (a{ss})")
	}
	labels := make(map[string]string, len(variants))
	for key, value := range variants {
		label, err := variant{value}.Text()
		if err != nil {
			return nil, fmt.Errorf("label %s: %w", volume.Quote(key), err)
		}
		labels[key] = label
	}
	return labels, nil
}

func (v variant) Paths() ([]option.PathText, error) {
	rows, err := exactly[[]dict](v, "a list of dictionaries (aa{sv})")
	if err != nil {
		return nil, err
	}
	paths := make([]option.PathText, len(rows))
	for i, row := range rows {
		paths[i], err = pathInRow(row)
		if err != nil {
			return nil, fmt.Errorf("path %d: %w", i+1, err)
		}
	}
	return paths, nil
}

func pathInRow(row dict) (option.PathText, error) {
	portal, portalErr := entry(row, "portal", variant.Text)
	target, targetErr := entry(row, "target", variant.Text)
	lun, lunErr := entry(row, "lun", variant.Number)
	_, hasLUN := row["lun"]
	path := option.PathText{Portal: portal, Target: target, LUN: volume.IfGiven(hasLUN, lun)}
	return path, cmp.Or(checkKnown(row, []string{"portal", "target", "lun"}), portalErr, targetErr, lunErr)
}

// entry returns zero for a key that the row does not have.
func entry[T any](row dict, key string, read func(variant) (T, error)) (value T, err error) {
	given, ok := row[key]
	if !ok {
		return value, nil
	}
	value, err = read(variant{given})
	if err != nil {
		return value, fmt.Errorf("option %s: %w", key, err)
	}
	return value, nil
}
