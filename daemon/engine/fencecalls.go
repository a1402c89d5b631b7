package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/volume"
)

func namingLUN(verb string, lun volume.Spec, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot %s LUN %d of %s: %w", verb, lun.LUN, volume.Quote(lun.Target), err)
}

// Release frees a parked LUN for other software. One that is free already is success.
func (e *Engine) Release(ctx context.Context, lun volume.Spec, timeout time.Duration) error {
	return namingLUN("release", lun, e.visit(ctx, lun, visitOptions{timeout: timeout}, func(ctx context.Context, paths []fencing.Path) error {
		return e.releaseThrough(ctx, lun, paths[0], nil)
	}))
}

func (e *Engine) releaseThrough(ctx context.Context, lun volume.Spec, p fencing.Path, saveKeys fencing.KeySaver) error {
	err := fencing.Release(ctx, p, saveKeys)
	if err == nil {
		e.log.Info("released", "target", lun.Target, "lun", lun.LUN)
	}
	return err
}

// Fence evicts the holder of some LUNs, and leaves them parked. It evicts none until the holder
// has failed to defend them all.
func (e *Engine) Fence(ctx context.Context, luns []volume.Spec, options volume.Fence) error {
	if len(luns) == 0 || len(luns) > volume.MaxFenced {
		return volume.Errorf(volume.InvalidArgs, "a fence needs from 1 to %d LUNs", volume.MaxFenced)
	}
	for i, lun := range luns {
		if slices.ContainsFunc(luns[:i], func(other volume.Spec) bool {
			return other.LUN == lun.LUN && volume.SameTarget(other.Target, lun.Target)
		}) {
			return namingLUN("fence", lun, volume.Errorf(volume.InvalidArgs, "it is named twice"))
		}
	}
	terms := fencing.Terms{Takeover: volume.IfDead, Parked: true}
	if options.Force {
		terms.Takeover = volume.Force
	}
	if options.ExpectedHolder != "" {
		tag, err := fencing.TagOf(options.ExpectedHolder)
		if err != nil {
			return fmt.Errorf("expected_holder: %w", err)
		}
		terms.Expected = &tag
	}
	v := newVote(len(luns))
	defer v.veto()
	errs := make([]error, len(luns))
	var visits sync.WaitGroup
	for i, lun := range luns {
		visits.Go(func() {
			err := e.visit(ctx, lun, visitOptions{timeout: options.Timeout}, func(ctx context.Context, paths []fencing.Path) error {
				return e.fence(ctx, lun, paths[0], terms, v)
			})
			if err != nil && !errors.Is(err, errVetoed) {
				errs[i] = namingLUN("fence", lun, err)
				v.veto()
			}
		})
	}
	visits.Wait()
	return errors.Join(errs...)
}

func (e *Engine) fence(ctx context.Context, lun volume.Spec, p fencing.Path, terms fencing.Terms, v *vote) error {
	challenging, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(v.vetoed, cancel)()
	terms.Challenging = func(holder fencing.Holder) {
		e.log.Info("challenging the holder", "target", lun.Target, "lun", lun.LUN, "holder", holder.Describe(p.Self))
		e.tally.Fencing(volume.Challenged)
	}
	claim, err := fencing.Challenge(challenging, p, terms)
	if errors.Is(err, context.Canceled) && v.vetoed.Err() != nil {
		return errVetoed
	} else if err != nil {
		v.veto()
		e.noteRefusal(err)
		return err
	}
	if err := v.agree(ctx); err != nil {
		return err
	}
	if err := claim.Seize(ctx); err != nil {
		return err
	}
	e.log.Warn("fenced a LUN", "target", lun.Target, "lun", lun.LUN, "holder", claim.Holder.Describe(p.Self))
	if claim.Evicts() {
		e.tally.Fencing(volume.TookOver)
	}
	return nil
}

var errVetoed = errors.New("another of the LUNs could not be fenced")

// vote passes once all have agreed, unless one vetoes it first.
type vote struct {
	vetoed context.Context //nolint:containedctx // a signal, with no deadline
	veto   context.CancelFunc
	passed chan struct{}

	mu      sync.Mutex
	missing int
}

func newVote(voters int) *vote {
	v := &vote{missing: voters, passed: make(chan struct{})}
	v.vetoed, v.veto = context.WithCancel(context.Background())
	return v
}

func (v *vote) agree(ctx context.Context) error {
	v.mu.Lock()
	if v.missing--; v.missing == 0 && v.vetoed.Err() == nil {
		close(v.passed)
	}
	v.mu.Unlock()
	select {
	case <-v.passed:
	case <-v.vetoed.Done():
	case <-ctx.Done():
		v.veto()
		return ctx.Err()
	}
	select {
	case <-v.passed:
		return nil
	default:
		return errVetoed
	}
}
