package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// op is a kind of step.
type op string

// Steps on one route.
const (
	opResolve  op = "resolve"
	opLogin    op = "log in"
	opScan     op = "scan"
	opVouch    op = "show the disk to udev"
	opRevive   op = "revive disk"
	opIdentify op = "identify"
	opAnnounce op = "announce disk"
	opRescan   op = "rescan"
	opHold     op = "hold path"
	opUnhold   op = "release path"
	opForget   op = "keep the disk from multipathd"
	opHoldIO   op = "set session timeout"
	opDiscard  op = "remove disk"
	opLeave    op = "leave session"
	opAbandon  op = "abandon session"
)

// Steps on the whole volume.
const (
	opDiscover     op = "discover"
	opAdmit        op = "add paths"
	opResize       op = "resize map"
	opProtect      op = "set read-only"
	opUnprotect    op = "set writable"
	opLink         op = "link"
	opStopQueueing op = "stop queueing"
	opForce        op = "force"
	opRemoveMap    op = "remove map"
	opTidy         op = "tidy"
)

// Steps on the filesystem.
const (
	opMount   op = "mount"
	opUnmount op = "unmount"
	opCheckFS op = "check the filesystem"
	opGrowFS  op = "grow the filesystem"

	opCheckMark op = "read the mount mark"
)

// Steps on the reservation and the gate of an exclusive volume.
const (
	opVeil       op = "hide the map"
	opAcquire    op = "reserve the LUN"
	opEnrol      op = "admit path"
	opDefend     op = "defend the LUN"
	opBar        op = "keep a foreign disk out of use"
	opOpenGate   op = "open the gate"
	opKillGate   op = "fail the gate"
	opRemoveGate op = "remove the gate"
	opPark       op = "park the reservation"
)

func (o op) onGate() bool {
	return o == opEnrol || o == opOpenGate || o == opKillGate || o == opRemoveGate
}

func (o op) onFence() bool {
	return o.onGate() || o == opVeil || o == opAcquire || o == opDefend || o == opBar || o == opPark
}

func (o op) onFilesystem() bool {
	return o == opMount || o == opUnmount || o == opCheckFS || o == opGrowFS || o == opCheckMark
}

// step is one thing that the plan wants done.
type step struct {
	op    op
	path  path  // zero for the whole volume
	place place // of a mount or unmount

	disks     []host.Disk // opAdmit, opDefend
	via       path        // opAcquire
	names     []string    // opBar
	refusal   error       // opDiscard: why this LUN must not be scanned again soon
	unguarded bool        // opDiscard: do not ask who uses the disk
}

type attemptKey struct {
	op        op
	route     routeKey
	directory string
}

func (s step) key() attemptKey { return attemptKey{s.op, s.path.key, s.place.Directory} }

// attempt is the recent history of one step. Success counts as a try too: a step that is
// wanted again after succeeding had no effect, and must not spin.
type attempt struct {
	cancel context.CancelFunc // set while it runs
	tries  int
	after  time.Time // not again before this
	// notBefore is a delay imposed from outside, which the step's own success does not shorten.
	notBefore time.Time
	ended     time.Time // of the last try, or when the back-off was last reset
	err       error
	errAt     time.Time
	disks     []host.Disk
}

func (at *attempt) due() time.Time {
	if at.notBefore.After(at.after) {
		return at.notBefore
	}
	return at.after
}

type attempts map[attemptKey]*attempt

func (a attempts) runs(key attemptKey) bool { return a[key] != nil && a[key].cancel != nil }

func (a attempts) running(route routeKey, ops ...op) bool {
	return slices.ContainsFunc(ops, func(op op) bool { return a.runs(attemptKey{op: op, route: route}) })
}

// failure is an error and when it happened, so that a call is not judged by older news.
type failure struct {
	err error
	at  time.Time
}

func (a attempts) failure(route routeKey, op op) failure {
	return a.of(attemptKey{op: op, route: route})
}

func (a attempts) of(key attemptKey) failure {
	if at := a[key]; at != nil {
		return failure{at.err, at.errAt}
	}
	return failure{}
}

// reset ends the back-off of the attempts that match.
func (a attempts) reset(now time.Time, match func(attemptKey, *attempt) bool) {
	for key, at := range a {
		if match(key, at) {
			at.tries, at.after, at.notBefore, at.ended = 0, time.Time{}, time.Time{}, now
		}
	}
}

const (
	// The first tries come quickly, because most faults are a link or a daemon still coming up.
	firstDelay = 250 * time.Millisecond
	quickTries = 4
	// A refusal needs a change on the array, and each try costs a process or udev's time.
	refusedFactor = 6
	// An array that is starting does not know its targets yet, so that counts as a refusal
	// only after about two minutes.
	startingTries = 32
	// Arrays lock an initiator out after repeated bad logins.
	firstAuthDelay, maxAuthDelay = time.Minute, 15 * time.Minute
)

// delay is how long to wait after the given number of tries, of which the last ended in err.
func delay(tries int, err error, interval time.Duration) time.Duration {
	d := interval
	switch kind := volume.KindOf(err); {
	case kind == volume.AuthenticationFailed:
		d = max(interval, min(firstAuthDelay<<min(tries-1, 4), maxAuthDelay))
	case kind == volume.WrongDisk || kind == volume.Conflict || kind == volume.NotBlank || kind == volume.Reserved:
		d = interval * refusedFactor
	case tries <= quickTries:
		d = min(interval, firstDelay<<(tries-1))
	case kind == volume.NoSuchTarget && tries > startingTries:
		d = interval * refusedFactor
	}
	// Hosts that lost one array together should not all return in the same instant.
	return d - rand.N(d/5+1) //nolint:gosec // jitter is no secret
}

// definite reports whether err is an answer that trying again at once would not change.
func definite(err error) bool {
	switch volume.KindOf(err) {
	case volume.AuthenticationFailed, volume.NoSuchTarget, volume.NoSuchLun, volume.WrongDisk,
		volume.Conflict, volume.Unsupported, volume.InvalidArgs, volume.Busy, volume.Reserved:
		return true
	default:
		return errors.Is(err, host.ErrRefused) || errors.Is(err, host.ErrUnknownName)
	}
}
