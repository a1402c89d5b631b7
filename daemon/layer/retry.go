package layer

import (
	"errors"
	"hash/fnv"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	// StepTimeout outlasts the 15 s or so in which the kernel gives up on a dead connection.
	StepTimeout = 30 * time.Second

	// QuickTries is how many tries come quickly, because most faults are a link or a daemon that is still starting.
	QuickTries = 4
	// FirstPause follows the first try, and doubles with each of the quick ones.
	FirstPause = 250 * time.Millisecond
	// RefusedFactor stretches the pause after a refusal. That needs a change on the array, and each
	// try costs a process or udev's time.
	RefusedFactor = 6

	// An array that is starting does not know its targets yet, so that counts as a refusal
	// only after about two minutes.
	startingTries = 32
	// Arrays lock an initiator out after repeated bad logins, and each try of a passphrase costs a key derivation.
	firstAuthPause, maxAuthPause = time.Minute, 15 * time.Minute
)

// OpensDevice is taken by a step that holds the device open while nothing is mounted from it,
// and by the check before a detach, which would take that step for a user.
const OpensDevice reconcile.Lock = "device"

// DefaultPolicy is the policy of a step that needs nothing special.
func DefaultPolicy(settings volume.Settings) reconcile.Policy {
	return reconcile.Policy{
		Timeout: StepTimeout,
		Retry:   func(tries int, err error) time.Duration { return Pause(tries, err, settings.RetryInterval) },
	}
}

// Every is a retry policy with one fixed pause.
func Every(pause time.Duration) func(int, error) time.Duration {
	return func(int, error) time.Duration { return pause }
}

// Pause is how long to wait after a number of tries, of which the last ended in err.
func Pause(tries int, err error, interval time.Duration) time.Duration {
	kind := volume.KindOf(err)
	switch {
	case refusesSecret(kind):
		return max(interval, min(firstAuthPause<<min(tries-1, 4), maxAuthPause))
	case kind == volume.WrongDisk, kind == volume.Conflict, kind == volume.NotBlank, kind == volume.Reserved:
		return interval * RefusedFactor
	case tries <= QuickTries:
		return min(interval, FirstPause<<(tries-1))
	case kind == volume.NoSuchTarget && tries > startingTries:
		return interval * RefusedFactor
	}
	return interval
}

func refusesSecret(kind volume.Kind) bool {
	return kind == volume.AuthenticationFailed || kind == volume.WrongPassphrase
}

// Definite reports whether err is an answer that trying again at once would not change.
func Definite(err error) bool {
	switch volume.KindOf(err) {
	case volume.AuthenticationFailed, volume.WrongPassphrase, volume.NoSuchTarget, volume.NoSuchLun, volume.WrongDisk,
		volume.Conflict, volume.Unsupported, volume.InvalidArgs, volume.Busy, volume.Reserved:
		return true
	default:
		return errors.Is(err, host.ErrRefused) || errors.Is(err, host.ErrUnknownName) || errors.Is(err, volume.ErrDrained)
	}
}

// RefusedSince reports whether f is a definite answer that was given at or after a time.
func RefusedSince(f reconcile.Failure, since time.Time) bool {
	return Definite(f.Err) && !f.At.Before(since)
}

// InputOf turns a name into one of a policy's Inputs.
func InputOf(name string) uint64 {
	hash := fnv.New64()
	hash.Write([]byte(name))
	return hash.Sum64()
}
