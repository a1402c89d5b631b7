package mountplan

import (
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/volume"
)

// The steps on one directory.
const (
	MakeMount      reconcile.Op = "mount"
	Unmount        reconcile.Op = "unmount"
	ClearImmutable reconcile.Op = "release the mount point"
)

// Remount applies one caller's options. Its subject is the request.
const Remount reconcile.Op = "remount"

// The steps on the whole filesystem.
const (
	CheckFS     reconcile.Op = "check the filesystem"
	GrowFS      reconcile.Op = "grow the filesystem"
	TrimFS      reconcile.Op = "trim the filesystem"
	StopUsers   reconcile.Op = "stop the volume's services"
	StartUsers  reconcile.Op = "start the volume's failed services"
	CheckMark   reconcile.Op = "read the mount mark"
	SetReadOnly reconcile.Op = "set read-only"
	SetWritable reconcile.Op = "set writable"
	Tidy        reconcile.Op = "release the mount points"
)

const wholeFilesystem = ""

// These steps take turns, since each holds a mount or the device.
var takeTurns = []reconcile.Op{MakeMount, Unmount, Remount, CheckFS, GrowFS, CheckMark, SetReadOnly, SetWritable}

const (
	filesystemLock reconcile.Lock = "filesystem"
	// trimLock is apart from that because a trim can take hours, and is only in the way of an unmount.
	trimLock reconcile.Lock = "trim"
)

const (
	// remountDelay lets "umount" and then "lunctl detach" work as people expect.
	remountDelay = 5 * time.Second
	// ShutdownWait is how long a shutdown waits for the users of a mount. They are stopping too, though not
	// in any order with lund unless they depend on lund-volume@. lund's mounts are not marked _netdev:
	// systemd would then unmount them beside the stopping services rather than after them.
	ShutdownWait = 20 * time.Second
)

// Step is a step of this layer.
type Step = reconcile.Step[Args]

// Args is what a step works on.
type Args struct {
	Mount   Mount
	Request Request // of Remount
	Lazy    bool    // of Unmount
}

func (s *State) filesystemStep(op reconcile.Op) Step { return s.step(op, wholeFilesystem, Args{}) }

func (s *State) mountStep(op reconcile.Op, args Args) Step {
	step := s.step(op, args.Mount.Directory(), args)
	step.About = reconcile.About{Field: "directory", Value: args.Mount.Directory()}
	return step
}

func (s *State) step(op reconcile.Op, subject string, args Args) Step {
	policy := layer.DefaultPolicy(s.Settings)
	if slices.Contains(takeTurns, op) {
		policy.Takes = []reconcile.Lock{filesystemLock}
		if !s.AnyMounted() {
			policy.Takes = append(policy.Takes, layer.OpensDevice)
		}
		policy.WaitsFor = policy.Takes
	}
	switch op {
	case TrimFS:
		policy.Takes = []reconcile.Lock{trimLock}
	case Unmount:
		policy.WaitsFor = append(slices.Clone(policy.WaitsFor), trimLock)
	}
	s.setTiming(&policy, op, args)
	return Step{Key: reconcile.Key{Op: op, Subject: subject}, Policy: policy, Args: args}
}

// setTiming lets the slow steps take as long as the disk needs. Their callers keep their own time.
func (s *State) setTiming(policy *reconcile.Policy, op reconcile.Op, args Args) {
	switch op {
	case MakeMount:
		policy.Timeout, policy.Retry = 0, mountRetry(policy.Retry)
		if args.Mount.WasMounted {
			policy.FirstDelay = remountDelay
		}
	case Unmount:
		policy.Timeout = 0
		if s.Intent.Goal == layer.Shutdown {
			policy.Timeout, policy.Retry = ShutdownWait, layer.Every(layer.FirstPause)
		}
	case Remount:
		policy.Timeout = max(args.Request.Deadline.Sub(s.Now), time.Second)
	case GrowFS:
		policy.Timeout = 0
	case TrimFS, StopUsers:
		policy.Timeout, policy.CancelIfUnplanned = 0, true
	case CheckFS:
		policy.Routine = true
	}
}

// mountRetry backs far off from a mount that keeps failing, since each try may be a whole fsck.
func mountRetry(retry func(int, error) time.Duration) func(int, error) time.Duration {
	return func(tries int, err error) time.Duration {
		if tries > layer.QuickTries && volume.KindOf(err) == volume.Failed {
			return max(retry(tries, err), time.Minute)
		}
		return retry(tries, err)
	}
}

// StillMatters reports whether the history of a step is kept although the plan no longer has it.
// A failure stands while its mount waits for a path, or its caller to hear.
func (s *State) StillMatters(key reconcile.Key) bool {
	m, listed := s.MountAt(key.Subject)
	isStillToDo := listed && (m.Mounted == nil) == (key.Op == MakeMount)
	return isStillToDo && s.Steps[key].Last.Err != nil
}
