package probe

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/lund-storage/lund/daemon/claims"
	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/volume"
)

// Fence evicts the holder of some LUNs, and leaves them parked. It evicts none until the holder
// has failed to defend them all.
func (p *Prober) Fence(ctx context.Context, luns []volume.Spec, options volume.Fence) error {
	err := checkFenced(luns)
	if err != nil {
		return err
	}
	terms, err := termsOf(options)
	if err != nil {
		return err
	}
	v := newVote(len(luns))
	defer v.veto()
	errs := make([]error, len(luns))
	var probes sync.WaitGroup
	for i, lun := range luns {
		use := func(ctx context.Context, paths []fencing.Path) error { return p.fence(ctx, lun, paths[0], terms, v) }
		probes.Go(func() {
			err := p.run(ctx, task{lun: lun, operation: "fenced", timeout: options.Timeout, use: use})
			if err != nil && !errors.Is(err, errVetoed) {
				errs[i] = cannot("fence", lun, err)
				v.veto()
			}
		})
	}
	probes.Wait()
	return errors.Join(errs...)
}

func checkFenced(luns []volume.Spec) error {
	if len(luns) == 0 || len(luns) > volume.MaxFenced {
		return volume.Errorf(volume.InvalidArgs, "a fence needs from 1 to %d LUNs", volume.MaxFenced)
	}
	named := map[claims.Key]bool{}
	for _, lun := range luns {
		address := claims.Address(lun.Target, lun.LUN)
		if named[address] {
			return cannot("fence", lun, volume.Errorf(volume.InvalidArgs, "it is named twice"))
		}
		named[address] = true
	}
	return nil
}

func termsOf(options volume.Fence) (fencing.Terms, error) {
	terms := fencing.Terms{Takeover: volume.IfDead, Parked: true}
	if options.Force {
		terms.Takeover = volume.Force
	}
	if options.ExpectedHolder == "" {
		return terms, nil
	}
	tag, err := fencing.TagOf(options.ExpectedHolder)
	if err != nil {
		return terms, fmt.Errorf("expected_holder: %w", err)
	}
	terms.Expected = &tag
	return terms, nil
}

func (p *Prober) fence(ctx context.Context, lun volume.Spec, path fencing.Path, terms fencing.Terms, v *vote) error {
	log, metrics := p.stacks.Log.With("target", lun.Target, "lun", lun.LUN), p.stacks.Metrics
	challenging, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(v.vetoed, cancel)()
	terms.Challenging = func(holder fencing.Holder) {
		log.Info("challenging the holder", "holder", holder.Describe(path.Self))
		metrics.Fencing(volume.Challenged)
	}
	claim, err := fencing.Challenge(challenging, path, terms)
	if errors.Is(err, context.Canceled) && v.vetoed.Err() != nil {
		return errVetoed
	}
	if volume.KindOf(err) == volume.Reserved {
		metrics.Fencing(volume.Refused)
	}
	if err != nil {
		v.veto()
		return err
	}
	err = v.agree(ctx)
	if err == nil {
		err = claim.Seize(ctx)
	}
	if err != nil {
		return err
	}
	log.Warn("fenced a LUN", "holder", claim.Holder.Describe(path.Self))
	if claim.Evicts() {
		metrics.Fencing(volume.TookOver)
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
	v.missing--
	if v.missing == 0 && v.vetoed.Err() == nil {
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
	// Both may be ready, and a vote that has passed stands.
	select {
	case <-v.passed:
		return nil
	default:
		return errVetoed
	}
}
