package mounts

import (
	"context"

	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/layer/mounts/mountplan"
	"github.com/lund-storage/lund/daemon/mountpoints"
	"github.com/lund-storage/lund/daemon/reconcile"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// result is what a step has found out. Most steps find out nothing, and the others set their own fields.
type result struct {
	failure string           // CheckFS: why the filesystem no longer works, or ""
	before  mountplan.Memory // CheckFS: the memory that it has answered
	size    uint64           // GrowFS: the size of the LUN; TrimFS: what it has discarded
	settled bool             // CheckMark: it need not be repeated
}

// job is a step at work. It runs in a goroutine of its own, and so has only what does not change.
type job struct {
	env         layer.Env
	host        Host
	mountPoints *mountpoints.Keeper
	verifier    layer.Verifier
	state       *mountplan.State
	step        mountplan.Step
	device      layer.Device // state.Below
}

type action func(job, context.Context) (result, error)

// simple is an action that has no result.
func simple(do func(job, context.Context) error) action {
	return func(j job, ctx context.Context) (result, error) { return result{}, do(j, ctx) }
}

var actions = map[reconcile.Op]action{
	mountplan.MakeMount:      simple(job.mount),
	mountplan.Unmount:        simple(job.unmount),
	mountplan.Remount:        simple(job.remount),
	mountplan.ClearImmutable: simple(job.clearImmutable),
	mountplan.CheckFS:        job.checkFilesystem,
	mountplan.GrowFS:         job.grow,
	mountplan.TrimFS:         job.trim,
	mountplan.StopUsers:      simple(job.stopUsers),
	mountplan.StartUsers:     job.startUsers,
	mountplan.CheckMark:      job.checkMark,
	mountplan.SetReadOnly:    simple(job.setReadOnly),
	mountplan.SetWritable:    simple(job.setWritable),
	mountplan.Tidy:           simple(job.tidy),
}

func (l *Layer) action(step mountplan.Step, _ reconcile.Attempt) reconcile.Action[result] {
	j := job{env: l.env, host: l.host, mountPoints: l.mountPoints, verifier: l.verifier, state: l.state, step: step, device: l.state.Below}
	do := actions[step.Key.Op]
	return func(ctx context.Context) (result, error) { return do(j, ctx) }
}

func (j job) unmount(ctx context.Context) error {
	m := j.step.Args.Mount
	if m.Mounted != nil && m.Foreign != nil {
		return volume.Errorf(volume.Busy, "%s is mounted over it; unmount that first", m.Foreign.Source)
	}
	if m.Mounted != nil && !j.step.Args.Lazy {
		end, err := j.mountPoints.BeginUnmount(ctx, m.Directory())
		if err != nil {
			return err
		}
		defer end()
	}
	if m.Mounted != nil {
		err := j.host.Mounter.UnmountAt(ctx, m.Directory(), j.step.Args.Lazy)
		if err != nil {
			return err
		}
		j.env.Log.Info("unmounted", "directory", m.Directory())
		_ = j.clearMark(ctx) // so that another host may mount it at once; CheckMark tries again
	}
	// A teardown gives its directories back at its end.
	if m.GivesUpDirectory() && j.state.Intent.Goal == layer.Up {
		stopUnit := j.state.IsLastMount(m) && !j.mountPoints.MountUnitRequires(ctx, j.env.Name)
		j.mountPoints.Release(j.env.Name, []string{m.Directory()}, stopUnit)
	}
	return nil
}

func (j job) remount(ctx context.Context) error {
	mounted, options := *j.step.Args.Mount.Mounted, j.step.Args.Request.Mount.Options
	err := j.host.Mounter.Reconfigure(ctx, mounted, options, j.state.OptionsInForce())
	if err != nil {
		return err
	}
	return j.host.Mounter.SetMountFlags(ctx, mounted, options)
}

func (j job) clearImmutable(context.Context) error {
	j.mountPoints.Apply(j.step.Key.Subject)
	return nil
}

func (j job) checkFilesystem(ctx context.Context) (result, error) {
	memory := j.state.Memory
	failure, err := j.host.Mounter.FailureOf(ctx, *j.state.Filesystem(), memory.Check == mountplan.ThoroughCheck)
	return result{failure: failure, before: memory}, err
}

func (j job) grow(ctx context.Context) (result, error) {
	return result{size: j.state.Record.LUN.Size}, j.host.Mounter.Grow(ctx, *j.state.Filesystem())
}

func (j job) trim(ctx context.Context) (result, error) {
	bytes, err := j.host.Trimmer.Trim(ctx, *j.state.Filesystem())
	return result{size: bytes}, err
}

func (j job) stopUsers(ctx context.Context) error {
	j.env.Log.Warn("recovering the filesystem; its services are stopped until it is mounted again", "reason", j.state.Memory.Failure)
	return j.host.Units.RestartVolumeUnit(ctx, j.env.Name)
}

func (j job) startUsers(ctx context.Context) (result, error) {
	started, err := j.host.Units.StartFailedUsers(ctx, j.env.Name)
	for _, unit := range started {
		j.env.Log.Warn("starting a failed service after an outage", "service", unit)
	}
	return result{before: j.state.Memory}, err
}

func (j job) setReadOnly(ctx context.Context) error {
	if !j.state.AnyMounted() {
		err := driver.CheckUnused(ctx, j.host.Devices, "it would become read-only, but it", j.device.Name)
		if err != nil {
			return err
		}
	}
	return j.host.Devices.SetReadOnly(j.device.Name, true)
}

func (j job) setWritable(context.Context) error {
	return j.host.Devices.SetReadOnly(j.device.Name, false)
}

func (j job) tidy(context.Context) error {
	j.mountPoints.Release(j.env.Name, j.state.ReleasedByTeardown(), j.state.Record.Phase == records.Detaching)
	return nil
}
