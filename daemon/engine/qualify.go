package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lund-storage/lund/daemon/fencing"
	"github.com/lund-storage/lund/daemon/volume"
)

// Qualify tests whether an array can fence, on a LUN that nobody uses.
func (e *Engine) Qualify(ctx context.Context, lun volume.Spec, timeout time.Duration) ([]volume.Finding, error) {
	clock := newClock(timeout)
	first, err := e.qualify(ctx, lun, visitOptions{timeout: timeout, everyPath: true})
	if err != nil || !first.NeedsSecondInitiator {
		return first.Findings, namingLUN("qualify", lun, err)
	}
	// The array may show another initiator another disk under this LUN number.
	lun.WWID = first.wwid
	options := visitOptions{timeout: clock.remaining(), everyPath: true, secondInitiator: fencing.SecondInitiatorName(e.tag)}
	second, err := e.qualify(ctx, lun, options)
	if errors.Is(err, errNoSecondInitiator) {
		return first.Findings, nil
	}
	return second.Findings, namingLUN("qualify", lun, err)
}

var errNoSecondInitiator = errors.New("the LUN cannot be reached under both initiator names")

type qualification struct {
	fencing.Report
	wwid string
}

func (e *Engine) qualify(ctx context.Context, lun volume.Spec, options visitOptions) (qualification, error) {
	result := make(chan qualification, 1)
	err := e.visit(ctx, lun, options, func(ctx context.Context, paths []fencing.Path) error {
		hasFirst := slices.ContainsFunc(paths, func(p fencing.Path) bool { return !p.SecondInitiator })
		hasSecond := slices.ContainsFunc(paths, func(p fencing.Path) bool { return p.SecondInitiator })
		if !hasFirst || options.secondInitiator != "" && !hasSecond {
			return errNoSecondInitiator
		}
		report, err := fencing.Qualify(ctx, paths)
		result <- qualification{report, paths[0].Disk.WWID}
		return err
	})
	if err != nil {
		return qualification{}, err
	}
	return <-result, nil
}
