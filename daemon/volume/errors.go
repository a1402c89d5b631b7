package volume

import (
	"context"
	"errors"
	"fmt"
)

// Kind is the public name of a class of failure.
type Kind string

// The kinds of failure. Programs match on these names, so they never change.
const (
	InvalidArgs          Kind = "InvalidArgs"
	NotFound             Kind = "NotFound"
	Conflict             Kind = "Conflict"
	Unreachable          Kind = "Unreachable"
	AuthenticationFailed Kind = "AuthenticationFailed"
	WrongPassphrase      Kind = "WrongPassphrase"
	NoSuchTarget         Kind = "NoSuchTarget"
	NoSuchLun            Kind = "NoSuchLun"
	TooFewPaths          Kind = "TooFewPaths"
	WrongDisk            Kind = "WrongDisk"
	Busy                 Kind = "Busy"
	Reserved             Kind = "Reserved"
	Fenced               Kind = "Fenced"
	NotBlank             Kind = "NotBlank"
	Unsupported          Kind = "Unsupported"
	HostNotReady         Kind = "HostNotReady"
	Timeout              Kind = "Timeout"
	Failed               Kind = "Failed"
)

// StartMultipathd is the advice wherever multipathd is missed. Red Hat's does not start without /etc/multipath.conf, which mpathconf writes.
const StartMultipathd = "run systemctl start multipathd, or on Red Hat mpathconf --enable --with_multipathd y"

// Error is a failure with a public name.
type Error struct {
	Kind Kind
	err  error
}

func (e *Error) Error() string { return e.err.Error() }
func (e *Error) Unwrap() error { return e.err }

// Errorf is fmt.Errorf for a failure of the given kind.
func Errorf(kind Kind, format string, args ...any) error {
	return &Error{Kind: kind, err: fmt.Errorf(format, args...)}
}

// KindOf returns the outermost kind in err's chain, and "" for nil.
func KindOf(err error) Kind {
	var named *Error
	switch {
	case err == nil:
		return ""
	case errors.As(err, &named):
		return named.Kind
	case errors.Is(err, context.DeadlineExceeded):
		return Timeout
	}
	return Failed
}

// Cannot puts what was being done, and to which volume or directory, before an error. It returns nil for nil.
func Cannot(verb, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot %s %s: %w", verb, Quote(name), err)
}
