package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// doubt is how much reason there is to ask whether a mounted filesystem still works.
type doubt int

const (
	noDoubt doubt = iota
	routineDoubt
	realDoubt // I/O may have failed
)

func (w *worker) filesystemAction(a *assessment, s step) action {
	h, p := w.e.host, s.place
	switch s.op {
	case opMount:
		return noting(w.mount(a, p), func() { w.doubt, w.markChecked = realDoubt, false })
	case opUnmount:
		return plain(w.unmount(a, p))
	case opCheckFS:
		return func(ctx context.Context) (func(), error) {
			reason, err := h.FailureOf(ctx, *a.filesystem(), a.doubt == realDoubt)
			if err != nil {
				return nil, err
			}
			return func() {
				// A greater doubt may have come meanwhile.
				if w.dead = reason; w.doubt == a.doubt && w.outages == a.outages {
					w.doubt = noDoubt
				}
			}, nil
		}
	case opCheckMark:
		return w.checkMark(a)
	case opGrowFS:
		return noting(func(ctx context.Context) error { return h.Grow(ctx, *a.filesystem()) }, func() {
			w.log.Info("the filesystem fills the device", "size", a.rec.LUN.Size)
			if w.rec.LUN.Size == a.rec.LUN.Size {
				_ = w.save(func(r *records.Record) { r.Filesystem.Grow = false }) // or else it is grown again
			}
		})
	default:
		panic("no action on a filesystem for " + s.op)
	}
}

// unmount removes one mount. If that was asked for, it also gives the directory back.
func (w *worker) unmount(a *assessment, p place) func(context.Context) error {
	h, log := w.e.host, w.log
	return func(ctx context.Context) error {
		if p.mounted != nil {
			if p.foreign != nil {
				return volume.Errorf(volume.Busy, "%s is mounted over it; unmount that first", p.foreign.Source)
			}
			err := h.UnmountAt(ctx, p.Directory, p.Lazy || a.rec.Force)
			if err != nil {
				return err
			}
			log.Info("unmounted", "directory", p.Directory)
		}
		if p.givesUpDirectory() && a.goingUp() {
			w.e.releaseUnmounted(ctx, a, p)
		}
		return nil
	}
}

// mount does all that one mount needs. The look at the disk and what follows from it are one
// step, so that nothing is ever done on the strength of an old look.
func (w *worker) mount(a *assessment, p place) func(context.Context) error {
	h, log := w.e.host, w.log
	dev, _ := a.device()
	mount := p.Mount.Mount
	mount.AssumeUnmounted = w.assumesUnmounted(p.Directory)
	insists := w.insistsOnOptions(p)
	return func(ctx context.Context) error {
		if err := w.e.checkPlace(ctx, p); err != nil {
			return err
		}
		release, err := w.e.keep(ctx, a, dev)
		if err != nil {
			return err
		}
		defer release()
		var fs string
		switch other := a.filesystem(); {
		case other != nil && p.FS != "" && p.FS != other.FS:
			err = volume.Errorf(volume.NotBlank, "the disk holds %s, not %s", other.FS, p.FS)
		case other != nil && insists:
			fs, err = other.FS, h.Reconfigure(ctx, *other, p.Options, a.optionsInForce())
		case other != nil:
			fs = other.FS
		case !p.Block:
			fs, err = w.prepare(ctx, a, mount, dev)
		}
		if err != nil {
			return err
		}
		w.e.claimMountPoint(a.rec.Spec, p.Mount)
		w.e.applySeal(p.Directory)
		switch {
		case p.Block:
			err = h.Mount(ctx, dev.name, fs, mount)
		case dev.readOnly:
			err = w.mountReadOnlyDevice(ctx, a, dev, fs, mount)
		default:
			err = w.mountMarked(ctx, a, dev, fs, mount)
		}
		if err != nil {
			return err
		}
		log.Info("mounted", "directory", p.Directory)
		w.e.sweepSeals(p.Directory) // the mount points of other volumes may lie on this one
		return nil
	}
}

// keep ties a device's name to the volume. An unused map goes with its last path, and the next
// map to be made takes its name, which would send mkfs or the mount to another volume.
func (e *Engine) keep(ctx context.Context, a *assessment, dev device) (release func(), err error) {
	if release, err = e.host.HoldOpen(ctx, dev.name); err != nil {
		return nil, err
	}
	if !e.stillNames(a, dev.name) {
		release()
		return nil, volume.Errorf(volume.Unreachable, "the device has gone")
	}
	return release, nil
}

func (e *Engine) stillNames(a *assessment, name string) bool {
	switch {
	case a.rec.Spec.Exclusive:
		gate, _ := e.host.Barrier(a.wwid)
		return gate != nil && gate.Device == name
	case a.liveMap() != nil:
		mp, _ := e.host.Map(a.wwid)
		return mp != nil && mp.Device == name
	}
	return slices.ContainsFunc(a.paths, func(p path) bool {
		if !a.holdsOurs(p) || p.disk.Name != name {
			return false
		}
		disk, _ := e.host.Disk(*p.session, p.LUN)
		return disk != nil && disk.Instance == p.disk.Instance
	})
}

