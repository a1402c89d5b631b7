package service

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
)

func fence(c *call) (operation, error) {
	r, err := c.options(option.Fence)
	if err != nil {
		return operation{}, err
	}
	var luns []volume.Spec
	for i, row := range arg[[]dict](c, 0) {
		lun, err := c.lunInRow(row)
		if err != nil {
			return operation{}, fmt.Errorf("entry %d of luns: %w", i+1, err)
		}
		luns = append(luns, lun)
	}
	options := volume.Fence{ExpectedHolder: r.ExpectedHolder, Force: r.Force, Timeout: r.Wait.Timeout}
	return operation{
		summary: fmt.Sprintf("fence %s (force: %t)", nameLUNs(luns...), r.Force),
		preview: func(ctx context.Context) ([]string, error) { return c.Prober.PreviewFence(ctx, luns, options) },
		run:     noResult(func(ctx context.Context) error { return c.Prober.Fence(ctx, luns, options) }),
	}, nil
}

func release(c *call) (operation, error) {
	lun, timeout, err := c.lunInArgs(option.Release)
	if err != nil {
		return operation{}, err
	}
	return operation{
		summary: "release " + nameLUNs(lun),
		preview: func(ctx context.Context) ([]string, error) { return c.Prober.PreviewRelease(ctx, lun, timeout) },
		run:     noResult(func(ctx context.Context) error { return c.Prober.Release(ctx, lun, timeout) }),
	}, nil
}

func qualify(c *call) (operation, error) {
	lun, timeout, err := c.lunInArgs(option.Qualify)
	if err != nil {
		return operation{}, err
	}
	run := func(ctx context.Context) ([]any, error) {
		findings, err := c.Prober.Qualify(ctx, lun, timeout)
		rows := make([]dict, len(findings))
		for i, f := range findings {
			rows[i] = dict{"check": text(f.Check), "verdict": text(f.Verdict), "detail": text(f.Detail)}
		}
		return []any{rows}, err
	}
	return operation{preview: foreseen([]string{"reserve, rewrite and free " + nameLUNs(lun)}, nil), run: run}, nil
}

func nameLUNs(luns ...volume.Spec) string {
	names := make([]string, len(luns))
	for i, lun := range luns {
		names[i] = fmt.Sprintf("LUN %d of %s", lun.LUN, lun.Target)
	}
	return strings.Join(names, ", ")
}

// lunInRow reads one of Fence's LUNs. The number has no default, since LUN 0 is someone's disk too.
func (c *call) lunInRow(row dict) (volume.Spec, error) {
	r, err := c.optionsIn(row, option.Address|option.Connection)
	if err != nil {
		return volume.Spec{}, err
	}
	for _, o := range option.For(option.Address) {
		if !r.Has(o.Name) {
			return volume.Spec{}, invalid("%s is missing", o.Name)
		}
	}
	return lunOf(r), nil
}

// lunInArgs reads the arguments of Release and Qualify.
func (c *call) lunInArgs(method option.Call) (volume.Spec, time.Duration, error) {
	portals, err := volume.ParsePortals(arg[[]string](c, 1))
	if err != nil {
		return volume.Spec{}, 0, err
	}
	r, err := c.options(method)
	if err != nil {
		return volume.Spec{}, 0, err
	}
	r.Spec.Target = arg[string](c, 0)
	r.Spec.Portals = portals
	r.Spec.LUN = arg[uint64](c, 2)
	return lunOf(r), r.Wait.Timeout, nil
}

// lunOf returns a spec that says only how to reach a LUN, and so has no default ride-out.
func lunOf(r *option.Request) volume.Spec {
	spec := r.FullSpec()
	spec.RideOut = 0
	return spec
}
