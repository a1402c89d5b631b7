package service

import (
	"context"
	"fmt"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
)

func fence(ctx context.Context, c *call) ([]any, error) {
	r, err := c.options(option.Fence)
	if err != nil {
		return nil, err
	}
	var luns []volume.Spec
	for i, row := range arg[[]dict](c, 0) {
		lun, err := c.lunInRow(row)
		if err != nil {
			return nil, fmt.Errorf("entry %d of luns: %w", i+1, err)
		}
		luns = append(luns, lun)
	}
	return nil, c.engine.Fence(ctx, luns, volume.Fence{ExpectedHolder: r.ExpectedHolder, Force: r.Force, Timeout: r.Wait.Timeout})
}

func release(ctx context.Context, c *call) ([]any, error) {
	lun, timeout, err := c.lunInArgs(option.Release)
	if err != nil {
		return nil, err
	}
	return nil, c.engine.Release(ctx, lun, timeout)
}

func qualify(ctx context.Context, c *call) ([]any, error) {
	lun, timeout, err := c.lunInArgs(option.Qualify)
	if err != nil {
		return nil, err
	}
	findings, err := c.engine.Qualify(ctx, lun, timeout)
	rows := make([]dict, len(findings))
	for i, f := range findings {
		rows[i] = dict{"check": text(f.Check), "verdict": text(f.Verdict), "detail": text(f.Detail)}
	}
	return []any{rows}, err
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
