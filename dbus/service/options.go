package service

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
	"strings"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/daemon/secrets"
	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
)

// options reads the options of a method, which are its last argument, and the files that they name.
func (c *call) options(method option.Call) (*option.Request, error) {
	return c.optionsIn(arg[dict](c, len(c.msg.Body)-1), method)
}

func (c *call) optionsIn(given dict, calls option.Call) (*option.Request, error) {
	r, err := c.parseOptions(given, calls)
	if err != nil {
		return nil, err
	}
	return r, r.ReadSecrets(c.readSecret)
}

// peekOptions reads a method's options for authorization, so it opens no file. It ignores errors,
// because the method will meet the same ones and refuse the call.
func (c *call) peekOptions(method option.Call) *option.Request {
	r, _ := c.parseOptions(arg[dict](c, len(c.msg.Body)-1), method)
	return r
}

// parseOptions returns the first error, and with it all the options that could be read.
func (c *call) parseOptions(given dict, calls option.Call) (*option.Request, error) {
	r := option.NewRequest(c.Engine.Defaults())
	if encodedSize(given) > volume.MaxOptionBytes {
		return r, invalid("the options are larger than %d KiB", volume.MaxOptionBytes>>10)
	}
	var known []string
	var failed error
	for _, o := range option.For(calls) {
		known = append(known, o.Name)
		value, ok := given[o.Name]
		if !ok {
			continue
		}
		err := r.Set(o, variant{value})
		if err != nil && failed == nil {
			failed = invalid("option %s: %w", o.Name, err)
		}
	}
	return r, cmp.Or(checkKnown(given, known), failed)
}

func checkKnown(given dict, known []string) error {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(known, name) {
			return invalid("unknown option %s; the options are %s", volume.Quote(name), strings.Join(known, ", "))
		}
	}
	return nil
}

// encodedSize returns the size of a message that holds only the options. godbus cannot encode
// every value that it decodes, but no option has such a type, so the call is refused anyway.
func encodedSize(given dict) int {
	msg := &dbus.Message{Type: dbus.TypeMethodReply, Body: []any{given}, Headers: map[dbus.HeaderField]dbus.Variant{
		dbus.FieldReplySerial: dbus.MakeVariant(uint32(1)),
		dbus.FieldSignature:   dbus.MakeVariant(dbus.SignatureOf(given)),
	}}
	var size byteCount
	_ = msg.EncodeTo(&size, binary.LittleEndian)
	return int(size)
}

func (c *call) readSecret(o *option.Option, path string) (volume.Secret, error) {
	if !c.root {
		// The caller could have any file that root can read sent to a target of their own.
		return "", standardError("AccessDenied", "option %s is for root only; give %s instead", o.Name, strings.TrimSuffix(o.Name, "_file"))
	}
	secret, err := secrets.ReadFile(path)
	if err != nil {
		return "", invalid("option %s: %w", o.Name, err)
	}
	return secret, nil
}

func invalid(format string, args ...any) error {
	return volume.Errorf(volume.InvalidArgs, format, args...)
}
