package engine

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"reflect"
	"slices"
	"sync"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

func withdrew(d volume.Declarations, rec records.Record) bool {
	return rec.Declared && !d.Partial &&
		!slices.ContainsFunc(d.Specs, func(s volume.Spec) bool { return s.Name == rec.Spec.Name })
}

// dropped reports whether a volume's file no longer asks for this mount. A file that is
// refused changes nothing.
func dropped(d volume.Declarations, rec records.Record, mount records.Mount) bool {
	return slices.ContainsFunc(d.Specs, func(s volume.Spec) bool {
		return s.Name == rec.Spec.Name && conflict(rec, rec.LUN.WWID, s) == nil && (s.Mount == nil || s.Mount.Directory != mount.Directory ||
			(s.ReadOnly || s.Mount.IsReadOnly()) != mount.IsReadOnly() || s.Mount.Block != mount.Block)
	})
}

// Declare makes the declared volumes persistent ones, and returns once each is listed.
// A volume whose declaration is gone stays attached until the next boot.
func (e *Engine) Declare(ctx context.Context, declared volume.Declarations) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	e.mu.Lock()
	e.declared = declared
	e.mu.Unlock()
	multipathd := e.host.MultipathdRunning(ctx)
	var listings []chan struct{}
	for _, spec := range declared.Specs {
		if _, err := e.checkRecord(spec.Name); err != nil {
			e.log.Error(cannotDeclare, "volume", spec.Name, "error", err)
			continue
		}
		spec.Persistent = true
		listed := make(chan struct{})
		listings = append(listings, listed)
		e.mu.Lock()
		e.post(spec.Name, &declareCall{
			request: request{spec: spec, wait: e.patiently(), declared: true, multipathd: multipathd},
			listed:  sync.OnceFunc(func() { close(listed) }),
		})
		e.mu.Unlock()
	}
	for _, listed := range listings {
		select {
		case <-listed:
		case <-ctx.Done():
		}
	}
	// Only now is every directory claimed, so that none is made inside another that is still bare.
	e.sweepSeals("/")
	e.mu.Lock()
	defer e.mu.Unlock()
	for name := range e.statuses {
		e.post(name, withdrawCall{declared})
	}
}

const cannotDeclare = "cannot take up the declaration"

// declareCall waits out a detach or an update, but keeps nobody waiting for that.
type declareCall struct {
	request
	listed func()
}

func (c *declareCall) advance(w *worker, a *assessment) (bool, error) {
	w.afterPublish = append(w.afterPublish, c.listed)
	if a != nil && (!a.goingUp() && a.rec.Phase != records.Dormant || w.updating() || a.rec.Previous != nil) {
		return false, nil
	}
	if err := c.apply(w); err != nil {
		w.log.Error(cannotDeclare, "error", err)
	}
	return true, nil
}

func (c *declareCall) apply(w *worker) error {
	// A file that has not changed must not undo an update.
	mac := hmac.New(sha256.New, w.e.store.Key())
	if err := json.NewEncoder(mac).Encode(c.spec); err != nil {
		return err
	}
	c.declaration = hex.EncodeToString(mac.Sum(nil))
	if w.rec != nil {
		if err := conflict(*w.rec, w.wwid, c.spec); err != nil {
			return err
		}
		if w.rec.Declaration != c.declaration {
			err := w.respecify(c.spec, func(r *records.Record) {
				// The file says anew whether the volume's unit stands for a mount.
				r.Declared, r.Declaration, r.UnmountedFrom = true, c.declaration, ""
			})
			if err != nil {
				return err
			}
		}
	}
	if w.rec == nil || w.rec.Phase == records.Dormant {
		if err := w.begin(c.request); err != nil {
			return err
		}
		w.attachUnattended(c.wait)
	}
	// Without its mount the volume must not look ready, or its service would start on the bare directory.
	err := w.declareMount(c.spec.Mount)
	if w.unmet = nil; err != nil {
		w.unmet = &volume.MountStatus{Directory: c.spec.Mount.Directory, State: volume.MountFailed, LastError: err.Error()}
	}
	return err
}

// declareMount makes this the volume's declared mount. It is never given up. One that is no
// longer declared stays until it is unmounted or the host restarts, and a change to one takes
// effect at its next mounting: a reload must not pull a filesystem from under its service.
func (w *worker) declareMount(mount *volume.Mount) error {
	if mount == nil {
		return nil
	}
	rec := w.rec.Clone()
	if _, err := withMount(&rec, *mount); err != nil {
		return err
	}
	i := slices.IndexFunc(rec.Mounts, func(m records.Mount) bool { return m.Directory == mount.Directory })
	rec.Mounts[i] = records.Mount{Mount: *mount, Declared: true}
	rec.Mounts[i].ReadOnly = mount.ReadOnly || rec.Spec.ReadOnly
	if !reflect.DeepEqual(rec.Mounts, w.rec.Mounts) {
		err := w.save(func(r *records.Record) { r.Mounts = rec.Mounts })
		if err != nil {
			return err
		}
	}
	w.e.claimMountPoint(rec.Spec, rec.Mounts[i])
	return nil
}

type withdrawCall struct{ declared volume.Declarations }

func (c withdrawCall) advance(w *worker, a *assessment) (bool, error) {
	if a == nil || !withdrew(c.declared, a.rec) {
		return true, nil
	}
	if err := w.save(func(r *records.Record) { r.Declared, r.Declaration, r.Spec.Persistent = false, "", false }); err != nil {
		w.log.Error("cannot note that the volume is no longer declared", "error", err)
	} else {
		w.log.Info("no longer declared; it will not come back at boot")
	}
	return true, nil
}
