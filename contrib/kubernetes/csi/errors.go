package csi

import (
	"cmp"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lund-storage/lund/dbus/client"
)

var codeOf = map[client.Kind]codes.Code{
	client.InvalidArgs:          codes.InvalidArgument,
	client.AccessDenied:         codes.PermissionDenied,
	client.AuthenticationFailed: codes.PermissionDenied,
	client.WrongPassphrase:      codes.PermissionDenied,
	client.NotFound:             codes.NotFound,
	client.NoSuchTarget:         codes.NotFound,
	client.NoSuchLun:            codes.NotFound,
	client.Conflict:             codes.FailedPrecondition,
	client.WrongDisk:            codes.FailedPrecondition,
	client.Busy:                 codes.FailedPrecondition,
	client.Reserved:             codes.FailedPrecondition,
	client.Fenced:               codes.FailedPrecondition,
	client.NotBlank:             codes.FailedPrecondition,
	client.Unsupported:          codes.FailedPrecondition,
	client.Unreachable:          codes.Unavailable,
	client.TooFewPaths:          codes.Unavailable,
	client.HostNotReady:         codes.Unavailable,
	client.Unavailable:          codes.Unavailable,
	client.Timeout:              codes.DeadlineExceeded,
}

// translate keeps lund's name for the error at the start of the message.
func translate(err error) error {
	if err == nil {
		return nil
	}
	return status.Error(cmp.Or(codeOf[client.KindOf(err)], codes.Internal), err.Error())
}

// unfinished is for a failure that leaves something to undo. kubelet takes most codes to mean that
// nothing is staged or published, and would never ask for that.
func unfinished(err error) error {
	if client.KindOf(err) == client.Timeout {
		return translate(err)
	}
	return status.Error(codes.Unavailable, err.Error())
}

func need(field, value string) error {
	if value == "" {
		return status.Errorf(codes.InvalidArgument, "%s is missing", field)
	}
	return nil
}

func precondition(format string, args ...any) error {
	return status.Errorf(codes.FailedPrecondition, format, args...)
}
