package lun

import (
	"context"
	"net/netip"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/lun/lunplan"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/volume"
)

// result is what a step has found out. Most steps find out nothing, and the others set their own field.
type result struct {
	address  netip.AddrPort      // Resolve
	answered bool                // ReachPortal
	inquiry  inquiry             // Identify
	offer    offer               // Discover
	rideOut  volume.RideOut      // SetRideOut
	spared   bool                // RemoveDisk has left the disk to its user
	deferred bool                // RemoveBarrier may have left it to its last close
	takeover volume.Takeover     // what Acquire was allowed
	lost     *fencing.LostError  // Defend
	check    lunplan.CheckResult // CheckDetach; zero if it has to be repeated
}

// job is a step at work. It runs in a goroutine of its own, and so has only what does not change.
type job struct {
	env     layer.Env
	shared  *Shared
	host    Host
	defence *defenceReports
	state   *lunplan.State
	args    lunplan.Args
	path    lunplan.Path // args.Path
	attempt reconcile.Attempt

	lastUser bool           // LeaveSession: no other path had claimed the session
	mapEntry host.UdevEntry // Tidy: udev's entry for the last map
}

type action func(job, context.Context) (result, error)

// simple is an action that has no result.
func simple(do func(job, context.Context) error) action {
	return func(j job, ctx context.Context) (result, error) { return result{}, do(j, ctx) }
}

var actions = map[reconcile.Op]action{
	lunplan.Resolve:            job.resolve,
	lunplan.Login:              simple(job.login),
	lunplan.ReachPortal:        job.reachPortal,
	lunplan.Scan:               simple(job.scan),
	lunplan.ReleaseToUdev:      simple(job.releaseToUdev),
	lunplan.SetRunning:         simple(job.setRunning),
	lunplan.SetOffline:         simple(job.setOffline),
	lunplan.Identify:           job.identify,
	lunplan.TriggerUdev:        simple(job.triggerUdev),
	lunplan.Rescan:             simple(job.rescan),
	lunplan.FailPath:           simple(job.failPath),
	lunplan.ReinstatePath:      simple(job.reinstatePath),
	lunplan.HandBackPath:       simple(job.reinstatePath),
	lunplan.ForgetPath:         simple(job.forgetPath),
	lunplan.SetRecoveryTimeout: simple(job.setRecoveryTimeout),
	lunplan.AbandonSession:     simple(job.abandonSession),
	lunplan.Discover:           job.discover,
	lunplan.SetRideOut:         job.setRideOut,
	lunplan.AddToMap:           simple(job.addToMap),
	lunplan.ResizeMap:          simple(job.resizeMap),
	lunplan.SetReadOnly:        simple(job.setReadOnly),

	lunplan.HideMap:         simple(job.hideMap),
	lunplan.UnhideMap:       simple(job.unhideMap),
	lunplan.Acquire:         job.acquire,
	lunplan.Register:        simple(job.register),
	lunplan.Defend:          job.defend,
	lunplan.FailForeignDisk: simple(job.failForeignDisks),
	lunplan.ResumeBarrier:   simple(job.resumeBarrier),
	lunplan.FailBarrier:     simple(job.failBarrier),

	lunplan.CheckDetach:      job.checkDetach,
	lunplan.FlushForShutdown: simple(job.flushForShutdown),
	lunplan.StopQueueing:     simple(job.stopQueueing),
	lunplan.Force:            simple(job.force),
	lunplan.RemoveBarrier:    job.removeBarrier,
	lunplan.Park:             simple(job.park),
	lunplan.RemoveMap:        simple(job.removeMap),
	lunplan.SetWritable:      simple(job.setWritable),
	lunplan.RemoveDisk:       job.removeDisk,
	lunplan.LeaveSession:     simple(job.leaveSession),
	lunplan.AwaitMultipathd:  simple(job.awaitMultipathd),
	lunplan.Tidy:             simple(job.tidy),
}

// action notes in the layer's memory that a step begins, and returns the step.
func (l *Layer) action(step lunplan.Step, attempt reconcile.Attempt) reconcile.Action[result] {
	p := step.Args.Path
	j := job{
		env: l.env, shared: l.shared, host: l.host, defence: &l.defence,
		state: l.state, args: step.Args, path: p, attempt: attempt, mapEntry: l.mapWatch.entry,
	}
	switch step.Key.Op {
	case lunplan.Identify:
		l.memoryOf(p.ID).Recheck = false
	case lunplan.FailPath:
		l.memoryOf(p.ID).Order = lunplan.OrderSent
	case lunplan.RemoveDisk:
		l.noteRefusedDisk(p, step.Args.Removal.Refusal)
	case lunplan.LeaveSession:
		j.lastUser = l.shared.Sessions.Unclaim(p.Record.SessionKey(), l.userOf(p.Record))
		l.memoryOf(p.ID).Claimed = false
	case lunplan.RemoveMap:
		l.memory.Teardown.MapRemovalTried = true
	}
	do := actions[step.Key.Op]
	return func(ctx context.Context) (result, error) { return do(j, ctx) }
}

func (l *Layer) noteRefusedDisk(p lunplan.Path, refusal error) {
	if refusal == nil {
		return
	}
	m, now := l.memoryOf(p.ID), l.state.Now
	if m.Refusal.Err == nil || m.Refusal.Err.Error() != refusal.Error() {
		l.env.Log.Error("refusing a path", "portal", p.Record.Portal.String(), "error", refusal)
	}
	m.Refusal = reconcile.Failure{Err: refusal, At: now}
	// Each scan could give multipathd a moment's sight of the wrong disk, so scans are rare.
	pause := reconcile.Jitter(layer.Pause(1, refusal, l.state.Settings.RetryInterval))
	l.steps.Postpone(reconcile.Key{Op: lunplan.Scan, Subject: p.ID}, now.Add(pause))
}

func (j job) wwid() string { return j.state.Memory.WWID }

func (j job) checkUnused(ctx context.Context, what string, devices ...string) error {
	return driver.CheckUnused(ctx, j.host.Devices, what, devices...)
}
