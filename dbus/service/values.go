package service

import (
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/daemon/volume"
)

// wrongType names the type and never the value, which may be a secret.
func wrongType(v dbus.Variant, want string) error {
	return fmt.Errorf("expected %s, not a value of type %q", want, v.Signature().String())
}

func exactly[T any](v dbus.Variant, want string) (T, error) {
	value, ok := v.Value().(T)
	if !ok {
		return value, wrongType(v, want)
	}
	return value, nil
}

// pointer adapts a parser to a field for which nil means "not given".
func pointer[T any](parse func(dbus.Variant) (T, error)) func(dbus.Variant) (*T, error) {
	return func(v dbus.Variant) (*T, error) {
		value, err := parse(v)
		return &value, err
	}
}

func asBool(v dbus.Variant) (bool, error)     { return exactly[bool](v, "a boolean (b)") }
func asString(v dbus.Variant) (string, error) { return exactly[string](v, "a string (s)") }
func asStrings(v dbus.Variant) ([]string, error) {
	return exactly[[]string](v, "a list of strings (as)")
}

// asNumber takes any integer type, because dynamic languages pick one by themselves.
func asNumber(v dbus.Variant) (uint64, error) {
	switch value := reflect.ValueOf(v.Value()); v.Value().(type) {
	case uint8, uint16, uint32, uint64:
		return value.Uint(), nil
	case int16, int32, int64:
		if value.Int() < 0 {
			return 0, errors.New("it cannot be negative")
		}
		return uint64(value.Int()), nil
	}
	return 0, wrongType(v, "an integer")
}

func asPathCount(v dbus.Variant) (int, error) {
	n, err := asNumber(v)
	if err == nil && (n < 1 || n > volume.MaxPaths) {
		return 0, fmt.Errorf("it must be from 1 to %d", volume.MaxPaths)
	}
	return int(n), err
}

func asDuration(v dbus.Variant) (time.Duration, error) {
	switch value := v.Value().(type) {
	case string:
		return volume.ParseDuration(value)
	case float64:
		return volume.Seconds(value)
	case uint8, uint16, uint32, uint64, int16, int32, int64:
		seconds, err := asNumber(v)
		if err != nil {
			return 0, err
		}
		return volume.Seconds(float64(seconds))
	}
	return 0, wrongType(v, `a duration such as "30s", or a number of seconds`)
}

func asTimeout(v dbus.Variant) (time.Duration, error) {
	d, err := asDuration(v)
	if err == nil && d == 0 {
		return 0, errors.New("it must be more than 0")
	}
	return d, err
}

func asRideOut(v dbus.Variant) (volume.RideOut, error) {
	if s, ok := v.Value().(string); ok {
		return volume.ParseRideOut(s)
	}
	d, err := asDuration(v)
	return volume.RideOut(d), err
}

func asTakeover(v dbus.Variant) (volume.Takeover, error) {
	s, err := asString(v)
	if err != nil {
		return volume.Never, err
	}
	return volume.ParseTakeover(s)
}

func asWWID(v dbus.Variant) (string, error) {
	s, err := asString(v)
	if err != nil {
		return "", err
	}
	return volume.ParseWWID(s)
}

func asPortal(v dbus.Variant) (volume.Portal, error) {
	s, err := asString(v)
	if err != nil {
		return volume.Portal{}, err
	}
	return volume.ParsePortal(s)
}

func asPortals(v dbus.Variant) ([]volume.Portal, error) {
	texts, err := asStrings(v)
	if err != nil {
		return nil, err
	}
	return volume.ParsePortals(texts)
}

func asLabels(v dbus.Variant) (map[string]string, error) {
	variants, ok := v.Value().(dict)
	if !ok {
		return exactly[map[string]string](v, "a dictionary of strings (a{ss})")
	}
	labels := make(map[string]string, len(variants))
	for key, variant := range variants {
		value, err := asString(variant)
		if err != nil {
			return nil, fmt.Errorf("label %s: %w", volume.Quote(key), err)
		}
		labels[key] = value
	}
	return labels, nil
}

// asExtraPaths returns a parser that fills in the volume's own target and LUN.
func asExtraPaths(target string, lun uint64) func(dbus.Variant) ([]volume.ExtraPath, error) {
	return func(v dbus.Variant) ([]volume.ExtraPath, error) {
		rows, err := exactly[[]dict](v, "a list of dictionaries (aa{sv})")
		if err != nil {
			return nil, err
		}
		var paths []volume.ExtraPath
		for i, row := range rows {
			path := volume.ExtraPath{Target: target, LUN: lun}
			o := &options{given: row}
			if !read(o, "portal", &path.Portal, asPortal) {
				o.fail(errors.New("it has no portal"))
			}
			read(o, "target", &path.Target, asString)
			read(o, "lun", &path.LUN, asNumber)
			if err := o.finish(); err != nil {
				return nil, fmt.Errorf("path %d: %w", i+1, err)
			}
			paths = append(paths, path)
		}
		return paths, nil
	}
}
