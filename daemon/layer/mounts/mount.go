package mounts

import (
	"context"
	"errors"

	"github.com/google/uuid"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/driver"
	"github.com/lund-storage/lund/daemon/layer/mounts/mountplan"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// mount does all that one mount needs. Reading the disk and acting on what it holds are one
// step, so that nothing is ever done on the strength of an old reading.
func (j job) mount(ctx context.Context) error {
	entry := j.step.Args.Mount.Record
	mount := entry.Mount
	mount.AssumeUnmounted = j.state.HasRequest(mount.Directory, func(m volume.Mount) bool { return m.AssumeUnmounted })
	err := j.checkMountPoint(ctx)
	if err != nil {
		return err
	}
	release, err := j.holdDevice(ctx)
	if err != nil {
		return err
	}
	defer release()
	fs, err := j.prepare(ctx, mount)
	if err != nil {
		return err
	}
	j.mountPoints.Claim(j.state.Record, entry)
	j.mountPoints.Apply(mount.Directory)
	switch {
	case mount.Block:
		err = j.host.Mounter.Mount(ctx, j.device.Name, fs, mount)
	case j.device.ReadOnly:
		err = j.mountReadOnlyDevice(ctx, fs, mount)
	default:
		err = j.mountWritableDevice(ctx, fs, mount)
	}
	if err != nil {
		return err
	}
	j.env.Log.Info("mounted", "directory", mount.Directory)
	j.mountPoints.ApplyBelow(mount.Directory) // the mount points of other volumes may lie on this one
	return nil
}

func (j job) checkMountPoint(ctx context.Context) error {
	m := j.step.Args.Mount
	if m.Foreign != nil {
		return volume.Errorf(volume.Conflict, "%s is mounted there", m.Foreign.Source)
	}
	// systemd may be unmounting it.
	if !m.Record.Fresh && j.host.Machine.ShuttingDown(ctx) {
		return volume.Errorf(volume.HostNotReady, "the host is shutting down")
	}
	// A directory made now would be made on the bare one, and hidden later.
	outer := j.mountPoints.MissingOuterMount(m.Directory())
	if outer != "" {
		return volume.Errorf(volume.HostNotReady, "%w on %s; mount that one, or give its directory up with lunctl unmount or in fstab",
			mountplan.ErrOuterMount, volume.Quote(outer))
	}
	return j.host.Mounter.CheckMountPoint(ctx, m.Record.Mount)
}

func (j job) holdDevice(ctx context.Context) (release func(), err error) {
	return driver.HoldDevice(ctx, j.host.Mounter, j.device.Name, j.verifier.StillExists)
}

// prepare leaves a filesystem that is ready to mount, and returns its type.
func (j job) prepare(ctx context.Context, mount volume.Mount) (string, error) {
	mounted := j.state.Filesystem()
	insists := j.state.HasRequest(mount.Directory, func(m volume.Mount) bool { return !m.KeepExisting })
	switch {
	case mount.Block:
		return "", nil
	case mounted == nil:
		return j.prepareDisk(ctx, mount)
	case mount.FS != "" && mount.FS != mounted.FS:
		return "", volume.Errorf(volume.NotBlank, "the disk holds %s, not %s", mounted.FS, mount.FS)
	case insists && len(mount.Options) > 0:
		// The kernel would ignore the filesystem's own options at this mount, since it is not the first.
		return mounted.FS, j.host.Mounter.Reconfigure(ctx, *mounted, mount.Options, j.state.OptionsInForce())
	}
	return mounted.FS, nil
}

// prepareDisk formats or checks a filesystem that is not mounted on this host.
func (j job) prepareDisk(ctx context.Context, mount volume.Mount) (string, error) {
	content, err := j.host.Mounter.Inspect(ctx, j.device.Name)
	if err != nil {
		return "", err
	}
	judgement, err := mountplan.Judge(content, j.state.Record.Filesystem, mount, j.device)
	fs := judgement.FS
	if err == nil {
		err = j.host.Mounter.CheckOptions(fs, mount)
	}
	if err == nil && !j.device.ReadOnly {
		err = j.verifier.ConfirmIdentity(ctx)
	}
	if err != nil {
		return "", err
	}
	if judgement.Format {
		return fs, j.format(ctx, fs, content)
	}
	err = j.saveFilesystem(ctx, fs, content.UUID, 0)
	if err != nil || j.device.ReadOnly {
		return fs, err
	}
	// e2fsck would replay the journal under the host that has the filesystem.
	_, err = j.checkSoleWriter(ctx, fs, mount)
	if err != nil {
		return "", err
	}
	return fs, j.host.Mounter.Fsck(ctx, j.device.Name, fs)
}

func (j job) format(ctx context.Context, fs string, content host.Content) error {
	resumes := content.FS != ""
	id := uuid.NewString()
	if resumes {
		id = j.state.Record.Filesystem.UUID // that of what is there now
	}
	// From here on the record must outlive a failure: it is the only proof of whose work this is.
	err := j.env.Recorder.SaveFromStep(ctx, func(r *records.Record) {
		r.Filesystem, r.Established = records.Filesystem{Type: fs, UUID: id, Formatting: true}, true
	})
	if err != nil {
		return err
	}
	j.env.Log.Info("formatting", "fs", fs)
	err = j.host.Mounter.Format(ctx, j.device.Name, fs, id, resumes)
	if err != nil {
		return errors.Join(err, j.forgetFormat(ctx))
	}
	return j.saveFilesystem(ctx, fs, id, j.state.Record.LUN.Size)
}

// forgetFormat clears Formatting after a mkfs that wrote nothing, or later data could be mistaken for lund's unfinished work.
func (j job) forgetFormat(ctx context.Context) error {
	content, err := j.host.Mounter.Inspect(ctx, j.device.Name)
	if err != nil || !content.Blank {
		return nil //nolint:nilerr // then the record stands
	}
	return j.env.Recorder.SaveFromStep(ctx, func(r *records.Record) {
		r.Filesystem, r.Established = records.Filesystem{}, j.state.Record.Established || r.Phase == records.Attached
	})
}

// saveFilesystem records what the disk holds, so that it is never formatted again.
func (j job) saveFilesystem(ctx context.Context, fs, id string, fittedTo uint64) error {
	old := j.state.Record.Filesystem
	if old.Type == fs && old.UUID == id && !old.Formatting {
		return nil
	}
	return j.env.Recorder.SaveFromStep(ctx, func(r *records.Record) {
		r.Filesystem = records.Filesystem{Type: fs, UUID: id, Grow: r.Filesystem.Grow, FittedTo: fittedTo}
	})
}
