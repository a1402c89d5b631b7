package probe

import (
	"context"
	"fmt"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/volume"
)

// PreviewFence reads the LUNs' reservations, and says what a Fence would change if no holder defended itself.
func (p *Prober) PreviewFence(ctx context.Context, luns []volume.Spec, timeout time.Duration) (changes []string, err error) {
	err = checkFenced(luns)
	if err != nil {
		return nil, err
	}
	for _, lun := range luns {
		holder, err := p.readHolder(ctx, lun, timeout)
		key := holder.LundKey()
		switch {
		case err != nil:
			return nil, err
		case !holder.Exists():
			changes = append(changes, fmt.Sprintf("reserve LUN %d", lun.LUN))
		case !key.IsParked() || !key.Bears(p.lun.Tag):
			changes = append(changes, fmt.Sprintf("take LUN %d from %s", lun.LUN, holder.Describe(fencing.Self{Tag: p.lun.Tag})))
		}
	}
	return changes, nil
}

// PreviewRelease reads a LUN's reservation, and says what a Release would change.
func (p *Prober) PreviewRelease(ctx context.Context, lun volume.Spec, timeout time.Duration) ([]string, error) {
	holder, err := p.readHolder(ctx, lun, timeout)
	if err != nil || !holder.Exists() {
		return nil, err
	}
	return []string{fmt.Sprintf("free LUN %d from %s", lun.LUN, holder.Describe(fencing.Self{Tag: p.lun.Tag}))}, nil
}

func (p *Prober) readHolder(ctx context.Context, lun volume.Spec, timeout time.Duration) (fencing.Holder, error) {
	result := make(chan fencing.Holder, 1)
	use := func(ctx context.Context, paths []fencing.Path) error {
		holder, err := paths[0].Holder(ctx)
		result <- holder
		return err
	}
	err := p.run(ctx, task{lun: lun, operation: "examined", timeout: timeout, use: use})
	if err != nil {
		return fencing.Holder{}, cannot("read the reservation of", lun, err)
	}
	return <-result, nil
}
