// Package host describes what is on a machine: sessions, disks, maps, mounts and events. It holds
// only data, so that planning code can use it. The interfaces that act are in package driver.
package host

import (
	"errors"
)

// ErrRefused is wrapped by an Unreachable error when the portal's machine answered that
// nothing listens there. Unlike silence, that is a definite answer.
var ErrRefused = errors.New("connection refused")

// ErrUnknownName is wrapped in the same way when the resolver says that a host name does not exist.
var ErrUnknownName = errors.New("no such host")

// ErrEarlierWritesLost is returned by a Flush that has worked, if the kernel had not yet reported an earlier write that failed.
var ErrEarlierWritesLost = errors.New("earlier writes had failed")
