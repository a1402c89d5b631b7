package probe

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/stack"
	"github.com/lund-storage/lund/daemon/volume"
)

// Qualify tests whether an array can fence, on a LUN that nobody uses.
func (p *Prober) Qualify(ctx context.Context, lun volume.Spec, timeout time.Duration) ([]volume.Finding, error) {
	deadline := stack.NewDeadline(timeout)
	first, err := p.qualify(ctx, lun, timeout, "")
	if err != nil || !first.NeedsSecondInitiator {
		return first.Findings, cannot("qualify", lun, err)
	}
	// The array may show another initiator another disk under this LUN number.
	lun.WWID = first.wwid
	second, err := p.qualify(ctx, lun, deadline.Remaining(), fencing.SecondInitiatorName(p.lun.Tag))
	if errors.Is(err, errNoSecondInitiator) {
		return first.Findings, nil
	}
	return second.Findings, cannot("qualify", lun, err)
}

var errNoSecondInitiator = errors.New("the LUN cannot be reached under both initiator names")

type qualification struct {
	fencing.Report
	wwid string
}

func (p *Prober) qualify(ctx context.Context, lun volume.Spec, timeout time.Duration, secondInitiator string) (qualification, error) {
	result := make(chan qualification, 1)
	use := func(ctx context.Context, paths []fencing.Path) error {
		hasFirst := slices.ContainsFunc(paths, func(p fencing.Path) bool { return !p.SecondInitiator })
		hasSecond := slices.ContainsFunc(paths, func(p fencing.Path) bool { return p.SecondInitiator })
		if !hasFirst || (secondInitiator != "" && !hasSecond) {
			return errNoSecondInitiator
		}
		report, err := fencing.Qualify(ctx, paths)
		result <- qualification{report, paths[0].Disk.WWID}
		return err
	}
	err := p.run(ctx, task{lun: lun, operation: "qualified", timeout: timeout, everyPath: true, secondInitiator: secondInitiator, use: use})
	if err != nil {
		return qualification{}, err
	}
	return <-result, nil
}
