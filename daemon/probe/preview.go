package probe

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/volume"
)

// PreviewFence reads the LUNs' reservations, and says what a Fence would change if no holder defended itself.
func (p *Prober) PreviewFence(ctx context.Context, luns []volume.Spec, options volume.Fence) (changes []string, err error) {
	err = checkFenced(luns)
	if err != nil {
		return nil, err
	}
	terms, err := termsOf(options)
	if err != nil {
		return nil, err
	}
	holders, errs := make([]fencing.Holder, len(luns)), make([]error, len(luns))
	var probes sync.WaitGroup
	for i, lun := range luns {
		probes.Go(func() {
			holders[i], errs[i] = p.readHolder(ctx, lun, terms, options.Timeout)
			errs[i] = cannot("fence", lun, errs[i])
		})
	}
	probes.Wait()
	err = errors.Join(errs...)
	if err != nil {
		return nil, err
	}
	for i, holder := range holders {
		key := holder.LundKey()
		switch {
		case !holder.Exists():
			changes = append(changes, fmt.Sprintf("reserve LUN %d", luns[i].LUN))
		case !key.IsParked() || !key.Bears(p.lun.Tag):
			changes = append(changes, fmt.Sprintf("take LUN %d from %s", luns[i].LUN, holder.Describe(fencing.Self{Tag: p.lun.Tag})))
		}
	}
	return changes, nil
}

// PreviewRelease reads a LUN's reservation, and says what a Release would change.
func (p *Prober) PreviewRelease(ctx context.Context, lun volume.Spec, timeout time.Duration) ([]string, error) {
	holder, err := p.readHolder(ctx, lun, fencing.Terms{Vacant: true}, timeout)
	if err != nil || !holder.Exists() {
		return nil, cannot("release", lun, err)
	}
	return []string{fmt.Sprintf("free LUN %d from %s", lun.LUN, holder.Describe(fencing.Self{Tag: p.lun.Tag}))}, nil
}

// readHolder fails where a call with these terms would refuse the holder.
func (p *Prober) readHolder(ctx context.Context, lun volume.Spec, terms fencing.Terms, timeout time.Duration) (fencing.Holder, error) {
	result := make(chan fencing.Holder, 1)
	use := func(ctx context.Context, paths []fencing.Path) error {
		holder, err := paths[0].Holder(ctx)
		if err != nil {
			return err
		}
		result <- holder
		return terms.Check(holder, paths[0].Self)
	}
	err := p.run(ctx, task{lun: lun, operation: "examined", timeout: timeout, use: use})
	if err != nil {
		return fencing.Holder{}, err
	}
	return <-result, nil
}
