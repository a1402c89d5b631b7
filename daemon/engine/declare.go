package engine

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/lund-storage/lund/daemon/claims"
	"github.com/lund-storage/lund/daemon/layer"
	"github.com/lund-storage/lund/daemon/lifecycle"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

const cannotDeclare = "cannot take up the declaration"

// declaration is what the administrator's files say of one volume, until the worker has acted on that.
// A later reading of the files replaces it.
type declaration struct {
	request   attachRequest
	withdrawn bool // no file declares the volume
}

// Declare makes the declared volumes persistent ones, and returns once every volume has a status.
// A volume whose declaration is gone stays attached until the next boot.
func (e *Engine) Declare(ctx context.Context, declared volume.Declarations) {
	ctx, cancel := context.WithTimeout(ctx, layer.StepTimeout)
	defer cancel()
	e.declared.Store(&declared)
	var calls []*call
	for name, d := range e.declarations(ctx, declared) {
		c := &call{start: func(w *worker) { w.declaration = cmp.Or(d, w.declaration) }}
		if e.post(name, c) == nil {
			calls = append(calls, c)
		}
	}
	awaitReplies(ctx, calls)
	// Only now is every directory claimed, so that none is made inside another that is still bare.
	e.mountPoints.Sweep()
}

// declarations has an entry for each volume and each file. It is nil if the files say nothing certain, which changes nothing.
func (e *Engine) declarations(ctx context.Context, declared volume.Declarations) map[string]*declaration {
	byName := map[string]*declaration{}
	for _, w := range e.workers.all() {
		byName[w.name] = nil
		if declared.Lacks(w.name) {
			byName[w.name] = &declaration{withdrawn: true}
		}
	}
	multipathdRuns := e.host.Maps.MultipathdRunning(ctx)
	for _, spec := range declared.Specs {
		spec.Persistent = true
		hash, err := e.hashOf(spec)
		if err == nil {
			_, err = e.checkRecord(spec.Name)
		}
		if err != nil {
			e.log.Error(cannotDeclare, "volume", spec.Name, "error", err)
			continue
		}
		byName[spec.Name] = &declaration{request: attachRequest{spec: spec, wait: e.endlessWait(), declaration: hash, multipathdRuns: multipathdRuns}}
	}
	return byName
}

// hashOf tells whether a file has changed. One that has not must not undo an update.
func (e *Engine) hashOf(spec volume.Spec) (string, error) {
	mac := hmac.New(sha256.New, e.store.Key())
	err := json.NewEncoder(mac).Encode(spec)
	return hex.EncodeToString(mac.Sum(nil)), err
}

// awaitReplies is for the calls that log their own failures.
func awaitReplies(ctx context.Context, calls []*call) {
	for _, c := range calls {
		select {
		case <-c.reply: //nolint:errcheck // see above
		case <-ctx.Done():
		}
	}
}

// superviseDeclaration waits out a detach or an update. A failure that may pass is tried again.
func (w *worker) superviseDeclaration() error {
	d := w.declaration
	switch {
	case d == nil:
		return nil
	case d.withdrawn:
		w.declaration = nil
		w.withdrawDeclaration()
		return nil
	case w.at != nil && w.at.isChanging():
		return nil
	}
	err := w.applyDeclaration(d.request)
	if volume.KindOf(err) == volume.Failed || errors.Is(err, claims.ErrOperationUnderWay) {
		return fmt.Errorf(cannotDeclare+": %w", err)
	}
	w.declaration = nil
	if err != nil {
		w.log().Error(cannotDeclare, "error", err)
	}
	return nil
}

func (at *attachment) isChanging() bool {
	rec := at.record()
	isGoing := !rec.Phase.GoingUp() && rec.Phase != records.Dormant
	return isGoing || at.updating() || rec.Previous != nil
}

func (w *worker) applyDeclaration(request attachRequest) error {
	if w.at != nil {
		err := w.at.takeDeclaredSettings(request)
		if err != nil {
			return err
		}
	}
	if w.at == nil || w.at.record().Phase == records.Dormant {
		err := w.begin(request)
		if err != nil {
			return err
		}
		w.at.addRecordedTerms()
	}
	return w.at.mounts.Declare(request.spec.Mount)
}

func (at *attachment) takeDeclaredSettings(request attachRequest) error {
	rec := at.record()
	err := lifecycle.CheckSameVolume(rec, at.lun.WWID(), request.spec)
	if err != nil || rec.Declaration == request.declaration {
		return err
	}
	return at.changeSettings(request.spec, func(r *records.Record) {
		// The file says anew whether the volume's unit stands for a mount.
		r.Declared, r.Declaration, r.UnmountedFrom = true, request.declaration, ""
	})
}

func (w *worker) withdrawDeclaration() {
	if w.at == nil || !w.at.record().Declared {
		return
	}
	err := w.at.stack.Save(func(r *records.Record) { r.Declared, r.Declaration, r.Spec.Persistent = false, "", false })
	if err != nil {
		w.log().Error("cannot note that the volume is no longer declared", "error", err)
		return
	}
	w.log().Info("no longer declared; it will not come back at boot")
}
