package lunplan

import (
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// The steps on one path.
const (
	Resolve            reconcile.Op = "resolve"
	Login              reconcile.Op = "log in"
	ReachPortal        reconcile.Op = "reach the portal"
	Scan               reconcile.Op = "scan"
	ReleaseToUdev      reconcile.Op = "release the disk to udev"
	SetRunning         reconcile.Op = "set the disk running"
	SetOffline         reconcile.Op = "set the disk offline"
	Identify           reconcile.Op = "identify"
	TriggerUdev        reconcile.Op = "trigger udev for the disk"
	Rescan             reconcile.Op = "rescan"
	FailPath           reconcile.Op = "fail the path"
	ReinstatePath      reconcile.Op = "reinstate the path"
	HandBackPath       reconcile.Op = "hand the path back to multipathd"
	ForgetPath         reconcile.Op = "keep the disk from multipathd"
	SetRecoveryTimeout reconcile.Op = "set session timeout"
	RemoveDisk         reconcile.Op = "remove disk"
	LeaveSession       reconcile.Op = "leave session"
	AbandonSession     reconcile.Op = "abandon session"
	Register           reconcile.Op = "register the path"
	Defend             reconcile.Op = "defend the LUN"
)

// The steps on the whole volume.
const (
	Discover         reconcile.Op = "discover"
	SetRideOut       reconcile.Op = "set ride_out"
	AddToMap         reconcile.Op = "add paths"
	ResizeMap        reconcile.Op = "resize map"
	SetReadOnly      reconcile.Op = "set read-only"
	SetWritable      reconcile.Op = "set writable"
	CheckDetach      reconcile.Op = "check that it can be detached"
	FlushForShutdown reconcile.Op = "flush for the shutdown"
	StopQueueing     reconcile.Op = "stop queueing"
	Force            reconcile.Op = "force"
	RemoveMap        reconcile.Op = "remove map"
	AwaitMultipathd  reconcile.Op = "wait for multipathd"
	Tidy             reconcile.Op = "tidy"

	HideMap         reconcile.Op = "hide the map"
	UnhideMap       reconcile.Op = "unhide the map"
	Acquire         reconcile.Op = "reserve the LUN"
	FailForeignDisk reconcile.Op = "keep a foreign disk out of use"
	ResumeBarrier   reconcile.Op = "resume the write barrier"
	FailBarrier     reconcile.Op = "fail the write barrier"
	RemoveBarrier   reconcile.Op = "remove the write barrier"
	Park            reconcile.Op = "park the reservation"
)

// wholeVolume is the subject of the steps that belong to no path.
const wholeVolume = ""

// Step is a step of this layer.
type Step = reconcile.Step[Args]

// Args is what a step works on.
type Args struct {
	Path    Path        // of a step on one path; and the one that Acquire uses
	Disks   []host.Disk // of AddToMap
	Foreign []string    // of FailForeignDisk
	Removal Removal     // of RemoveDisk
	// Repairs is the part that the step puts back, or "" if someone has asked for the step.
	Repairs volume.Part
}

// Removal says why and how a disk is removed.
type Removal struct {
	Refusal     error // why this LUN must not be scanned again soon
	IgnoreUsers bool
}

const (
	// reconnectTime is several of iscsid's tries at a lost connection.
	reconnectTime = 15 * time.Second
	// LastFlush is how long a forced detach or a stop spends on saving what it can.
	LastFlush = 10 * time.Second
	// reconfigureTime covers a reconfigure of many maps.
	reconfigureTime = time.Minute
	// returnPoll is how often a detach looks whether a path that is on its way back has arrived.
	returnPoll = time.Second
)

const (
	// barrierLock has the steps on the barrier take turns, so that none resumes what another has suspended.
	barrierLock reconcile.Lock = "barrier"
	// reloadLock is taken by the steps that make multipathd load a new table.
	reloadLock reconcile.Lock = "reload"
	addingLock reconcile.Lock = "adding paths"
)

func orderLock(p Path) reconcile.Lock   { return reconcile.Lock("order " + p.ID) }
func runningLock(p Path) reconcile.Lock { return reconcile.Lock("set running " + p.ID) }

var repairedBy = map[reconcile.Op]volume.Part{
	Login: volume.SessionPart, Scan: volume.DiskPart, SetRunning: volume.DiskPart, Register: volume.DiskPart,
	AddToMap: volume.MapPart, ReinstatePath: volume.MapPart,
}

func (s *State) volumeStep(op reconcile.Op) Step { return s.step(op, wholeVolume, Args{}) }

func (s *State) pathStep(op reconcile.Op, p Path) Step { return s.step(op, p.ID, Args{Path: p}) }

func (s *State) removalStep(p Path, removal Removal) Step {
	return s.step(RemoveDisk, p.ID, Args{Path: p, Removal: removal})
}

func (s *State) step(op reconcile.Op, subject string, args Args) Step {
	step := Step{Key: reconcile.Key{Op: op, Subject: subject}, Args: args, Policy: layer.DefaultPolicy(s.Settings)}
	if subject != wholeVolume {
		step.About = reconcile.About{Field: "portal", Value: args.Path.Record.Portal.String()}
	}
	if s.Record.Phase == records.Attached && !s.Intent.Updating {
		step.Args.Repairs = repairedBy[op]
	}
	s.setTiming(&step.Policy, op, args)
	s.setLocks(&step.Policy, op, args.Path)
	return step
}

// setTiming has the timeouts and pauses that differ from the default.
func (s *State) setTiming(policy *reconcile.Policy, op reconcile.Op, args Args) {
	switch op {
	case Login, Discover:
		policy.Timeout += s.Settings.LoginTimeout
		policy.CancelIfUnplanned = true
	case Resolve:
		policy.CancelIfUnplanned = true
	case ReachPortal:
		policy.FirstDelay, policy.Retry = reconnectTime, layer.Every(reconnectTime)
		policy.CancelIfUnplanned = true
	case Identify:
		policy.Routine = true
	case TriggerUdev:
		policy.FirstDelay, policy.Retry = layer.RetriggerPause, layer.Every(layer.RetriggerPause)
	case AddToMap:
		policy.Inputs = instancesOf(args.Disks) // a disk that has just become ready does not wait for the others
	case HandBackPath:
		policy.Timeout = LastFlush
	case AwaitMultipathd:
		policy.Timeout, policy.CancelIfUnplanned = reconfigureTime, true
		if s.Intent.Goal == layer.Shutdown {
			policy.Timeout = LastFlush // lund's stop has a time limit, and more steps follow
		}
	case CheckDetach:
		policy.Timeout, policy.Retry = 0, layer.Every(returnPoll) // the callers keep their own time
		policy.Inputs, policy.CancelIfUnplanned = []uint64{uint64(s.Intent.DetachCheck.Serial)}, true
	case Acquire:
		policy.Timeout = 0
		// The refusal of a caller who allowed less does not delay one who allows more.
		for level := range uint64(s.Intent.Takeover) {
			policy.Inputs = append(policy.Inputs, level)
		}
	case Defend:
		policy.Timeout, policy.Retry = 0, urgently(policy.Retry)
		policy.Inputs, policy.RestartOnNewInput = []uint64{args.Path.Disk.Instance}, true
		policy.CancelIfUnplanned = true
	case ResumeBarrier, FailBarrier:
		policy.Retry = urgently(policy.Retry)
	case Register:
		policy.Retry = s.registrationRetry(args.Path, policy.Retry)
	}
}

// urgently retries within a second, whatever is configured. It is for the steps whose delay risks the reservation or stalls I/O.
func urgently(retry func(int, error) time.Duration) func(int, error) time.Duration {
	return func(tries int, err error) time.Duration { return min(retry(tries, err), time.Second) }
}

// registrationRetry backs far off from a registration that keeps failing, since each try pauses the writer.
// Once the key has been sent, the writer is paused until a try succeeds.
func (s *State) registrationRetry(p Path, retry func(int, error) time.Duration) func(int, error) time.Duration {
	if p.Record.Registering {
		return urgently(retry)
	}
	longPause := layer.RefusedFactor * s.Settings.RetryInterval
	return func(tries int, err error) time.Duration {
		if err != nil && tries > layer.QuickTries && volume.KindOf(err) != volume.Unreachable {
			return max(retry(tries, err), longPause)
		}
		return retry(tries, err)
	}
}

// setLocks says which steps must not overlap.
func (s *State) setLocks(policy *reconcile.Policy, op reconcile.Op, p Path) {
	takeTurns := func(lock reconcile.Lock) {
		policy.Takes, policy.WaitsFor = append(policy.Takes, lock), append(policy.WaitsFor, lock)
	}
	switch op {
	case Register, ResumeBarrier, FailBarrier, RemoveBarrier:
		takeTurns(barrierLock)
	case CheckDetach:
		takeTurns(layer.OpensDevice)
	case FailPath, ReinstatePath, SetOffline:
		takeTurns(orderLock(p))
	case HandBackPath:
		policy.WaitsFor = []reconcile.Lock{orderLock(p), barrierLock}
	case AddToMap:
		s.setReloadLocks(policy)
		policy.Takes = append(policy.Takes, addingLock)
	case ForgetPath:
		s.setReloadLocks(policy)
		policy.WaitsFor = append(policy.WaitsFor, addingLock) // that may yet tell multipathd of the disk
	case ResizeMap, RemoveDisk:
		s.setReloadLocks(policy)
	case SetRunning:
		policy.Takes = []reconcile.Lock{runningLock(p)}
		if s.unconfirmed(p) {
			policy.WaitsFor = []reconcile.Lock{reloadLock}
		}
	}
}

// setReloadLocks keeps an unconfirmed disk from being set running during a reload. See UnconfirmedDisks.
func (s *State) setReloadLocks(policy *reconcile.Policy) {
	policy.Takes = []reconcile.Lock{reloadLock}
	for _, p := range s.Paths {
		if s.unconfirmed(p) {
			policy.WaitsFor = append(policy.WaitsFor, runningLock(p))
		}
	}
}

func instancesOf(disks []host.Disk) []uint64 {
	var instances []uint64
	for _, disk := range disks {
		instances = append(instances, disk.Instance)
	}
	return instances
}

// Abandoned lists the kinds of step that are cancelled now, since nobody wants what they would bring.
func (s *State) Abandoned() []reconcile.Op {
	switch {
	case s.Intent.Goal == layer.Down, s.Fenced():
		return []reconcile.Op{Identify, Acquire, Register}
	case s.Intent.Goal == layer.Shutdown:
		// A registration that was cut short would leave the barrier suspended, with writes behind it.
		return []reconcile.Op{Identify, Acquire}
	}
	return nil
}

// StillMatters reports whether the history of a step is kept although the plan no longer has it.
func (s *State) StillMatters(key reconcile.Key) bool {
	i := slices.IndexFunc(s.Paths, func(p Path) bool { return p.ID == key.Subject })
	switch {
	case key.Op == AddToMap:
		return s.any(func(p Path) bool { return p.Diagnosis.Next == Identify }) // it only waits for a fresh identity
	case key.Op == Acquire:
		return s.GoingUp() && !s.Holds() // the refusal stands while the path that brought it is away
	case i < 0, key.Op == ReachPortal:
		return false
	case key.Op == TriggerUdev:
		return s.Paths[i].Diagnosis.Next == Identify // a routine check does not begin the wait for udev anew
	}
	return !s.Paths[i].Diagnosis.Works || !s.GoingUp()
}

// AwaitsSession reports whether a step can have failed only for want of a session. It deserves a try as soon as there is one.
func (s *State) AwaitsSession(key reconcile.Key) bool {
	needsSession := slices.Contains([]reconcile.Op{Scan, Identify, ReinstatePath, Register}, key.Op)
	return needsSession && s.any(func(p Path) bool { return p.ID == key.Subject && !p.SessionUp() })
}
