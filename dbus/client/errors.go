package client

import (
	"context"
	"errors"
	"strings"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/dbus/api"
)

// Kind is the name of a class of failure. A newer lund may send kinds that are not listed here.
type Kind string

// The kinds that lund sends.
const (
	InvalidArgs          Kind = "InvalidArgs"
	AccessDenied         Kind = "AccessDenied"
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

// Unavailable means that lund or the bus is not there, or went away before the reply. The
// call may have taken effect; it is safe to repeat.
const Unavailable Kind = "Unavailable"

// Error is the type of every error that a Client returns.
type Error struct {
	Kind    Kind
	Message string
	cause   error
}

func (e *Error) Error() string { return string(e.Kind) + ": " + e.Message }

func (e *Error) Unwrap() error { return e.cause }

// KindOf returns the kind of the Error in err's chain, and "" if there is none.
func KindOf(err error) Kind {
	if named, ok := errors.AsType[*Error](err); ok {
		return named.Kind
	}
	return ""
}

func translate(err error) error {
	var remote dbus.Error
	switch {
	case errors.As(err, &remote):
		return translateRemote(remote)
	case errors.As(err, new(dbus.FormatError)):
		return &Error{InvalidArgs, "D-Bus carries only text that is UTF-8 and has no NUL", err}
	case errors.Is(err, context.DeadlineExceeded):
		return &Error{Timeout, "lund did not answer in time", err}
	case errors.Is(err, context.Canceled):
		return &Error{Failed, "the call was abandoned; lund goes on with it", err}
	}
	return &Error{Unavailable, "the connection to the system bus was lost; repeat the call", err}
}

func translateRemote(err dbus.Error) error {
	if kind, ok := strings.CutPrefix(err.Name, api.ErrorPrefix); ok {
		return &Error{Kind(kind), err.Error(), err}
	}
	kind, standard := strings.CutPrefix(err.Name, api.StandardErrorPrefix)
	switch {
	case kind == "NoReply" || kind == "Disconnected":
		return &Error{Unavailable, "lund went away before it answered; repeat the call", err}
	case kind == "ServiceUnknown" || kind == "NameHasNoOwner":
		return &Error{Unavailable, "lund is not on the system bus; is it installed and running? See systemctl status lund", err}
	case !standard || kind == "TimedOut" || strings.HasPrefix(kind, "Spawn."):
		// These come from activation: the bus passes on systemd's errors as they are.
		return &Error{Unavailable, "lund cannot be started (" + err.Error() + "); see systemctl status lund", err}
	}
	return &Error{Kind(kind), err.Error(), err}
}

func isNoOwner(err error) bool {
	var remote dbus.Error
	return errors.As(err, &remote) && remote.Name == api.StandardErrorPrefix+"NameHasNoOwner"
}