var errOuterMount = volume.Errorf(volume.HostNotReady, "waiting for the volume that it lies in to be mounted")

func (e *Engine) checkPlace(ctx context.Context, p place) error {
	if p.foreign != nil {
		return volume.Errorf(volume.Conflict, "%s is mounted there", p.foreign.Source)
	}
	// systemd may be unmounting it.
	if !p.Fresh && e.host.ShuttingDown(ctx) {
		return volume.Errorf(volume.HostNotReady, "the host is shutting down")
	}
	// A directory made now would be made on the bare one, and hidden later.
	outer := e.missingOuterMount(p.Directory)
	if outer != "" {
		return volume.Errorf(volume.HostNotReady, "%w on %s; mount that one, or give its directory up with lunctl unmount", errOuterMount, volume.Quote(outer))
	}
	return e.host.CheckMountPoint(ctx, p.Mount.Mount)
}

// prepare leaves a filesystem that is ready to mount, and returns its type.
func (w *worker) prepare(ctx context.Context, a *assessment, mount volume.Mount, dev device) (string, error) {
	h := w.e.host
	content, err := h.Inspect(ctx, dev.name)
	if err != nil {
		return "", err
	}
	j, err := judge(content, a.rec.Filesystem, mount, dev)
	if err != nil {
		return "", err
	}
	if err := h.CheckOptions(j.fs, mount); err != nil {
		return "", err
	}
	if !dev.readOnly {
		if err := w.e.confirmDisk(ctx, a); err != nil {
			return "", err
		}
	}
	if j.format {
		content.UUID = newUUID()
		// From here on the record must outlive a failure: it is the only proof of whose work this is.
		if err := w.saveFromStep(ctx, func(r *records.Record) {
			r.Filesystem, r.Established = records.Filesystem{Type: j.fs, UUID: content.UUID, Formatting: true}, true
			if content.FS != "" {
				r.Filesystem.UUID, content.UUID = a.rec.Filesystem.UUID, a.rec.Filesystem.UUID // that of what is there now
			}
		}); err != nil {
			return "", err
		}
		w.e.log.Info("formatting", "volume", w.name, "target", a.rec.Spec.Target, "fs", j.fs)
		if err := h.Format(ctx, dev.name, j.fs, content.UUID, content.FS != ""); err != nil {
			return "", errors.Join(err, w.forgetFormat(ctx, a, dev))
		}
	}
	if old := a.rec.Filesystem; old.Type != j.fs || old.UUID != content.UUID || old.Formatting {
		if err := w.saveFromStep(ctx, func(r *records.Record) {
			r.Filesystem = records.Filesystem{Type: j.fs, UUID: content.UUID, Grow: r.Filesystem.Grow}
		}); err != nil {
			return "", err
		}
	}
	if j.format || dev.readOnly {
		return j.fs, nil
	}
	// e2fsck would replay the journal under the host that has the filesystem.
	_, err = w.e.checkSoleWriter(ctx, a, dev, j.fs, mount.AssumeUnmounted)
	if err != nil {
		return "", err
	}
	return j.fs, h.Fsck(ctx, dev.name, j.fs)
}

// forgetFormat takes back the note of a format that wrote nothing, or it would one day pass
// other data off as lund's own.
func (w *worker) forgetFormat(ctx context.Context, a *assessment, dev device) error {
	if content, err := w.e.host.Inspect(ctx, dev.name); err != nil || !content.Blank {
		return nil //nolint:nilerr // then the note stands
	}
	return w.saveFromStep(ctx, func(r *records.Record) {
		r.Filesystem, r.Established = records.Filesystem{}, a.rec.Established || r.Phase == records.Attached
	})
}

// confirmDisk asks every path in use which disk it leads to, just before something writes.
func (e *Engine) confirmDisk(ctx context.Context, a *assessment) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var identity host.Identity
	err := volume.Errorf(volume.Unreachable, "no path can confirm which disk this is")
	confirmed := false
	for i, p := range a.paths {
		if !a.diagnoses[i].works {
			continue
		}
		var failed error
		switch identity, failed = e.host.Identify(ctx, *p.disk); {
		case failed == nil && identity.WWID != a.wwid:
			return volume.Errorf(volume.WrongDisk, "%s: LUN %d is disk %s, not %s", p.Portal, p.LUN, identity.WWID, a.wwid)
		case failed == nil:
			confirmed = true
		}
	}
	if confirmed {
		return nil
	}
	return err
}

// saveFromStep has the worker change the record for a step that cannot go on without that.
func (w *worker) saveFromStep(ctx context.Context, change func(*records.Record)) error {
	saved := make(chan error, 1)
	select {
	case w.results <- func() { saved <- w.save(change) }:
		return <-saved
	case <-ctx.Done():
		return ctx.Err()
	}
}

func newUUID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // never fails
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}
