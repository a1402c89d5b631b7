package service

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/daemon/volume"
)

// options reads an a{sv} one key at a time and keeps the first error. What was never asked
// for is unknown, so a method's list of options is the code that reads them.
type options struct {
	given dict
	known []string
	root  bool
	err   error
}

func (c *call) options(position int) *options { return c.optionsIn(arg[dict](c, position)) }

func (c *call) optionsIn(given dict) *options {
	o := &options{given: given, root: c.root}
	if weigh(reflect.ValueOf(o.given)) > volume.MaxOptionBytes {
		o.given = nil
		o.fail(invalid("the options are larger than %d KiB", volume.MaxOptionBytes>>10))
	}
	return o
}

// weigh returns the size of a value on the wire, less padding and signatures.
func weigh(v reflect.Value) int {
	const lengthField = 4
	size := lengthField
	switch v.Kind() {
	case reflect.Interface:
		return weigh(v.Elem())
	case reflect.Struct:
		if variant, ok := reflect.TypeAssert[dbus.Variant](v); ok {
			return weigh(reflect.ValueOf(variant.Value()))
		}
	case reflect.String:
		size += v.Len()
	case reflect.Slice:
		for i := range v.Len() {
			size += weigh(v.Index(i))
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			size += weigh(key) + weigh(value)
		}
	default:
		return int(v.Type().Size())
	}
	return size
}

func invalid(format string, args ...any) error {
	return volume.Errorf(volume.InvalidArgs, format, args...)
}

func (o *options) fail(err error) {
	if o.err == nil {
		o.err = err
	}
}

// read sets *to if the option was given, and reports whether it was.
func read[T any](o *options, name string, to *T, parse func(dbus.Variant) (T, error)) bool {
	o.known = append(o.known, name)
	given, ok := o.given[name]
	if !ok {
		return false
	}
	if value, err := parse(given); err != nil {
		o.fail(invalid("option %s: %w", name, err))
	} else {
		*to = value
	}
	return true
}

// finish returns what is wrong with the options, once all have been read.
func (o *options) finish() error {
	for _, name := range slices.Sorted(maps.Keys(o.given)) {
		if !slices.Contains(o.known, name) {
			return invalid("unknown option %s; the options are %s", volume.Quote(name), strings.Join(o.known, ", "))
		}
	}
	return o.err
}

// onlyTimeout reads the options of a method that has no other.
func (c *call) onlyTimeout(position int) (time.Duration, error) {
	timeout, o := c.engine.Defaults().Wait.Timeout, c.options(position)
	read(o, "timeout", &timeout, asTimeout)
	return timeout, o.finish()
}

// connection reads the options that say how to reach a LUN, whose target and number are set.
func (o *options) connection(spec *volume.Spec) {
	read(o, "wwid", &spec.WWID, asWWID)
	read(o, "discover", &spec.Discover, asBool)
	read(o, "interfaces", &spec.Interfaces, asStrings)
	read(o, "initiator_name", &spec.InitiatorName, asString)
	read(o, "extra_paths", &spec.ExtraPaths, asExtraPaths(spec.Target, spec.LUN))
	o.chap("", &spec.CHAP)
	o.chap("discovery_", &spec.DiscoveryCHAP)
}

// chap reads one set of credentials, and reports whether any part of it was given.
func (o *options) chap(prefix string, to *volume.CHAP) bool {
	return slices.Contains([]bool{
		read(o, prefix+"chap_user", &to.User, asString),
		o.secret(prefix+"chap_secret", &to.Secret),
		read(o, prefix+"chap_user_in", &to.UserIn, asString),
		o.secret(prefix+"chap_secret_in", &to.SecretIn),
	}, true)
}

// secret reads a secret or its _file twin, and reports whether either was given.
func (o *options) secret(name string, to *volume.Secret) bool {
	var value, file string
	direct := read(o, name, &value, asString)
	fromFile := read(o, name+"_file", &file, asString)
	switch {
	case fromFile && !o.root:
		// The caller could have any file that root can read sent to a target of their own.
		o.fail(standardError("AccessDenied", "option %s_file is for root only; give %[1]s instead", name))
	case fromFile && direct:
		o.fail(invalid("give %s or %[1]s_file, not both", name))
	case fromFile && o.err == nil:
		secret, err := volume.ReadSecretFile(file)
		if err != nil {
			o.fail(invalid("option %s_file: %w", name, err))
		}
		*to = secret
	case direct:
		*to = volume.Secret(value)
	}
	return direct || fromFile
}
